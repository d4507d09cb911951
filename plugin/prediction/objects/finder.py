"""Clustering votes around their peaks, a part of a scan at a time."""

import io
from collections.abc import Iterator

import numpy as np

from sparselight.datamodules.core.grouped import number_rows, sums_by_number
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.core.spool import Spool

from .grouping import Clusters
from .peaks import REACH, find_peaks

_NEAR = 2  # cells from its peak, within which a vote agrees with it


class ClusterFinder:
    """Clusters the votes of a scan's tiles, or of adjoining files, as if they came all at once.

    The votes wait on the disk, so memory follows the largest part and the number of clusters.

    >>> finder = ClusterFinder()
    >>> parts = [finder.add(np.array(cells), np.ones((2, 3))) for cells in ([[0], [9]], [[1], [1]])]
    >>> finder.finish().counts, [finder.clusters_in(part).tolist() for part in parts]
    (array([3., 1.]), [[0, 1], [0, 0]])
    """

    def __init__(self) -> None:
        self._spool = Spool()
        self._stored: list[tuple[int, int]] = []
        self._boxes: list[Array] = []
        self._peaks: list[tuple[int, int]] = []
        self._cluster_of_peak = np.zeros(0, np.int64)

    def add(self, cells: Array, weights: Array) -> int:
        """Keep a part's votes, and give its number.

        Args:
            cells: `[n, D]`, from `Grouping.cells_of`.
            weights: `[n, k]`, the sum of each cell's `vote_weights`.
        """
        box = [cells.min(axis=0), cells.max(axis=0)] if len(cells) else np.nan
        self._boxes.append(np.broadcast_to(box, (2, cells.shape[1])))
        self._stored.append(self._put(np.hstack([cells, weights])))
        return len(self._stored) - 1

    def finish(self) -> Clusters:
        """Find the clusters of all parts, in the order of their peaks' coordinates."""
        peaks, sums = map(np.concatenate, zip(*self._sums_by_peak(), strict=True))
        firsts, self._cluster_of_peak = number_rows(peaks)
        sums = sums_by_number(self._cluster_of_peak, sums, len(firsts))
        return Clusters.of(sums[:, 0], *np.hsplit(sums[:, 1:], [peaks.shape[1]]))

    def clusters_in(self, part: int) -> Array:
        """Give the cluster of each row that was added, after `finish`."""
        return np.asarray(self._cluster_of_peak[self._get(self._peaks[part])])

    def _sums_by_peak(self) -> Iterator[tuple[Array, Array]]:
        """Give each part's peaks, with its share of the sums that make `Clusters`."""
        boxes, taken = np.array(self._boxes), 0
        for part, (low, high) in enumerate(boxes):
            cells, weights = self._votes(part)
            low, high, seen, counts = low - REACH, high + REACH, [cells], [weights[:, 0]]
            for other in np.flatnonzero(((boxes[:, 0] <= high) & (boxes[:, 1] >= low)).all(axis=1)):
                if other != part:
                    own, own_weights = self._votes(int(other))
                    is_near = ((own >= low) & (own <= high)).all(axis=1)
                    seen.append(own[is_near])
                    counts.append(own_weights[is_near, 0])
            joined = np.concatenate(seen)
            rows = find_peaks(joined, np.concatenate(counts))[: len(cells)]
            distinct, places = np.unique(rows, return_inverse=True)
            near = weights[:, 0] * (np.abs(cells - joined[rows]) <= _NEAR).all(axis=1)
            self._peaks.append(self._put(taken + places))
            taken += len(distinct)
            sums = sums_by_number(
                places, np.column_stack([near, cells * weights[:, :1], weights]), len(distinct)
            )
            yield joined[distinct], sums

    def _votes(self, part: int) -> list[Array]:
        return np.hsplit(self._get(self._stored[part]), [self._boxes[part].shape[1]])

    def _put(self, array: Array) -> tuple[int, int]:
        np.save(buffer := io.BytesIO(), array)
        return self._spool.append(buffer.getvalue()), self._spool.size

    def _get(self, span: tuple[int, int]) -> Array:
        return np.asarray(np.load(io.BytesIO(self._spool.spans([span]))))
