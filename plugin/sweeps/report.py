"""The report on some runs: a ranked table of their groups, and its files."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..runs.config import Monitor
from ..runs.folder import files
from ..utils.errors import ConfigError, warn
from ..utils.files import write_bytes, write_csv
from ..utils.keys import unknown_key
from ..utils.ownership import Claim, claim, read_record
from ..utils.spelling import unknown
from ..utils.table import format_table, format_value
from .comparing import shared_monitor
from .folder import BEST, PLOT, REPORT, SUMMARIES, TABLE, report_files
from .groups import POOL, Group, ranked_groups, setting_names
from .identity import short
from .markup import as_latex, as_markdown
from .plot import plot_results
from .results import Run, read_runs


def write_report(
    folders: Sequence[Path],
    output: Path,
    metric: str | None = None,
    mode: str | None = None,
    overwrite: bool = False,
    columns: Sequence[str] = (),
) -> str:
    """Write the files into `output`, and return the text to print.

    Args:
        metric, mode: what ranks the groups. By default what the runs monitored, if that compares.
        overwrite: also replace files that no report wrote, or that were edited since.
        columns: the settings and the metrics to show. Either kind has its default if none is named.
    """
    runs = read_runs(folders)
    monitor = _monitor(runs, metric, mode)
    measured = list(dict.fromkeys([monitor.metric, *(key for run in runs for key in run.metrics)]))
    known = [*measured, *setting_names(runs)]
    for column in [column for column in columns if column not in known]:
        raise ConfigError(f"columns: {unknown_key(column, known)}")
    groups = ranked_groups(runs, monitor, [key for key in columns if key not in measured])
    shown = [key for key in columns if key in measured] or _shown(runs, measured, monitor)
    best = groups[0].runs[0]
    with claim(output, REPORT, wait=True) as own:
        summaries = _make_room(own, overwrite)
        write_csv(output / TABLE, _rows_of_runs(groups, measured), overwrite=True)
        write_bytes(output / PLOT, plot_results(groups, monitor.metric), overwrite=True)
        for path in summaries:
            _write_summary(path, groups, measured, shown, monitor)
        if best.metrics and best.config:
            write_bytes(output / BEST, (best.folder / files.CONFIG).read_bytes(), overwrite=True)
        else:  # that of an earlier report would not go with this table
            (output / BEST).unlink(missing_ok=True)

    table, text_columns = _table(groups, shown)
    seconds = [f"{sum(run.seconds for run in g.runs) / len(g.runs):.0f}" for g in groups]
    table = [[*row, cell] for row, cell in zip(table, ["seconds", *seconds], strict=True)]
    lines = [format_table(table, text_columns), "", _ranking_words(groups, monitor), ""]
    lines += (f"{run.name}: {run.error}" for run in runs if run.error)
    if best.metrics and best.config:
        lines.append(f"Repeat the best:  sparselight train {shlex.quote(str(output / BEST))}")
    names = ", ".join([PLOT, *(path.name for path in summaries)])
    lines.append(f"Results:          {output / TABLE}, {names}")
    if len(folders) == 1:
        lines.append(f"TensorBoard:      tensorboard --logdir {shlex.quote(str(folders[0]))}")
    return "\n".join(lines)


def _make_room(own: Claim, overwrite: bool) -> list[Path]:
    """Reserve the report's files, and give those of the summaries that may be written."""
    needed, summaries = report_files(own.folder), [own.folder / name for name in SUMMARIES]
    if overwrite:
        own.own.update(path for path in [*needed, *summaries] if path.is_file())
    own.check(needed)
    if not overwrite:
        # Without a digest, as in an older folder, a file that looks like ours may have been edited.
        digests = (read_record(own.folder, REPORT) or {}).get("files", {})
        own.keep_copies(sorted(path for path in own.own if not digests.get(path.name)))
    for path in [path for path in summaries if os.path.lexists(path) and path not in own.own]:
        warn(f"{path} is yours, so it was not written; report with overwrite=true replaces it")
        summaries.remove(path)
    own.reserve([*needed, *summaries])
    return summaries


def _monitor(runs: Sequence[Run], metric: str | None, mode: str | None) -> Monitor:
    used = list(dict.fromkeys(run.monitor for run in runs if run.monitor)) or [Monitor()]
    if metric is None:
        finished = [(run.config, run.metrics) for run in runs if run.config and run.metrics]
        shared = shared_monitor(used, finished)
        if shared is None:
            raise ConfigError(
                "the runs have no validation score that means the same for all of them; choose "
                "one with: sparselight report FOLDER metric=NAME mode=min"
            )
        return Monitor(shared.metric, mode or shared.mode)
    logged = {key for run in runs for key in run.metrics}
    if metric not in logged:
        raise ConfigError(unknown("metric", metric, logged))
    mode = mode or next((monitor.mode for monitor in used if monitor.metric == metric), None)
    if mode is None:
        raise ConfigError(f"add mode=min or mode=max, to say which {metric} is the best")
    return Monitor(metric, mode)


def _ranking_words(groups: Sequence[Group], monitor: Monitor) -> str:
    end = "lowest" if monitor.mode == "min" else "highest"
    words = f"Ranked by the mean of {monitor.metric}, the {end} first."
    if any(group.finished and group.rank is None for group in groups):
        words += " A row that lacks a seed or a fold comes after the complete ones, without a rank."
    if POOL in groups[0].labels:
        words += (
            " The runs were scored on different data or splits, so each set is ranked by itself;"
            f" {BEST} is of set 1."
        )
    return words


def _shown(runs: Sequence[Run], measured: Sequence[str], monitor: Monitor) -> list[str]:
    """The ranking metric, and the tasks' headlines. A test loss would only crowd the table."""
    names = dict.fromkeys(name for run in runs for name in run.headline)
    wanted = [f"val/{name}" for name in names] + [f"test/{n}" for n in names if n != "loss"]
    return list(
        dict.fromkeys([monitor.metric, *(k for k in [*wanted, "parameters"] if k in measured)])
    )


def _rows_of_runs(groups: Sequence[Group], measured: Sequence[str]) -> list[list[Any]]:
    """In the order of their groups. `rank` counts a pool's finished runs in that order."""
    varied = [key for group in groups for run in group.runs for key in run.varied]
    keys = list(dict.fromkeys([*varied, *groups[0].labels]))
    rows: list[list[Any]] = [["rank", "trial", "status", *keys, *measured, "error"]]
    ranks = Counter[int]()
    for group in groups:
        for run in group.runs:
            ranks[group.pool] += bool(run.metrics)
            rank = ranks[group.pool]
            values = [run.varied.get(key, group.labels.get(key, "")) for key in keys]
            scores = [run.metrics.get(key, "") for key in measured]
            rows.append(
                [rank if run.metrics else "", run.name, run.status, *values, *scores, run.error]
            )
    return rows


def _table(groups: Sequence[Group], shown: Sequence[str]) -> tuple[list[list[str]], int]:
    """A row for each group under a header, and how many of its columns are text."""
    has_repeats = any(group.expected > 1 for group in groups)
    rows = [["#", *groups[0].labels, "runs" if has_repeats else "status", *shown]]
    for group in groups:
        count = str(group.finished)
        if group.finished < group.expected:
            count += f" of {group.expected}"
        rows.append(
            [
                str(group.rank or ""),
                *map(short, group.labels.values()),
                count if has_repeats else group.runs[0].status,
                *(_mean_and_deviation(group, key) for key in shown),
            ]
        )
    return rows, 2 + len(groups[0].labels)


def _mean_and_deviation(group: Group, key: str) -> str:
    mean, deviation = group.mean(key), group.deviation(key)
    if mean is None:
        return ""
    if deviation is None or key == "parameters":
        return format_value(key, mean)
    return f"{format_value(key, mean)} ± {format_value(key, deviation)}"


def _write_summary(
    path: Path,
    groups: Sequence[Group],
    measured: Sequence[str],
    shown: Sequence[str],
    monitor: Monitor,
) -> None:
    if path.suffix != ".csv":
        deviation = "After ± stands the sample standard deviation over seeds and folds."
        caption = f"{_ranking_words(groups, monitor)} {deviation}"
        write = as_markdown if path.suffix == ".md" else as_latex
        write_bytes(
            path, write(*_table(groups, shown), caption).encode(errors="replace"), overwrite=True
        )
        return
    statistics = [f"{key} {name}" for key in measured for name in ("mean", "std")]
    rows: list[list[Any]] = [["rank", "runs", "finished", *groups[0].labels, *statistics]]
    for group in groups:
        cells = [value for key in measured for value in (group.mean(key), group.deviation(key))]
        counts = [group.rank or "", group.expected, group.finished]
        rows.append([*counts, *group.labels.values(), *cells])
    write_csv(path, rows, overwrite=True)
