"""A sweep's ranked table, `results.csv`, `results.png` and `best.yaml`."""

import io
import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from ..cli.console import format_value
from ..models.storage import check_version
from ..runs import folder as files
from ..utils.errors import ConfigError
from ..utils.files import write_bytes, write_csv
from ..utils.ownership import claim
from ..utils.table import format_table
from .folder import BEST, PLOT, RECORD, REPORT, TABLE, report_files
from .identity import short
from .records import FORMAT_VERSION, read_record

_SHOWN = (
    "val/loss",
    "val/accuracy",
    "val/mean_iou",
    "test/accuracy",
    "test/mean_iou",
    "parameters",
)
_MOST_PLOTTED = 40


class Trial(NamedTuple):
    folder: Path
    record: dict[str, Any]
    metrics: dict[str, float]


def read_trials(sweep: Path) -> list[Trial]:
    """The best first, and those that did not finish last."""
    trials = []
    for path in sorted(sweep.glob(f"*/{RECORD}")):
        try:
            record = read_record(path.parent)
            check_version(path, record["format_version"], FORMAT_VERSION)
            metrics = files.read_metrics(path.parent) if record["status"] == "finished" else {}
        except (ValueError, KeyError, OSError) as error:
            record, metrics = (
                {"varied": {}, "status": "failed", "error": f"unreadable: {error}"},
                {},
            )
        trials.append(Trial(path.parent, record, metrics))
    if not trials:
        raise ConfigError(f"{sweep} holds no trials; give the folder of a sweep")
    metric, mode = _monitor(trials)
    sign = 1 if mode == "min" else -1
    return sorted(
        trials, key=lambda t: sign * t.metrics[metric] if metric in t.metrics else math.inf
    )


def write_report(sweep: Path) -> str:
    """Write the files, and return the text to print."""
    trials = read_trials(sweep)
    with claim(sweep, REPORT, wait=True) as own:
        own.reserve(report_files(sweep))
        return _write_files(sweep, trials)


def _write_files(sweep: Path, trials: Sequence[Trial]) -> str:
    metric, _ = _monitor(trials)
    varied = list(dict.fromkeys(key for trial in trials for key in trial.record["varied"]))
    measured = list(dict.fromkeys([metric, *(key for trial in trials for key in trial.metrics)]))
    shown = [key for key in measured if key == metric or key in _SHOWN]
    full: list[list[Any]] = [["rank", "trial", "status", *varied, *measured, "error"]]
    table = [["#", *varied, "status", *shown, "seconds"]]
    for rank, (folder, record, metrics) in enumerate(trials, 1):
        place, values = (
            str(rank) if metrics else "",
            [record["varied"].get(key, "") for key in varied],
        )
        cells = [metrics.get(key, "") for key in measured]
        full.append([place, folder.name, record["status"], *values, *cells, record["error"]])
        scores = [format_value(key, metrics[key]) if key in metrics else "" for key in shown]
        table.append(
            [
                place,
                *map(short, values),
                record["status"],
                *scores,
                f"{record.get('seconds', 0):.0f}",
            ]
        )
    write_csv(sweep / TABLE, full)
    write_bytes(
        sweep / PLOT,
        _plot([t for t in trials if metric in t.metrics], metric, varied, len(trials)),
    )

    lines = [format_table(table, 2 + len(varied)), ""]
    lines += (f"{t.folder.name}: {t.record['error']}" for t in trials if t.record["error"])
    if trials[0].metrics:
        write_bytes(sweep / BEST, (trials[0].folder / files.CONFIG).read_bytes())
        lines.append(f"Repeat the best:  sparselight train {shlex.quote(str(sweep / BEST))}")
    lines.append(f"Results:          {sweep / TABLE}, {PLOT}")
    lines.append(f"TensorBoard:      tensorboard --logdir {shlex.quote(str(sweep))}")
    return "\n".join(lines)


def _monitor(trials: Sequence[Trial]) -> tuple[str, str]:
    monitor: Any = next((t.record["monitor"] for t in trials if t.record.get("monitor")), {})
    return monitor.get("metric", "val/loss"), monitor.get("mode", "min")


def _plot(ranked: Sequence[Trial], metric: str, varied: Sequence[str], total: int) -> bytes:
    """The ranking, and below it the metric against each setting that varied."""
    top, keys = ranked[:_MOST_PLOTTED], list(varied[:6])
    heights = [1.2 + 0.25 * len(top), 3][: 1 + bool(keys)]
    figure = Figure(figsize=(max(8, 3 * len(keys)), sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]
    ranking = parts[0].subplots()
    labels = [", ".join(map(short, t.record["varied"].values()))[:50] or t.folder.name for t in top]
    ranking.plot([t.metrics[metric] for t in top], range(len(top)), "o")
    ranking.set_yticks(range(len(top)), labels, parse_math=False)
    ranking.set_ylim(max(len(top), 1) - 0.5, -0.5)
    ranking.grid(axis="y", alpha=0.3)
    ranking.set_title(f"{len(ranked)} of {total} trials finished; the best is first")
    ranking.set_xlabel(metric, parse_math=False)
    panels = parts[1].subplots(1, len(keys), sharey=True, squeeze=False)[0] if keys else []
    for axes, key in zip(panels, keys, strict=True):
        having = [t for t in ranked if key in t.record["varied"]]
        values, scores = (
            [t.record["varied"][key] for t in having],
            [t.metrics[metric] for t in having],
        )
        try:
            places = [float(value) for value in values]
            if places and 0 < 10 * min(places) <= max(places):
                axes.set_xscale("log")
        except ValueError:
            names = sorted(set(values))
            places = [names.index(value) for value in values]
            axes.set_xticks(range(len(names)), [name[:20] for name in names], parse_math=False)
            axes.set_xlim(-0.5, len(names) - 0.5)
        axes.plot(places, scores, "o")
        axes.set_xlabel(key, parse_math=False)
        panels[0].set_ylabel(metric, parse_math=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=110)
    return buffer.getvalue()
