"""The points that a file's neighbours add to the margins of its tiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..core.samples import Array
from .boxes import Rectangle
from .outlines import Outline
from .scan import Scan
from .strays import are_within


class Halo(NamedTuple):
    """A file's surroundings.

    Attributes:
        origin: of the grid that all share.
        scans: the file's own, and then those of its neighbours.
        outlines: one for each scan.
        window: the file's footprint with its margin.
        tolerance: within which two positions are the same.
    """

    origin: Array
    scans: Sequence[Scan]
    outlines: Sequence[Outline]
    window: Rectangle
    tolerance: float

    def pieces(self, box: Rectangle) -> Iterator[tuple[Scan, Array]]:
        """Give the neighbours' rows in a box, without strays, and each point only once."""
        box = box.within(self.window)
        footprints = np.array([outline.footprint for outline in self.outlines])
        for number, scan in enumerate(self.scans[1:], start=1):
            outline = self.outlines[number]
            own = outline.box.grown(self.tolerance)
            overlapping = np.flatnonzero(own.meets(footprints[:number, 0], footprints[:number, 1]))
            for rows in scan.pieces(box):
                points = scan.positions(rows)
                is_new = are_within(points, outline.bounds)
                for earlier in overlapping.tolist():
                    shared = self.outlines[earlier].box.grown(self.tolerance).contains(points)
                    is_new[shared] &= ~self._are_in(self.scans[earlier], points[shared])
                yield scan, rows.take(np.flatnonzero(is_new))

    def _are_in(self, scan: Scan, points: Array) -> Array:
        """Tell for each position whether a scan has it too, as tiles with a buffer do."""
        found = np.zeros(len(points), bool)
        if len(points):
            box = Rectangle.holding(points.min(axis=0), points.max(axis=0)).grown(self.tolerance)
            keys = self._hashes(points)
            for rows in scan.pieces(box):
                found |= np.isin(keys, self._hashes(scan.positions(rows)))
        return found

    def _hashes(self, points: Array) -> Array:
        # The odd offset keeps round coordinates away from the places where rounding could differ.
        steps = np.floor((points - self.origin) / self.tolerance + 0.31831).clip(-(2**62), 2**62)
        factors = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 1], np.uint64)
        hashes: Array = (steps.astype(np.int64).astype(np.uint64) * factors).sum(axis=1)
        return hashes
