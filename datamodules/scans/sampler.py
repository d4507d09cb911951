"""A split of scans: whole, as random crops for training, or as tiles for scoring."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..batching.balance import class_rarities
from ..core.objects import PLACE, TO_CENTRE
from ..core.samples import Array, CodedSample, Sample, targets_of
from ..core.targets import IGNORED, LABEL, Target
from ..sources.items import Item
from .boxes import EVERYWHERE, Rectangle
from .choices import Crops
from .merging import SiteMeans
from .scan import Scan, in_file_order
from .store import SampleMaker, ScanStore, coded, labels_of, objects_of
from .tiles import TileSettings

_ON_OBJECTS = 0.8  # the share of the crops; the others show where there are none


@dataclass
class ScanSamples(Sequence[Sample]):
    """Each scan's points, or those in a region of it, whole or as random crops.

    Attributes:
        regions: the part of each item's scan that belongs to this split.
        crops: their size, and how many each item gives. None for whole scans.
        balance: centre the crops on each class equally often.
    """

    store: ScanStore
    maker: SampleMaker
    items: list[Item]
    regions: Sequence[Rectangle]
    crops: Crops | None = None
    balance: bool = False

    def __len__(self) -> int:
        return int(self._ends[-1]) if self.items else 0

    def __getitem__(self, index: Any) -> Any:
        place = int(np.searchsorted(self._ends, range(len(self))[index], "right"))
        scan = self.store.scan_of(self.items[place])
        region = self.regions[place]
        side = self.crops and self.crops.side
        if side and len(scan.cells_in(region)):
            rows = self._crop(place, scan, side)
        else:
            rows = in_file_order(scan.rows_in(region))
        return self.sample(place, scan, rows)

    def sample(self, place: int, scan: Scan, rows: Array) -> CodedSample:
        """Make a sample of some rows of one item's scan.

        An object that the edge of the region cuts is scored only on the side that has its centre.
        """
        sample, region = self.maker.sample(self.items[place], scan, rows), self.regions[place]
        if self.maker.columns.instance and sample.targets and region is not EVERYWHERE:
            centres = sample.points + sample.targets[TO_CENTRE].values
            is_beyond = ~region.contains(centres) & ~np.isnan(centres[:, 0])
            sample.targets[PLACE].values[is_beyond, 1] = IGNORED
        return sample

    def whole(self) -> "ScanSamples":
        """Each scan once, without crops."""
        return replace(self, crops=None)

    def tiles(self, tiling: TileSettings) -> "ScanTiles":
        """Cut the scans into tiles that score each point once. Margins have no targets."""
        tiles: list[_Tile] = []
        for place, scan in enumerate(map(self.store.scan_of, self.items)):
            region = self.regions[place]
            for core in tiling.cores(scan, region):
                is_crowded = tiling.is_crowded(core.grown(tiling.margin).within(region), [scan])
                portions = tiling.portions(scan, core.within(region)) if is_crowded else [None]
                tiles += [_Tile(place, core, cells) for cells in portions]
        return ScanTiles(self, tiling, tiles)

    def all_targets(self) -> Iterator[dict[str, Target]]:
        """Give the targets of each point once, a bounded number at a time."""
        for place, item in enumerate(self.items):
            scan = self.store.scan_of(item)
            has_own = self.maker.has_point_targets
            for rows in scan.pieces(self.regions[place]) if has_own else [scan.probe[:0]]:
                yield self.maker.targets(item, scan, rows)

    @cached_property
    def chances(self) -> Array:
        """Each crop's chance of being drawn, so that each class is equally often at a centre."""
        counts = np.diff(self._ends, prepend=0)
        weights = np.array([cells.sum() for cells in self._cell_rarities]) / counts
        chances: Array = weights.repeat(counts) / (weights * counts).sum()
        return chances

    @cached_property
    def _ends(self) -> Array:
        """For each item, the index that follows its last sample."""
        if self.crops is not None:
            return self.crops.counts.cumsum()
        return np.arange(len(self.items)) + 1

    def _crop(self, place: int, scan: Scan, side: float) -> Array:
        assert self.crops is not None
        region, most = self.regions[place], self.crops.most_points
        centre = self._near_an_object(scan, region, side) if self.crops.on_objects else None
        if centre is None:
            centre = self._centre(place, scan, region)
        rows = scan.rows_in(Rectangle.around(centre, side).within(region))
        if most and len(rows) > most:
            rows = rows.take(np.flatnonzero(torch.rand(len(rows)).numpy() < most / len(rows)))
        return rows

    def _near_an_object(self, scan: Scan, region: Rectangle, side: float) -> Array | None:
        """Draw a place near a random object; None for a crop that is to lie anywhere."""
        centres = objects_of(self.maker.numbers, scan).centres
        centres = centres[region.contains(centres)]
        if self.balance or not len(centres) or torch.rand(()) > _ON_OBJECTS:
            return None
        shift = (torch.rand(2, dtype=torch.float64).numpy() - 0.5) * side / 2
        return np.asarray(centres[int(torch.randint(len(centres), ())), :2] + shift)

    def _centre(self, place: int, scan: Scan, region: Rectangle) -> Array:
        """Draw a random point: first its cell is drawn, so that no other cell is read."""
        by_class = self.balance and self._cell_rarities[place].any()
        while True:
            rows = scan.cell_rows([_draw(self._cell_rarities[place] if by_class else scan.counts)])
            weights = self._rarities(scan, region, rows) if by_class else np.ones(len(rows))
            centre = scan.positions(rows[[_draw(weights)]])
            if region.contains(centre)[0]:
                found: Array = centre[0]
                return found

    @cached_property
    def _cell_rarities(self) -> list[Array]:
        """For each scan, the sum of the rarities of the points in each of its cells."""
        sums = []
        for place, scan in enumerate(map(self.store.scan_of, self.items)):
            region, cells = self.regions[place], range(len(scan.counts))
            rarities = (self._rarities(scan, region, scan.cell_rows([cell])) for cell in cells)
            sums.append(np.array([values.sum() for values in rarities]))
        return sums

    @cached_property
    def _class_rarities(self) -> Array:
        labels = (targets[LABEL].as_rows() for targets in self.all_targets())
        return class_rarities(labels, max((self.maker.numbers or {}).values(), default=-1) + 1)

    def _rarities(self, scan: Scan, region: Rectangle, rows: Array) -> Array:
        rarities: Array = self._class_rarities[labels_of(self.maker.numbers, scan, rows)]
        return np.where(region.contains(scan.positions(rows)), rarities, 0)


class _Tile(NamedTuple):
    place: int  # of its scan
    core: Rectangle
    cells: Array | None  # those that it scores, if the core is too crowded for one sample


@dataclass
class ScanTiles(Sequence[Sample]):
    scans: ScanSamples
    tiling: TileSettings
    tiles: list[_Tile]
    # The sites of the last core.
    _merged: tuple[Rectangle, SiteMeans] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.tiles)

    @property
    def has_cut_scans(self) -> bool:
        return any(tile.core is not EVERYWHERE for tile in self.tiles)

    def __getitem__(self, index: Any) -> Any:
        place, core, cells = self.tiles[index]
        item, region = self.scans.items[place], self.scans.regions[place]
        scan = self.scans.store.scan_of(item)
        if core is EVERYWHERE:
            return self.scans.sample(place, scan, in_file_order(scan.rows_in(region)))
        seen = core.grown(self.tiling.margin).within(region)
        if cells is not None:
            sample = self.scans.sample(place, scan, scan.rows_in(core.within(region), cells))
            return self._sites_of(scan, core, seen).around(sample)
        sample = self.scans.sample(place, scan, scan.rows_in(seen))
        in_margin = ~core.contains(sample.points)
        own = targets_of(sample).items()
        targets = {name: t.blanked(in_margin) if t.per_point else t for name, t in own}
        label, origin = targets.pop(LABEL).values, self.tiling.origin(scan)
        return replace(sample, label=label, targets=targets or None, origin=origin)

    def _sites_of(self, scan: Scan, core: Rectangle, seen: Rectangle) -> SiteMeans:
        if self._merged is None or self._merged[0] is not core:
            assert self.tiling.merged_size is not None
            pieces = (coded(self.scans.maker.coding, scan, rows) for rows in scan.pieces(seen))
            self._merged = (
                core,
                SiteMeans(pieces, self.tiling.origin(scan), self.tiling.merged_size),
            )
        return self._merged[1]


def _draw(weights: Array) -> int:
    """Draw an index by these weights, with torch's generator, which follows the run's seed."""
    reach = weights.cumsum()
    return int(reach.searchsorted(float(torch.rand((), dtype=torch.float64)) * reach[-1], "right"))
