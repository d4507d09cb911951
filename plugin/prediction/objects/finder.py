"""Grouping votes into objects, a part of a scan at a time."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparselight.datamodules.core.grouped import number_rows, sums_by_number
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.core.spool import Spool

from .peaks import find_peaks, reach_of

_NEAR = 1  # cells from its peak, within which a vote agrees with it


@dataclass(frozen=True)
class Grouping:
    """How votes become objects.

    Attributes:
        cell: the sides of the cells in which votes are counted, in the data's units.
        link: peaks that are no more cells apart are one object.
        min_points: a group with fewer is no object.
    """

    cell: Sequence[float]
    link: int = 2
    min_points: int = 1

    def cells_of(self, votes: Array) -> Array:
        return np.asarray(np.floor(votes / np.asarray(self.cell)))


class Groups(NamedTuple):
    """What the votes around each peak say.

    Attributes:
        counts: their number.
        things: the column of the probabilities whose sum is the greatest.
        confidences: that class's mean probability, times the share of votes near the peak.
    """

    counts: Array
    things: Array
    confidences: Array


class ObjectFinder:
    """Takes the votes of a scan's tiles, or of adjoining files, and groups them as if all at once.

    The votes wait on the disk, so memory follows the largest part and the number of groups.

    >>> finder = ObjectFinder(link=2)
    >>> parts = [finder.add(np.array(cells), np.ones((2, 2))) for cells in ([[0], [9]], [[1], [1]])]
    >>> finder.finish().counts, [finder.groups_in(part).tolist() for part in parts]
    (array([3, 1]), [[0, 1], [0, 0]])
    """

    def __init__(self, link: int) -> None:
        self._link, self._spool = link, Spool()
        self._stored: list[tuple[int, int]] = []
        self._boxes: list[Array] = []
        self._peaks: list[tuple[int, int]] = []
        self._group_of_peak = np.zeros(0, np.int64)

    def add(self, cells: Array, weights: Array) -> int:
        """Keep a part's votes, and give its number.

        Args:
            cells: `[n, D]`, from `Grouping.cells_of`.
            weights: `[n, 1 + things]`, each cell's votes and their summed probabilities.
        """
        box = [cells.min(axis=0), cells.max(axis=0)] if len(cells) else np.nan
        self._boxes.append(np.broadcast_to(box, (2, cells.shape[1])))
        self._stored.append(self._put(np.hstack([cells, weights])))
        return len(self._stored) - 1

    def finish(self) -> Groups:
        """Find the groups of all parts, in the order of their peaks' coordinates."""
        peaks, sums = map(np.concatenate, zip(*self._sums_by_peak(), strict=True))
        firsts, self._group_of_peak = number_rows(peaks)
        near, counts, *probabilities = sums_by_number(self._group_of_peak, sums, len(firsts)).T
        confidences = np.max(probabilities, axis=0) / counts * near / counts
        return Groups(counts.astype(np.int64), np.argmax(probabilities, axis=0), confidences)

    def groups_in(self, part: int) -> Array:
        """Give the group of each row that was added, after `finish`."""
        return np.asarray(self._group_of_peak[self._get(self._peaks[part])])

    def _sums_by_peak(self) -> Iterator[tuple[Array, Array]]:
        """Give each part's peaks, with the near votes and the weights that it has for each."""
        boxes, reach, taken = np.array(self._boxes), reach_of(self._link), 0
        for part, (low, high) in enumerate(boxes):
            cells, weights = self._votes(part)
            low, high, seen, counts = low - reach, high + reach, [cells], [weights[:, 0]]
            for other in np.flatnonzero(((boxes[:, 0] <= high) & (boxes[:, 1] >= low)).all(axis=1)):
                if other != part:
                    own, own_weights = self._votes(other)
                    is_near = ((own >= low) & (own <= high)).all(axis=1)
                    seen.append(own[is_near])
                    counts.append(own_weights[is_near, 0])
            joined = np.concatenate(seen)
            rows = find_peaks(joined, np.concatenate(counts), self._link)[: len(cells)]
            distinct, places = np.unique(rows, return_inverse=True)
            near = weights[:, 0] * (np.abs(cells - joined[rows]) <= _NEAR).all(axis=1)
            self._peaks.append(self._put(taken + places))
            taken += len(distinct)
            sums = sums_by_number(places, np.column_stack([near, weights]), len(distinct))
            yield joined[distinct], sums

    def _votes(self, part: int) -> list[Array]:
        return np.hsplit(self._get(self._stored[part]), [self._boxes[part].shape[1]])

    def _put(self, array: Array) -> tuple[int, int]:
        np.save(buffer := io.BytesIO(), array)
        return self._spool.append(buffer.getvalue()), self._spool.size

    def _get(self, span: tuple[int, int]) -> Array:
        return np.asarray(np.load(io.BytesIO(self._spool.spans([span]))))
