"""The labelled objects of a whole scan. They are listed once, when its file is parsed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.grouped import maxima_by_number, number_rows, sums_by_number
from ..core.samples import Array


class ScanObjects(NamedTuple):
    """A row for each object. An object is the points of one number and one class.

    Attributes:
        keys: `[n, 2]`, its number and its class, in sorted order.
        counts: of its points.
        centres, lows, highs: `[n, D]`, the mean, the least and the greatest of their positions.
    """

    keys: Array
    counts: Array
    centres: Array
    lows: Array
    highs: Array

    @staticmethod
    def of_points(pieces: Iterable[tuple[Array, Array, Array]]) -> "ScanObjects":
        """List them from each piece's numbers, classes and positions."""
        parts = []
        for numbers, classes, points in pieces:
            rows = np.flatnonzero(numbers > 0)
            keys, own = np.column_stack([numbers, classes])[rows], points[rows]
            parts.append(ScanObjects(keys, np.ones(len(rows)), own, own, own)._merged())
        return ScanObjects(*map(np.concatenate, zip(*parts, strict=True)))._merged()

    @staticmethod
    def from_table(table: Array) -> "ScanObjects":
        return ScanObjects(table[:, :2].astype(np.int64), table[:, 2], *np.hsplit(table[:, 3:], 3))

    def to_table(self) -> Array:
        return np.column_stack(self)

    def reclassed(self, classes: Sequence[int]) -> "ScanObjects":
        """Give each class another, and join the objects that are then alike."""
        keys = np.column_stack([self.keys[:, 0], np.asarray(classes)[self.keys[:, 1]]])
        return self._replace(keys=keys)._merged()

    def centres_of(self, numbers: Array, classes: Array) -> Array:
        """Give each point its object's centre, or NaN."""
        centres = np.full((len(numbers), self.centres.shape[1]), np.nan)
        rows = np.flatnonzero(numbers > 0)
        listed = np.unique(self.keys[:, 0], return_inverse=True)
        width = int(self.keys[:, 1].max(initial=0)) + 2  # the class may be -1
        wanted = listed[0].searchsorted(numbers[rows]) * width + classes[rows]
        centres[rows] = self.centres[(listed[1] * width + self.keys[:, 1]).searchsorted(wanted)]
        return centres

    def _merged(self) -> "ScanObjects":
        firsts, numbers = number_rows(self.keys)
        counts = np.bincount(numbers, self.counts)
        sums = sums_by_number(numbers, self.centres * self.counts[:, None], len(firsts))
        lows, highs = -maxima_by_number(numbers, -self.lows), maxima_by_number(numbers, self.highs)
        return ScanObjects(self.keys[firsts], counts, sums / counts[:, None], lows, highs)
