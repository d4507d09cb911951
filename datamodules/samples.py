"""Points on their way from a data set to the grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import DataError

Array = NDArray[Any]


def as_classes(labels: Any) -> Array:
    """Class numbers as int64. A label such as 7.53 is no class, and is not rounded to one."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "fO":
        numbers = labels.astype(np.float64)
        wrong = numbers[~np.isfinite(numbers) | (numbers != np.floor(numbers))]
        if len(wrong):
            raise DataError(
                f"a label must be the whole number of a class, or -1 for none; got {wrong[0]:g}"
            )
    classes: Array = labels.astype(np.int64, copy=False)
    return classes


@dataclass(frozen=True)
class Sample:
    """One drawing, shape or scan.

    Attributes:
        points: `[n, D]` positions in the data's own units.
        label: the sample's class, or `[n]` classes, one for each point. -1 is ignored.
        features: `[n, C]` values that go with the points.
        strokes: `[n]` stroke numbers; the pen joins consecutive points that have the same one.
        frame: if the points are whole cells of a grid, its size; they then keep their places in it.
    """

    points: Array
    label: int | Array = -1
    features: Array | None = None
    strokes: Array | None = None
    frame: Sequence[int] | None = None


@dataclass(frozen=True)
class Points:
    """A whole batch in flat arrays, so that a transform is a few array operations.

    Attributes:
        positions: `[P, D]`, float64.
        sample: `[P]`, each point's sample, in rising order.
        count: the number of samples, empty ones included.
        features: `[P, C]`, float32; `C` may be 0.
        strokes: `[P]` stroke numbers.
        labels: `[P]` classes, or None if the samples have one class each.
        frames: `[count, D]`, each sample's frame, or zeros.
    """

    positions: Array
    sample: Array
    count: int
    features: Array
    strokes: Array
    labels: Array | None
    frames: Array

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Points":
        lengths = [len(sample.points) for sample in samples]

        def joined(name: str, dtype: type | None, axes: int) -> Array | None:
            parts = [getattr(sample, name) for sample in samples]
            if all(part is None for part in parts):
                return None
            shapes = [np.shape(part) for part in parts]
            for shape, length in zip(shapes, lengths, strict=True):
                if len(shape) != axes or shape != (length, *shapes[0][1:]):
                    raise DataError(
                        f"a sample's {name} must have {axes} axes, a row for each of its {length} "
                        f"points, and the other samples' width; got shape {list(shape)}"
                    )
            return np.concatenate(parts, dtype=dtype, casting="unsafe")

        positions = joined("points", np.float64, 2)
        if positions is None or not np.isfinite(positions).all():
            raise DataError("a sample's points must be finite")
        features, strokes = joined("features", np.float32, 2), joined("strokes", np.int64, 1)
        labels = None
        if np.ndim(samples[0].label):
            labels = as_classes(joined("label", None, 1))
        return Points(
            positions,
            np.repeat(np.arange(len(samples)), lengths),
            len(samples),
            np.zeros((len(positions), 0), np.float32) if features is None else features,
            np.zeros(len(positions), np.int64) if strokes is None else strokes,
            labels,
            np.array([sample.frame or [0] * positions.shape[1] for sample in samples]),
        )

    @property
    def dim(self) -> int:
        return int(self.positions.shape[1])

    def moved(self, positions: Array) -> "Points":
        return replace(self, positions=positions)

    def select(self, rows: Array) -> "Points":
        """The points that a mask or a list of rows picks."""
        labels = None if self.labels is None else self.labels[rows]
        return Points(
            self.positions[rows],
            self.sample[rows],
            self.count,
            self.features[rows],
            self.strokes[rows],
            labels,
            self.frames,
        )

    def bounds(self) -> tuple[Array, Array]:
        """Each sample's least and greatest position, `[count, D]`; zeros if it is empty."""
        low, high = np.zeros((2, self.count, self.dim))
        starts = np.flatnonzero(np.diff(self.sample, prepend=-1))
        if len(starts):
            low[self.sample[starts]] = np.minimum.reduceat(self.positions, starts)
            high[self.sample[starts]] = np.maximum.reduceat(self.positions, starts)
        return low, high
