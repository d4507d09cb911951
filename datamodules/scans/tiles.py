"""Cutting a scan into tiles that each fit in memory with their margin.

All tiles of a scan lie on one grid. So the coarse levels of a network are the same in a tile as in
the whole, wherever the tile's edges are.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.samples import Array
from ..encoders.grid import VoxelEncoder, is_too_wide_to_centre
from ..encoders.scans import ScanEncoder
from ..transforms.points import always_applies
from .boxes import EVERYWHERE, Rectangle
from .merging import count_sites
from .scan import Scan

LEAST_MARGIN = 32  # voxels, for a network that does not show all that it sees

_POINTS_PER_SITE = 3  # in an ordinary scan, where a site costs about as much as its points
_CROWDED = 1.5  # times the points that a tile should have
_VOTE_FINENESS = 3


class TileSettings(NamedTuple):
    """How scans are cut.

    Attributes:
        most_points: about the most in a tile with its margin.
        margin: in the data's units.
        voxel_size: of the encoder.
        merged_size: of the voxels whose points a dense tile merges. None if that would change the
            network's input.
    """

    most_points: int
    margin: float
    voxel_size: Array
    merged_size: Array | None = None

    def cores(self, scan: Scan, region: Rectangle = EVERYWHERE) -> list[Rectangle]:
        """Boxes that cover the plane. `EVERYWHERE` if the scan's points in a region fit one tile.

        Tiles are filled to the limit, so that memory does not depend on the size of the scan.
        Where so many points would hardly cover the margins, a tile is filled by its sites instead.
        """
        is_inside, margin = region.contains(scan.marks), self.margin
        marks, counts = scan.marks[is_inside, :2], scan.counts[is_inside]
        if counts.sum() <= self.most_points:
            return [EVERYWHERE]
        area = self.most_points / (scan.density or math.inf)
        if self.merged_size is not None and area < (4 * margin) ** 2:
            points, rows = counts.sum(), (scan.cell_rows([n]) for n in np.flatnonzero(is_inside))
            sites = [count_sites(scan.positions(own), self.merged_size) for own in rows]
            counts = np.minimum(counts, _POINTS_PER_SITE * np.array(sites))
            if counts.sum() <= self.most_points:
                return [Rectangle(*EVERYWHERE)]
            area *= points / counts.sum()
        side = max(math.sqrt(area) - 2 * margin, margin)
        across = int(np.argmin(np.ptp(marks, axis=0)))  # bands run the long way, as corridors do
        axes, order = [across, 1 - across], np.argsort(marks[:, 1 - across])
        (sideways, along), counts = marks[order][:, axes].T, counts[order]
        cores = []
        for left, right in _between(_band_edges(np.sort(sideways), side)):
            is_near = (sideways > left - margin) & (sideways <= right + margin)
            cuts = _cuts(along[is_near], counts[is_near], margin, self.most_points)
            for start, stop in _between(cuts):
                cores.append(
                    Rectangle(np.array([left, start])[axes], np.array([right, stop])[axes])
                )
        return cores

    def is_crowded(self, seen: Rectangle, scans: Sequence[Scan]) -> bool:
        """Whether a tile has too many points to hold, so that those of each site are merged."""
        count = sum(scan.counts[seen.contains(scan.marks)].sum() for scan in scans)
        return self.merged_size is not None and count > _CROWDED * self.most_points

    def portions(self, scan: Scan, core: Rectangle) -> list[Array]:
        """Divide the cells of a crowded tile's core into lists that each fit in memory."""
        cells = scan.cells_in(core)
        numbers = (scan.counts[cells].cumsum() - 1) // self.most_points
        return np.split(cells, np.flatnonzero(np.diff(numbers)) + 1)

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


def tiling_for(
    encoder: Any, transforms: Sequence[Any], points: int, margin: int | None, is_voted: bool
) -> TileSettings | None:
    """Settle the tiles for an encoder; None if it has no voxels. `margin` is in voxels."""
    if not isinstance(encoder, VoxelEncoder):
        return None
    size = np.asarray(encoder.voxel_size)
    length = (margin or LEAST_MARGIN) * float(size.ravel()[:2].max())
    # Merging a voxel's points changes nothing for an encoder that averages them. A vote turns the
    # grid, which finer voxels allow for.
    if type(encoder) not in (VoxelEncoder, ScanEncoder) or any(map(always_applies, transforms)):
        return TileSettings(points, length, size)
    return TileSettings(points, length, size, size / (_VOTE_FINENESS if is_voted else 1))
