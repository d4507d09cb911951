"""The LAS and LAZ files of one survey, of which neighbours lend each other their margins."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from ..formats.guards import reading
from ..formats.las_crs import CRS_KINDS, metres_of
from ..formats.las_header import open_las
from ..formats.remarks import collecting
from ..samples import Array, CodedSample
from .boxes import Box
from .inputs import ScanInputs
from .scan import Scan

_MOST_OVERLAP = 0.5  # of the smaller file's area; beyond that, two files show the same place
_MOST_RIMS = 64  # wait on the disk at a time


class _Header(NamedTuple):
    low: Array
    high: Array
    crs: Any


class Survey:
    """Finds neighbours by the bounds and the CRS in their headers.

    Files that are joined through neighbours share one grid, so their edges show no seam.
    """

    def __init__(self, data: ScanInputs, files: Sequence[Path]) -> None:
        self.data = data
        self._margin = data.tiling.margin if data.tiling else 0
        found = {path: self._header_of(path) for path in files if self._margin}
        self._headers = {path: header for path, header in found.items() if header}
        self.neighbours = self._find_neighbours()
        self._origins = self._find_origins()
        self._rims: OrderedDict[Path, Scan | None] = OrderedDict()

    def tiles(self, path: Path) -> tuple[int, Iterator[CodedSample]]:
        """How many points of a file are to be predicted, and samples that have each of them."""
        scan = self.data._scan_in(path)
        if not self.neighbours.get(path):
            return len(scan), self.data._tiles_of(scan)
        self._rim_of(path, scan)
        rims = [rim for rim in map(self._rim_of, self.neighbours[path]) if rim is not None]
        return len(scan), self.data._tiles_of(scan, rims, self._origins[path])

    def _rim_of(self, path: Path, scan: Scan | None = None) -> Scan | None:
        """What its neighbours see of a file. None for a broken one, which fails in its own turn."""
        if path not in self._rims:
            self._rims[path] = None
            with suppress(DataError):
                whole = self.data._scan_in(path, quietly=True) if scan is None else scan
                near = (self._headers[other] for other in self.neighbours[path])
                boxes = [Box(other.low[:2], other.high[:2]).grown(self._margin) for other in near]
                self._rims[path] = whole.part_in(boxes)
            if len(self._rims) > _MOST_RIMS:
                self._rims.popitem(last=False)
        self._rims.move_to_end(path)
        return self._rims[path]

    def _header_of(self, path: Path) -> _Header | None:
        with suppress(DataError), reading(path), collecting():  # reading the file will say all
            if self.data.streams(path) and (las := open_las(path)).point_count:
                high, low = las.header["max_and_min"].T
                lengths = self.data.scales.points(np.array([low, high]), {"metres": metres_of(las)})
                if np.isfinite(lengths).all() and (low < high)[:2].all():
                    return _Header(
                        lengths[0], lengths[1], [las.data_of(kind) for kind in CRS_KINDS]
                    )
        return None

    def _find_neighbours(self) -> dict[Path, list[Path]]:
        paths, headers = list(self._headers), list(self._headers.values())
        lows = np.array([header.low[:2] for header in headers]).reshape(-1, 2)
        highs = np.array([header.high[:2] for header in headers]).reshape(-1, 2)
        areas, neighbours = (highs - lows).prod(axis=1), {}
        for own, path in enumerate(paths):
            shared = np.minimum(highs, highs[own]) - np.maximum(lows, lows[own])  # below 0: a gap
            is_near = shared.min(axis=1) > -self._margin
            is_beside = shared.clip(0).prod(axis=1) < _MOST_OVERLAP * np.minimum(areas, areas[own])
            others = np.flatnonzero(is_near & is_beside)
            neighbours[path] = [paths[n] for n in others if headers[n].crs == headers[own].crs]
        return neighbours

    def _find_origins(self) -> dict[Path, Array]:
        """For each group of joined files, the centre that it would have as one file."""
        origins: dict[Path, Array] = {}
        for first in self._headers:
            if first in origins:
                continue
            group, waiting = {first}, [first]
            while waiting:
                new = set(self.neighbours[waiting.pop()]) - group
                group |= new
                waiting += new
            low = np.min([self._headers[path].low for path in group], axis=0)
            high = np.max([self._headers[path].high for path in group], axis=0)
            origins |= dict.fromkeys(group, (low + high) / 2)
        return origins
