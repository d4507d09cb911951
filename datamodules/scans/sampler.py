"""A split of scans: whole, as random crops for training, or as tiles for scoring."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
from .choices import Crops, crops_in_an_epoch
from .few_labels import FewLabels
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
        few: by their places, the items that have few labels. Their crops and tiles lie around
            those. They see the whole scan, but only the labels of their region.
    """

    store: ScanStore
    maker: SampleMaker
    items: list[Item]
    regions: Sequence[Rectangle]
    crops: Crops | None = None
    balance: bool = False
    few: Mapping[int, FewLabels] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self._ends[-1]) if self.items else 0

    def __getitem__(self, index: Any) -> Any:
        place = int(np.searchsorted(self._ends, range(len(self))[index], "right"))
        scan = self.store.scan_of(self.items[place])
        region = self.visible(place)
        side = self.crops and self.crops.side
        if side and len(scan.cells_in(region)):
            rows = self._crop(place, scan, side)
        else:
            rows = in_file_order(scan.rows_in(region))
        return self.sample(place, scan, rows)

    def visible(self, place: int) -> Rectangle:
        """The part of an item's scan whose points the network may see."""
        return EVERYWHERE if place in self.few else self.regions[place]

    def sample(self, place: int, scan: Scan, rows: Array) -> CodedSample:
        """Make a sample of some rows of one item's scan.

        An object that the edge of the region cuts is scored only on the side that has its centre.
        """
        sample, region = self.maker.sample(self.items[place], scan, rows), self.regions[place]
        if self.maker.columns.instance and sample.targets and region is not EVERYWHERE:
            centres = sample.points + sample.targets[TO_CENTRE].values
            is_beyond = ~region.contains(centres) & ~np.isnan(centres[:, 0])
            sample.targets[PLACE].values[is_beyond, 1] = IGNORED
        return _with_targets_in(region, sample) if place in self.few else sample

    def whole(self) -> "ScanSamples":
        """Each region once, without crops, and with its unlabelled points too."""
        return replace(self, crops=None, few={})

    def following_labels(self, batch_size: int | None) -> "ScanSamples":
        """Drop the regions without a label. With `batch_size`, share the crops by the labels."""
        assert self.crops is not None
        wanted = self.crops.counts.astype(float)
        of_scan = Counter[int]()  # a strip may part a scan into two regions
        for item, count in zip(self.items, self.crops.counts.tolist(), strict=True):
            of_scan[id(item)] += count
        for place, few in self.few.items():
            scan, region = self.store.scan_of(self.items[place]), self.regions[place]
            labelled = few.total * len(few.marks_in(scan, region)) / len(few.marks)
            wanted[place] = of_scan[id(self.items[place])] * labelled / len(scan)
        kept = np.flatnonzero(wanted).tolist()
        counts = self.crops.counts[kept]
        if batch_size and kept:
            counts = crops_in_an_epoch(wanted[kept], batch_size)
        return replace(
            self,
            items=[self.items[place] for place in kept],
            regions=[self.regions[place] for place in kept],
            crops=self.crops._replace(counts=counts),
            few={new: self.few[old] for new, old in enumerate(kept) if old in self.few},
        )

    def tiles(self, tiling: TileSettings) -> "ScanTiles":
        """Cut the scans into tiles that score each point once. Margins have no targets."""
        tiles: list[_Tile] = []
        for place, scan in enumerate(map(self.store.scan_of, self.items)):
            region = self.visible(place)
            cores = tiling.cores(scan, region)
            if few := self.few.get(place):
                boxes = (few.around_labels(core.within(self.regions[place])) for core in cores)
                cores = list(filter(None, boxes))
            for core in cores:
                is_crowded = tiling.is_crowded(core.grown(tiling.margin).within(region), [scan])
                portions = tiling.portions(scan, core.within(region)) if is_crowded else [None]
                tiles += [_Tile(place, core, cells) for cells in portions]
        return ScanTiles(self, tiling, tiles)

    def all_targets(self) -> Iterator[dict[str, Target]]:
        """Give the targets of each point once, a bounded number at a time."""
        for place, item in enumerate(self.items):
            scan = self.store.scan_of(item)
            region, few = self.regions[place], self.few.get(place)
            pieces = few.pieces(scan, region) if few else scan.pieces(region)
            for rows in pieces if self.maker.has_point_targets else [scan.probe[:0]]:
                yield self.maker.targets(item, scan, rows)

    def all_labels(self) -> Iterator[Array]:
        return (targets[LABEL].as_rows() for targets in self.all_targets())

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
        if place in self.few:
            centre = self._near_a_label(place, scan, side)
        if centre is None:
            centre = self._centre(place, scan, region)
        rows = scan.rows_in(Rectangle.around(centre, side).within(self.visible(place)))
        if most and len(rows) > most:
            rows = rows.take(np.flatnonzero(torch.rand(len(rows)).numpy() < most / len(rows)))
        return rows

    def _near_an_object(self, scan: Scan, region: Rectangle, side: float) -> Array | None:
        """Draw a place near a random object; None for a crop that is to lie anywhere."""
        centres = objects_of(self.maker.numbers, scan).centres
        centres = centres[region.contains(centres)]
        if self.balance or not len(centres) or torch.rand(()) > _ON_OBJECTS:
            return None
        return _shifted(centres[int(torch.randint(len(centres), ()))], side)

    def _near_a_label(self, place: int, scan: Scan, side: float) -> Array:
        region = self.regions[place]
        marks = self.few[place].marks_in(scan, region)
        weights = self._rarities(scan, region, marks) if self.balance else np.zeros(len(marks))
        mark = marks[[draw(weights if weights.any() else weights + 1)]]
        return _shifted(scan.positions(mark)[0], side)

    def _centre(self, place: int, scan: Scan, region: Rectangle) -> Array:
        """Draw a random point: first its cell is drawn, so that no other cell is read."""
        by_class = self.balance and self._cell_rarities[place].any()
        while True:
            rows = scan.cell_rows([draw(self._cell_rarities[place] if by_class else scan.counts)])
            weights = self._rarities(scan, region, rows) if by_class else np.ones(len(rows))
            centre = scan.positions(rows[[draw(weights)]])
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
        classes = max((self.maker.numbers or {}).values(), default=-1) + 1
        return class_rarities(self.all_labels(), classes)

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
        item, region = self.scans.items[place], self.scans.visible(place)
        scan = self.scans.store.scan_of(item)
        if core is EVERYWHERE:
            return self.scans.sample(place, scan, in_file_order(scan.rows_in(region)))
        seen = core.grown(self.tiling.margin).within(region)
        if cells is not None:
            sample = self.scans.sample(place, scan, scan.rows_in(core.within(region), cells))
            return self._sites_of(scan, core, seen).around(sample)
        sample = self.scans.sample(place, scan, scan.rows_in(seen))
        return replace(_with_targets_in(core, sample), origin=self.tiling.origin(scan))

    def _sites_of(self, scan: Scan, core: Rectangle, seen: Rectangle) -> SiteMeans:
        if self._merged is None or self._merged[0] is not core:
            assert self.tiling.merged_size is not None
            pieces = (coded(self.scans.maker.coding, scan, rows) for rows in scan.pieces(seen))
            self._merged = (
                core,
                SiteMeans(pieces, self.tiling.origin(scan), self.tiling.merged_size),
            )
        return self._merged[1]


def _with_targets_in(box: Rectangle, sample: CodedSample) -> CodedSample:
    """Blank the targets of the points outside a box."""
    is_outside, own = ~box.contains(sample.points), targets_of(sample).items()
    targets = {name: t.blanked(is_outside) if t.per_point else t for name, t in own}
    return replace(sample, label=targets.pop(LABEL).values, targets=targets or None)


def _shifted(centre: Array, side: float) -> Array:
    """Move a crop's centre at random, so that it stays well inside the crop."""
    return np.asarray(centre[:2] + (torch.rand(2, dtype=torch.float64).numpy() - 0.5) * side / 2)


def draw(weights: Array) -> int:
    """Draw an index by these weights, with torch's generator, which follows the run's seed."""
    reach = weights.cumsum()
    return int(reach.searchsorted(float(torch.rand((), dtype=torch.float64)) * reach[-1], "right"))
