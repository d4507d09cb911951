"""Cutting a scan into tiles that each fit in memory with their margin.

All tiles of a scan lie on one grid. So the coarse levels of a network are the same in a tile as in
the whole, wherever the tile's edges are.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..encoders import is_too_wide_to_centre
from ..samples import Array
from .boxes import EVERYWHERE, Box
from .scan import Scan

LEAST_MARGIN = 32  # voxels, for a network that does not show all that it sees


class Tiling(NamedTuple):
    """How scans are cut.

    Attributes:
        most_points: about the most in a tile with its margin.
        margin: in the data's units.
        voxel_size: of the encoder.
    """

    most_points: int
    margin: float
    voxel_size: Array

    def cores(self, scan: Scan, region: Box = EVERYWHERE) -> list[Box]:
        """Boxes that cover the plane. `EVERYWHERE` if the scan's points in a region fit one tile.

        Tiles are filled to the limit, so that memory does not depend on the size of the scan.
        """
        is_inside, margin = region.contains(scan.marks), self.margin
        marks, counts = scan.marks[is_inside, :2], scan.counts[is_inside]
        if counts.sum() <= self.most_points:
            return [EVERYWHERE]
        side = max(math.sqrt(self.most_points / (scan.density or math.inf)) - 2 * margin, margin)
        across = int(np.argmin(np.ptp(marks, axis=0)))  # bands run the long way, as corridors do
        axes, order = [across, 1 - across], np.argsort(marks[:, 1 - across])
        (sideways, along), counts = marks[order][:, axes].T, counts[order]
        cores = []
        for left, right in _between(_band_edges(np.sort(sideways), side)):
            is_near = (sideways > left - margin) & (sideways <= right + margin)
            cuts = _cuts(along[is_near], counts[is_near], margin, self.most_points)
            for start, stop in _between(cuts):
                cores.append(Box(np.array([left, start])[axes], np.array([right, stop])[axes]))
        return cores

    def origin(self, scan: Scan) -> Array:
        """Where a `VoxelEncoder` would centre the whole scan."""
        low, high = scan.bounds
        origin: Array = (low + high) / 2
        if is_too_wide_to_centre(high - low, self.voxel_size):
            origin = np.median(scan.positions(scan.probe), axis=0)
        return origin


def _band_edges(places: Array, side: float) -> Iterator[float]:
    """A band starts at the first of the sorted places that is left, so gaps cost nothing."""
    first = 0
    while places[-1] - places[first] > side > 0:
        yield places[first] + side
        first = int(np.searchsorted(places, places[first] + side, "right"))
        if first == len(places):
            return


def _cuts(places: Array, counts: Array, margin: float, most_points: int) -> Iterator[float]:
    """Along one band, from its cells' sorted places. A tile is at least as long as its margin."""
    before, cut = np.append(0, counts.cumsum()), -math.inf
    while True:
        first = np.searchsorted(places, cut - margin, "right")
        first_too_many = np.searchsorted(before, before[first] + most_points, "right") - 1
        first_own = np.searchsorted(places, cut, "right")
        if max(first_too_many, first_own) >= len(places):
            return
        cut = max(places[first_too_many] - margin, places[first_own] + margin)
        if cut >= places[-1]:
            return
        yield cut


def _between(edges: Iterator[float]) -> Iterator[tuple[float, float]]:
    return itertools.pairwise([-math.inf, *edges, math.inf])
