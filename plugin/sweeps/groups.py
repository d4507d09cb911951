"""Groups of runs that differ only in seed or fold, and their ranking."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparselight.datamodules.sources.folder_structure import SPLITS

from ..runs.config import Monitor, flatten
from .results import Run

NAME = "name"  # the label of a row's folders
POOL = "scored on"  # the label that tells pools apart
_DIGEST = "data digest"  # and the last one that may tell groups apart

# These do not change what a run learns.
_NO_SETTINGS = ("resume", "project", "trust", "imports", "format_version", "test", "logger")
_NO_DATA_SETTINGS = ("cache_dir", "num_workers")


@dataclass(frozen=True)
class Group:
    """Runs that differ only in seed or fold, the best first, and what sets them apart.

    Attributes:
        expected: how many runs it needs to compare with the other groups.
        pool: the groups of one pool were scored on the same samples. From 0.
        rank: within its pool, from 1. None if a run is missing.
    """

    runs: list[Run]
    labels: dict[str, str]
    expected: int
    pool: int = 0
    rank: int | None = None

    def values(self, metric: str) -> list[float]:
        return [run.metrics[metric] for run in self.runs if metric in run.metrics]

    def mean(self, metric: str) -> float | None:
        values = self.values(metric)
        return sum(values) / len(values) if values else None

    def deviation(self, metric: str) -> float | None:
        """The sample standard deviation, which one run does not have."""
        values = self.values(metric)
        if len(values) < 2:
            return None
        return statistics.stdev(values) if all(map(math.isfinite, values)) else math.nan

    @property
    def finished(self) -> int:
        return sum(bool(run.metrics) for run in self.runs)


def ranked_groups(
    runs: Sequence[Run], monitor: Monitor, columns: Sequence[str] = ()
) -> list[Group]:
    """Pool by pool, the latest first: the complete groups by their mean, and then the others."""

    def badness(value: float | None) -> float:
        if value is None or math.isnan(value):
            return math.inf
        return value if monitor.mode == "min" else -value

    members = _repeats(runs)
    samples = _scored_samples(members, monitor.metric.partition("/")[0])
    pools = _pools(members, samples)
    groups = []
    for own, scored, labels, planned in zip(
        members, samples, _labels(members, columns), _planned(members), strict=True
    ):
        pool = next((number for number, all_ in enumerate(pools) if scored & all_), len(pools))
        if len(pools) > 1:
            labels = {POOL: f"set {pool + 1}" if scored else ""} | labels
        best_first = sorted(own, key=lambda run: badness(run.metrics.get(monitor.metric)))
        unscored = len(pools[pool] - scored) if scored else 0
        expected = max(planned, sum(bool(run.metrics) for run in own) + unscored)
        groups.append(Group(best_first, labels, expected, pool))

    def order(group: Group) -> tuple[float, ...]:
        share = len(group.values(monitor.metric)) / group.expected
        return group.pool, -share, badness(group.mean(monitor.metric))

    ranked, ranks = [], Counter[int]()
    for group in sorted(groups, key=order):
        ranks[group.pool] += 1
        is_complete = len(group.values(monitor.metric)) == group.expected
        ranked.append(replace(group, rank=ranks[group.pool] if is_complete else None))
    return ranked


def is_repetition(key: str) -> bool:
    """Whether a setting only repeats an experiment: a seed of any kind, or the fold."""
    name = key.rpartition(".")[2]
    return name == "seed" or name.endswith("_seed") or key == "data.fold"


def _repeats(runs: Sequence[Run]) -> list[list[Run]]:
    """Divide the runs into those that repeat one experiment on the same data."""
    groups: list[list[Run]] = []
    settings = {run.folder: _settings(run) for run in runs}

    def belongs(run: Run, group: list[Run]) -> bool:
        if run.config is None:  # it belongs with the trials of its sweep that varied the same
            return _are_repeats(group[0], run)
        is_alike = settings[run.folder] == settings[group[0].folder]
        return is_alike and all(run.data.can_repeat(other.data) for other in group)

    for run in sorted(runs, key=lambda run: run.config is None):
        if group := next((group for group in groups if belongs(run, group)), None):
            group.append(run)
        else:
            groups.append([run])
    return groups


def _planned(groups: Sequence[list[Run]]) -> list[int]:
    """How many runs each group should have. A killed sweep has no folder for its later trials."""
    counts = [Counter(run.folder.parent for run in group if run.varied) for group in groups]
    most = Counter[Path]()
    for count in counts:
        most |= count
    return [
        len(group) + sum(most[sweep] - count[sweep] for sweep in count)
        for group, count in zip(groups, counts, strict=True)
    ]


def _scored_samples(groups: Sequence[list[Run]], split: str) -> list[set[int]]:
    """For each group, the numbers of the sets of samples that its finished runs were scored on."""
    distinct: list[Run] = []

    def number_of(run: Run) -> int:
        for number, other in enumerate(distinct):
            if split not in SPLITS or run.data.is_scored_like(other.data, split):
                return number
        distinct.append(run)
        return len(distinct) - 1

    return [{number_of(run) for run in group if run.metrics} for group in groups]


def _pools(groups: Sequence[list[Run]], samples: Sequence[set[int]]) -> list[set[int]]:
    """Join the sets of samples that one group has, as it has folds. The latest pool is first."""
    pools: list[set[int]] = []
    times = [max(run.finished_at for run in group) for group in groups]
    for _, own in sorted(zip(times, samples, strict=True), key=lambda pair: pair[0]):
        if own:
            joined = own.union(*(pool for pool in pools if pool & own))
            pools = [joined, *(pool for pool in pools if not pool & own)]
    return pools


def _settings(run: Run) -> dict[str, str]:
    """A null counts as a key that is absent, as it is from the config of an older release."""
    if run.config is None:
        return {}
    plain = {key: value for key, value in run.config.to_plain().items() if key not in _NO_SETTINGS}
    plain["data"] = {k: v for k, v in plain["data"].items() if k not in _NO_DATA_SETTINGS}
    plain["callbacks"] = {k: v for k, v in plain["callbacks"].items() if k != "value_plots"}
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in flatten(plain)
        if value is not None and not is_repetition(key)
    }


def _varied(run: Run) -> dict[str, str]:
    return {key: value for key, value in run.varied.items() if not is_repetition(key)}


def _are_repeats(first: Run, second: Run) -> bool:
    in_one_sweep = first.folder.parent == second.folder.parent
    return in_one_sweep and bool(second.varied) and _varied(first) == _varied(second)


def _labels(groups: Sequence[list[Run]], columns: Sequence[str]) -> list[dict[str, str]]:
    """Give the `columns`, or else what was varied and as few more settings as tell groups apart."""
    runs = [group[0] for group in groups]
    settings = [_settings(run) for run in runs]

    def value(index: int, key: str) -> str:
        own = settings[index]
        return str(runs[index].varied.get(key, own.get(f"choices.{key}", own.get(key, ""))))

    def distinct(keys: Sequence[str]) -> int:
        return len({tuple(value(index, key) for key in keys) for index in begun})

    begun = [index for index, own in enumerate(settings) if own]
    keys = list(dict.fromkeys(key for run in runs for key in _varied(run)))
    others = [*dict.fromkeys(key for own in settings for key in own), _DIGEST]
    for run, own in zip(runs, settings, strict=True):
        own[_DIGEST] = run.data.digests.get("content", "")[:8]
    # A group's file explains many keys at once, and a value that the user set those that follow it.
    for key in sorted(others, key=lambda key: not key.startswith("choices.")):
        key = key.removeprefix("choices.")
        if distinct([*keys, key]) > distinct(keys):
            keys.append(key)
    labels = [{key: value(index, key) for key in columns or keys} for index in range(len(runs))]
    if all(run.varied for group in groups for run in group):
        return labels
    # A run that is no trial of a sweep is known by its folder.
    return [{NAME: _name(group)} | own for group, own in zip(groups, labels, strict=True)]


def setting_names(runs: Sequence[Run]) -> list[str]:
    """List the keys that can be a column."""
    keys = (key for run in runs for key in (*run.varied, *_settings(run)))
    return list(dict.fromkeys(key.removeprefix("choices.") for key in keys))


def _name(group: Sequence[Run]) -> str:
    """Name a group after its runs' folders, and its trials after their sweep's."""
    folders = (run.folder.resolve().parent if run.varied else run.folder.resolve() for run in group)
    first, *others = dict.fromkeys(folder.name for folder in folders)
    return f"{first} and {len(others)} more" if len(others) > 1 else ", ".join([first, *others])
