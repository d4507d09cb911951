"""Where objects lie and how large they are, summed up from their points a piece at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparselight.datamodules.core.grouped import maxima_by_number, sums_by_number
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.reading.frames import Frame
from sparselight.datamodules.reading.scales import Scales

from .numbering import Found

_SIDES = 16  # of an outline
_ANGLES = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])
_AT_A_TIME = 2**17  # points

COLUMNS = (
    *("instance", "class", "confidence", "points", "x", "y", "z", "height", "width", "area"),
    *(f"{axis}_{end}" for axis in "xyz" for end in ("min", "max")),
)


class Shapes(NamedTuple):
    """A row for each object. Lengths are in a level frame, in the data's units.

    Attributes:
        numbers: of the objects, in rising order.
        sums: `[n, 4]`, the count of its points and the sum of their positions.
        reaches: `[n, k]`, how far its points reach along each of the outline's directions, up, and
            down; and then along each of the file's own axes, forwards and backwards.
    """

    numbers: Array
    sums: Array
    reaches: Array

    @staticmethod
    def of(numbers: Array, written: Array, frame: Frame, scales: Scales) -> "Shapes":
        """Measure points from a file's coordinates. Those with the number 0 are passed over."""
        parts, members = [], np.flatnonzero(numbers > 0)
        for rows in np.array_split(members, len(members) // _AT_A_TIME + 1):
            own = _in_space(written[rows])
            points = scales.points(frame.points(own), {"metres": frame.metres})
            x, y, z = points.T
            level = _DIRECTIONS[0, :, None] * x + _DIRECTIONS[1, :, None] * y
            reaches = np.vstack([level, z, -z, own.T, -own.T]).T
            sums = np.column_stack([np.ones(len(rows)), points])
            parts.append(Shapes(numbers[rows], sums, reaches)._merged())
        return Shapes.joined(parts)

    @staticmethod
    def joined(parts: Sequence["Shapes"]) -> "Shapes":
        return Shapes(*map(np.concatenate, zip(*parts, strict=True)))._merged()

    def select(self, rows: slice) -> "Shapes":
        return Shapes(*(array[rows] for array in self))

    def table(
        self, found: Found, classes: Sequence[str], frame: Frame, scales: Scales
    ) -> dict[str, Array]:
        """Give `[n]` values for each of `COLUMNS`. Positions are in the file's coordinates."""
        rows, counts = found.numbers.searchsorted(self.numbers), self.sums[:, 0]
        level, upright, highs, lows = np.hsplit(self.reaches, _SIDES + np.array([0, 2, 5]))
        corners = self._corners(0)
        values = [
            self.numbers.astype(np.int64),
            np.array(classes, object)[found.classes[rows]],
            found.confidences[rows],
            counts.astype(np.int64),
            *_as_written(self._centres, frame, scales).T,
            upright.sum(axis=1),
            level.reshape(len(level), 2, _SIDES // 2).sum(axis=1).max(axis=1),
            signed_areas(corners).clip(0),
            *(ends[:, axis] for axis in range(3) for ends in (-lows, highs)),
        ]
        return dict(zip(COLUMNS, values, strict=True))

    def outlines(self, frame: Frame, scales: Scales, margin: float) -> Array:
        """Give `[n, corners, 3]` convex polygons around the points, in the file's coordinates."""
        corners = self._centres[:, None] + np.pad(self._corners(margin), ((0, 0), (0, 0), (0, 1)))
        return _as_written(corners.reshape(-1, 3), frame, scales).reshape(corners.shape)

    @property
    def _centres(self) -> Array:
        return np.asarray(self.sums[:, 1:] / self.sums[:, :1])

    def _corners(self, margin: float) -> Array:
        """Find where each side of the outline meets the next, as seen from the centre."""
        centres = self._centres[:, :2, None]
        sides = self.reaches[:, :_SIDES] - (centres * _DIRECTIONS).sum(axis=1) + margin
        (cos, sin), (next_cos, next_sin) = _DIRECTIONS, np.roll(_DIRECTIONS, -1, axis=1)
        after = np.roll(sides, -1, axis=1)
        corners = [sides * next_sin - after * sin, after * cos - sides * next_cos]
        return np.asarray(np.stack(corners, axis=2) / np.sin(_ANGLES[1]))

    def _merged(self) -> "Shapes":
        numbers, places = np.unique(self.numbers, return_inverse=True)
        sums = sums_by_number(places, self.sums, len(numbers))
        return Shapes(numbers, sums, maxima_by_number(places, self.reaches))


def signed_areas(corners: Array) -> Array:
    """Give the area of each of `[n, corners, 2]` polygons; below 0 for one that runs clockwise."""
    x, y = np.moveaxis(corners - corners[:, :1], 2, 0)
    return np.asarray((x * np.roll(y, -1, axis=1) - y * np.roll(x, -1, axis=1)).sum(axis=1) / 2)


def _in_space(points: Array) -> Array:
    return np.pad(points[:, :3], ((0, 0), (0, max(3 - points.shape[1], 0))))


def _as_written(points: Array, frame: Frame, scales: Scales) -> Array:
    return scales.written(points, {"metres": frame.metres, "frame": vars(frame)})
