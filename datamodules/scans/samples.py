"""A split of scans: whole, as random crops for training, or as tiles for scoring."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from ..core.samples import Array, CodedSample, Sample
from ..core.targets import LABEL, Classes, Target, Values
from ..kinds.files import Item
from ..reading.unseen import without_unseen_targets
from .boxes import EVERYWHERE, Rectangle
from .choices import Crops
from .merging import SiteMeans
from .scan import Scan, in_file_order
from .tiles import TileSettings


class ScanSource(Protocol):
    """What the samples need of their `ScanData`."""

    targets: list[str]
    has_classes: bool
    balance: bool

    @property
    def class_rarities(self) -> Array: ...

    @property
    def _target_fields(self) -> list[str]: ...

    def table_targets(self, item: Item) -> dict[str, Target]: ...

    def _scan_of(self, item: Item) -> Scan: ...

    def _coded(self, scan: Scan, rows: Array) -> CodedSample: ...

    @property
    def _crops(self) -> Crops: ...


@dataclass
class ScanSamples(Sequence[Sample]):
    """Each scan's points, or those in a region of it, whole or as random crops."""

    data: ScanSource
    items: list[Item]
    numbers: Mapping[str, int]  # of the class of each value in the label field
    regions: Sequence[Rectangle] | None = None  # one for each item
    crop: bool = False

    def __len__(self) -> int:
        return int(self._ends[-1]) if self.items else 0

    def __getitem__(self, index: Any) -> Any:
        place = int(np.searchsorted(self._ends, range(len(self))[index], "right"))
        scan = self.data._scan_of(self.items[place])
        region = self._region(place)
        side = self.data._crops.side if self.crop else None
        if side and len(scan.cells_in(region)):
            rows = scan.rows_in(
                Rectangle.around(self._centre(place, scan, region), side).within(region)
            )
        else:
            rows = in_file_order(scan.rows_in(region))
        return self._sample(self.items[place], scan, rows)

    def whole(self) -> "ScanSamples":
        """Each scan once, without crops."""
        return replace(self, crop=False)

    def tiles(self, tiling: TileSettings) -> "ScanTiles":
        """Each point once with its answer. Where it is only in a tile's margin, it has none."""
        tiles: list[_Tile] = []
        for place, scan in enumerate(map(self.data._scan_of, self.items)):
            region = self._region(place)
            for core in tiling.cores(scan, region):
                is_crowded = tiling.is_crowded(core.grown(tiling.margin).within(region), [scan])
                portions = tiling.portions(scan, core.within(region)) if is_crowded else [None]
                tiles += [_Tile(place, core, cells) for cells in portions]
        return ScanTiles(self, tiling, tiles)

    def all_targets(self) -> Iterator[dict[str, Target]]:
        """Of each point once, a bounded number at a time."""
        for place, item in enumerate(self.items):
            scan = self.data._scan_of(item)
            own = self.data.has_classes or self.data._target_fields
            for rows in scan.pieces(self._region(place)) if own else [scan.probe[:0]]:
                yield self._targets(item, scan, rows)

    @cached_property
    def chances(self) -> Array:
        """Of each crop, such that each class is equally often at the centre of one."""
        counts = np.diff(self._ends, prepend=0)
        weights = np.array([cells.sum() for cells in self._cell_rarities]) / counts
        chances: Array = weights.repeat(counts) / (weights * counts).sum()
        return chances

    @cached_property
    def _ends(self) -> Array:
        """After each scan's last sample."""
        if self.crop and self.items:
            return self.data._crops.counts.cumsum()
        return np.arange(len(self.items)) + 1

    def _sample(self, item: Item, scan: Scan, rows: Array) -> CodedSample:
        targets = self._targets(item, scan, rows)
        label = targets.pop(LABEL).values
        sample = replace(self.data._coded(scan, rows), label=label, targets=targets or None)
        return without_unseen_targets(sample)

    def _targets(self, item: Item, scan: Scan, rows: Array) -> dict[str, Target]:
        found = self.data.table_targets(item)
        for place, name in enumerate(self.data._target_fields):
            found[name] = Values(rows[f"target{place}"].copy(), per_point=True)
        label = Classes(self._labels(scan, rows), True) if self.data.has_classes else Classes(-1)
        return {LABEL: label} | {name: found[name] for name in self.data.targets}

    def _labels(self, scan: Scan, rows: Array) -> Array:
        classes = np.array([self.numbers.get(value, -1) for value in scan.facts["values"]] or [-1])
        return classes.take(rows["code"])

    def _region(self, place: int) -> Rectangle:
        return EVERYWHERE if self.regions is None else self.regions[place]

    def _centre(self, place: int, scan: Scan, region: Rectangle) -> Array:
        """A random point: first its cell is drawn, so that no other cell is read."""
        by_class = self.data.balance and self._cell_rarities[place].any()
        while True:
            rows = scan.cell_rows([_draw(self._cell_rarities[place] if by_class else scan.counts)])
            weights = self._rarities(scan, region, rows) if by_class else np.ones(len(rows))
            centre = scan.positions(rows[[_draw(weights)]])
            if region.contains(centre)[0]:
                found: Array = centre[0]
                return found

    @cached_property
    def _cell_rarities(self) -> list[Array]:
        """For each scan, the sum over each of its cells."""
        sums = []
        for place, scan in enumerate(map(self.data._scan_of, self.items)):
            region, cells = self._region(place), range(len(scan.counts))
            rarities = (self._rarities(scan, region, scan.cell_rows([cell])) for cell in cells)
            sums.append(np.array([values.sum() for values in rarities]))
        return sums

    def _rarities(self, scan: Scan, region: Rectangle, rows: Array) -> Array:
        rarities: Array = self.data.class_rarities[self._labels(scan, rows)]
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
    _merged: tuple[Rectangle, SiteMeans] | None = field(
        default=None, repr=False
    )  # of the last core

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, index: Any) -> Any:
        place, core, cells = self.tiles[index]
        item, region = self.scans.items[place], self.scans._region(place)
        scan = self.scans.data._scan_of(item)
        if core is EVERYWHERE:
            return self.scans._sample(item, scan, in_file_order(scan.rows_in(region)))
        seen = core.grown(self.tiling.margin).within(region)
        if cells is not None:
            sample = self.scans._sample(item, scan, scan.rows_in(core.within(region), cells))
            return self._sites_of(scan, core, seen).around(sample)
        sample = self.scans._sample(item, scan, scan.rows_in(seen))
        in_margin = ~core.contains(sample.points)
        if isinstance(sample.label, np.ndarray):
            sample.label[in_margin] = Classes.missing
        for target in (sample.targets or {}).values():
            target.values[in_margin] = target.missing
        return replace(sample, origin=self.tiling.origin(scan))

    def _sites_of(self, scan: Scan, core: Rectangle, seen: Rectangle) -> SiteMeans:
        if self._merged is None or self._merged[0] is not core:
            assert self.tiling.merged_size is not None
            pieces = (self.scans.data._coded(scan, rows) for rows in scan.pieces(seen))
            self._merged = (
                core,
                SiteMeans(pieces, self.tiling.origin(scan), self.tiling.merged_size),
            )
        return self._merged[1]


def _draw(weights: Array) -> int:
    """Torch's generator follows the run's seed."""
    reach = weights.cumsum()
    return int(reach.searchsorted(float(torch.rand((), dtype=torch.float64)) * reach[-1], "right"))
