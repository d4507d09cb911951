"""Dividing samples into training, validation and test splits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset

from sparselight.utils.spelling import unknown

from ..core.errors import DataError
from ..core.samples import Array


class Splits(NamedTuple):
    """What a kind of data loads.

    Attributes:
        train, val, test: samples, which may load lazily. A split may be empty.
        classes: the names of the classes, in the order of their numbers; empty for none.
    """

    train: Sequence[Any]
    val: Sequence[Any]
    test: Sequence[Any]
    classes: list[str]


class Subset(Sequence[Any]):
    def __init__(self, samples: Any, rows: Array) -> None:
        self.samples, self.rows = samples, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.samples[int(self.rows[index])]


def chosen_samples(splits: Splits, name: str | None) -> tuple[str, Any]:
    """A split's name and samples. `all` joins them; the default is `test`, or else `all`."""
    parts: dict[str, Any] = {"train": splits.train, "val": splits.val, "test": splits.test}
    name = name or ("test" if len(splits.test) else "all")
    if name not in (*parts, "all"):
        raise DataError(unknown("split", name, (*parts, "all")))
    samples = ConcatDataset(list(parts.values())) if name == "all" else parts[name]
    if len(samples) == 0:
        raise DataError(f"the data has no {name} split; split=all takes all of it")
    return name, samples


def checked_fraction(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 1:
        raise DataError(f"{name} must be at least 0 and below 1, got {value!r}")
    return value


def stratified_draw(
    labels: Array, fraction: float, seed: int, sizes: Array | None = None
) -> tuple[Array, Array]:
    """The rows that stay and the rows drawn: `fraction` of each class, but never all of one.

    `sizes` are the numbers of samples that the rows stand for.
    """
    drawn = np.zeros(len(labels), bool)
    sizes = np.ones(len(labels)) if sizes is None else sizes
    order = _shuffled_by_class(labels, seed)
    owed = 0.0  # rounding is carried over, so that many small classes still give their share
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        total = float(sizes[rows].sum())
        owed += fraction * total
        count = max(0, min(round(owed / (total / len(rows))), len(rows) - 1)) if total else 0
        drawn[rows[:count]] = True
        owed = min(owed - float(sizes[rows[:count]].sum()), 1.0)
    return np.flatnonzero(~drawn), np.flatnonzero(drawn)


def fold_draw(labels: Array, folds: int, fold: int, seed: int) -> tuple[Array, Array]:
    """The rows outside and inside one fold. The folds are equal in size and mix, to one row."""
    if len(labels) < folds:
        raise DataError(f"{len(labels)} training sample(s) cannot fill {folds} folds")
    drawn = np.zeros(len(labels), bool)
    drawn[_shuffled_by_class(labels, seed)[fold::folds]] = True
    return np.flatnonzero(~drawn), np.flatnonzero(drawn)


def _shuffled_by_class(labels: Array, seed: int) -> Array:
    order = np.random.default_rng(seed).permutation(len(labels))
    return order[np.argsort(labels[order], kind="stable")]
