"""What a survey needs to know of each file before any is predicted, found from its points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.samples import Array
from .boxes import Rectangle
from .scan import Scan
from .sensors import Histogram
from .strays import are_within, main_bounds

_STRAY_VOXELS = 512  # from the rest; birds and other noise lie nearer
_FARTHEST_VOXELS = 4096  # between two parts of one file, such as the shores of a lake
_FOOTPRINT_VOXELS, _FOOTPRINT_SHARE = 8, 0.02  # the gap that ends a footprint, if it is over both
_EDGE_POINTS = 64  # on each side
_BINS = 1024


class Outline(NamedTuple):
    """A summary of one file, of some kilobytes.

    Attributes:
        bounds: `[2, D]`, of its points without the strays.
        footprint: `[2, 2]`, the x and y that it covers. A few points off its side do not count.
        edge: `[n, 2 + fields]`, the x, y and sensor fields of the outermost points on each side.
        histograms: one for each of the scan's `sensor_fields`.
    """

    bounds: Array
    footprint: Array
    edge: Array
    histograms: Sequence[Histogram]

    @staticmethod
    def of(scan: Scan, voxel: float) -> "Outline":
        bounds = main_bounds(scan, _STRAY_VOXELS * voxel, farthest := _FARTHEST_VOXELS * voxel)
        side = float((bounds[1] - bounds[0])[:2].min())
        near = main_bounds(scan, max(_FOOTPRINT_VOXELS * voxel, _FOOTPRINT_SHARE * side), farthest)
        footprint = near[:, :2].clip(*bounds[:, :2])
        edge = np.zeros((0, 2 + len(scan.sensor_fields)))
        histograms = [Histogram.of(edge[:, 0])] * len(scan.sensor_fields)
        for rows in scan.pieces() if histograms else ():
            points = scan.positions(rows)
            table = np.column_stack([points[:, :2], *map(rows.__getitem__, scan.sensor_fields)])
            table = table[are_within(points, bounds)]
            histograms = [
                Histogram.pooled([before, Histogram.of(values)]).coarsened(2**16)
                for before, values in zip(histograms, table.T[2:], strict=True)
            ]
            edge = _outermost(np.concatenate([edge, table[are_within(table[:, :2], footprint)]]))
        return Outline(bounds, footprint, edge, [own.coarsened(_BINS) for own in histograms])

    def to_plain(self) -> list[Any]:
        """Convert to lists, which processes can exchange."""
        histograms = [[part.tolist() for part in histogram] for histogram in self.histograms]
        return [self.bounds.tolist(), self.footprint.tolist(), self.edge.tolist(), histograms]

    @staticmethod
    def from_plain(plain: Sequence[Any]) -> "Outline":
        bounds, footprint, edge = map(np.array, plain[:3])
        histograms = [Histogram(*map(np.array, parts)) for parts in plain[3]]
        return Outline(bounds, footprint, edge, histograms)

    @property
    def box(self) -> Rectangle:
        return Rectangle.holding(*self.footprint)


def _outermost(table: Array) -> Array:
    if len(table) <= 4 * _EDGE_POINTS:
        return table
    sides = (sign * table[:, axis] for axis in (0, 1) for sign in (1, -1))
    rows = [np.argpartition(side, _EDGE_POINTS)[:_EDGE_POINTS] for side in sides]
    return table.take(np.unique(rows), axis=0)
