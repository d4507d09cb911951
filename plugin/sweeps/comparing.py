"""Which runs' scores can be compared: those of one definition, on the same samples."""

import csv
import hashlib
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparselight.datamodules.sources.folder_structure import SPLITS
from sparselight.datamodules.stored_splits import DRAWN_BY

from ..runs.config import Monitor, RunConfig, value_at
from ..runs.folder import files
from .inputs import Digests, are_different, recorded_data

# For runs whose monitored metrics do not compare: the first of these that does.
_SHARED = (
    Monitor("val/mean_iou", "max"),
    Monitor("val/accuracy", "max"),
    Monitor("val/loss", "min"),
    Monitor("val/rmse", "min"),
    Monitor("val/occupancy", "min"),
    Monitor("val/features", "min"),
)
# The task's settings that define a metric. Every one of them may define the `objective`.
_DEFINED_BY = {
    "loss": ("beta", "site_weight", "feature_weight", "mean", "std"),
    "occupancy": ("site_weight",),
}
_CHOOSE_THE_TARGETS = (
    "data.label",
    "data.label_map",
    "data.targets",
    "task.target",
    "task.targets",
)
_CHOOSE_THE_FILES = ("data._target_", "data.path", "data.dataset")
_CHOOSE_THE_SPLITS = tuple(f"data.{key}" for key in (*SPLITS, *DRAWN_BY))


def defines(key: str, metric: str) -> bool:
    """Whether a setting, such as `task.label_smoothing`, changes what a metric measures."""
    section, name, *_ = [*key.split("."), ""]
    if section != "task" or name == "metrics":
        return False
    score = [*metric.split("/"), ""][1]
    return score == "objective" or name in _DEFINED_BY.get(score, ())


def shared_monitor(
    used: Sequence[Monitor], runs: Sequence[tuple[RunConfig, Mapping[str, float]]]
) -> Monitor | None:
    """The first of the `used` monitors, or else of the usual ones, that all runs have alike.

    Args:
        runs: the config and the metrics of each finished run.
    """
    for monitor in (*used, *_SHARED):
        definitions = [
            {
                name: value
                for name, value in config.task.items()
                if value is not None and defines(f"task.{name}", monitor.metric)
            }
            for config, _ in runs
        ]
        is_logged = all(monitor.metric in metrics for _, metrics in runs)
        if is_logged and all(definition == definitions[0] for definition in definitions):
            return monitor
    return None


@dataclass(frozen=True)
class RunData:
    """What is known of the samples that a run was scored on.

    Attributes:
        config: as plain values.
        digests: of all of its data.
        names, contents: for each split, a digest of its samples' names, and one of their points.
            Both are empty for a run that lists no splits.
    """

    config: Mapping[str, Any] = field(default_factory=dict)
    digests: Digests = field(default_factory=dict)
    names: Digests = field(default_factory=dict)
    contents: Digests = field(default_factory=dict)

    @staticmethod
    def read(folder: Path, config: RunConfig) -> "RunData":
        path = folder / files.SPLITS
        text = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        rows = list(csv.DictReader(io.StringIO(text, newline="")))

        def by_split(*columns: str) -> Digests:
            cells: dict[str, list[list[str]]] = {}
            for row in rows:
                cells.setdefault(row.get("split") or "", []).append(
                    [row.get(c) or "" for c in columns]
                )
            return {
                split: hashlib.sha256(json.dumps(sorted(listed)).encode()).hexdigest()
                for split, listed in cells.items()
            }

        names, contents = by_split("file", "sample", "part"), by_split("digest", "part")
        return RunData(config.to_plain(), recorded_data(folder), names, contents)

    def is_scored_like(self, other: "RunData", split: str) -> bool:
        """Whether both runs had the same samples in this split, with the same targets."""
        if not self._agrees(other, *_CHOOSE_THE_TARGETS, f"trainer.limit_{split}_batches"):
            return False
        has_other_files = are_different(self._of_files, other._of_files)
        if self.names and other.names:
            if self._of_files and other._of_files and not has_other_files:
                return self.names.get(split) == other.names.get(split)
            # If all the points are the same in other files, then it is the labels that differ.
            is_relabelled = has_other_files and self.contents == other.contents
            return self.contents.get(split) == other.contents.get(split) and not is_relabelled
        knows_files = self._of_files.keys() & other._of_files.keys()
        keys = (*_CHOOSE_THE_SPLITS, *(() if knows_files else _CHOOSE_THE_FILES))
        return not has_other_files and self._agrees(other, *keys)

    def can_repeat(self, other: "RunData") -> bool:
        """Whether the runs had the same data, and other splits only where their settings say so."""
        if are_different(self._of_files, other._of_files):
            return False
        is_drawn_alike = self._agrees(other, *_CHOOSE_THE_SPLITS)
        return not (is_drawn_alike and are_different(self.names, other.names))

    @property
    def _of_files(self) -> Digests:
        return {name: digest for name, digest in self.digests.items() if name != "named_splits"}

    def _agrees(self, other: "RunData", *keys: str) -> bool:
        paths = [key.split(".") for key in keys]
        sources = value_at(self.config, ["data", "sources"])  # of a mix, each with such settings
        for name in sources if isinstance(sources, Mapping) else ():
            paths += [["data", "sources", name, key[5:]] for key in keys if key.startswith("data.")]
        return all(value_at(self.config, path) == value_at(other.config, path) for path in paths)
