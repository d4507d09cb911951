"""One point for each site, in place of the many that a dense scan has there."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..core.grouped import number_rows, sum_by_row
from ..core.samples import Array, CodedSample
from ..core.targets import Classes

_INSIDE = 1e-5  # of a voxel, so that rounding cannot take a mean position out of it


class SiteMeans:
    """The mean position and features of each site's points, which are read a piece at a time.

    An encoder that averages makes the same input of these as of all the points.
    """

    def __init__(self, pieces: Iterable[CodedSample], origin: Array, voxel_size: Array) -> None:
        self._origin, self._voxel_size = origin, voxel_size
        parts = []
        for piece in pieces:
            places = (piece.points - origin) / voxel_size
            cells = np.floor(places)
            columns = [np.ones(len(cells)), places - cells, np.asarray(piece.features)]
            parts.append(sum_by_row(cells, np.column_stack(columns)))
        self._cells, sums = sum_by_row(*map(np.concatenate, zip(*parts, strict=True)))
        within, self._features = np.split(sums[:, 1:] / sums[:, :1], [len(origin)], axis=1)
        self._points = origin + (self._cells + within.clip(_INSIDE, 1 - _INSIDE)) * voxel_size

    def around(self, sample: CodedSample) -> CodedSample:
        """Move a sample's points to their sites' means, and add all sites as its margin."""
        count = len(self._cells)
        cells = np.floor((sample.points - self._origin) / self._voxel_size)
        # The sites are sorted and hold every point, so the numbers of the joined cells are theirs.
        sites = number_rows(np.concatenate([cells, self._cells]))[1]

        def padded(values: Array, blank: float) -> Array:
            return np.concatenate(
                [values, np.full((count, *values.shape[1:]), blank, values.dtype)]
            )

        label, rows = sample.label, sample.rows
        targets = {
            name: replace(own, values=padded(own.values, own.missing)) if own.per_point else own
            for name, own in (sample.targets or {}).items()
        }
        return replace(
            sample,
            points=self._points[sites],
            features=self._features[sites],
            label=padded(label, Classes.missing) if isinstance(label, np.ndarray) else label,
            targets=targets or None,
            rows=None if rows is None else padded(rows, -1),
            origin=self._origin,
            unmerged=sample.points,
        )


def count_sites(points: Array, voxel_size: Array) -> int:
    return len(number_rows(np.floor(points / voxel_size))[0])
