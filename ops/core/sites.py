"""A batch's active sites, and everything that is cached about them."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.box import MAX_SITES, Box, IndexedCoords, reach_of
from ..common.geometry import Geometry, Size
from ..common.torch_internals import outside_inference
from ..common.tracers import refuse_recording
from ..runtime.dispatch import BACKENDS, eager, run
from .coordinates import Grid, as_coords, group, measure, row_order
from .kernel_map import KernelMap
from .weak_keys import WeakKeys


class Sites:
    """An immutable set of sites. Tensors on the same sites share one, and with it its caches.

    It holds the sets derived from it but never its parent, so dropping a batch frees it at once.
    """

    def __init__(self, indexed: IndexedCoords, grid: Grid, origin: Tensor | None = None) -> None:
        self.indexed = indexed
        self._start(indexed.coords, grid, origin)

    def _start(self, coords: Tensor, grid: Grid, origin: Tensor | None) -> None:
        """Begin with empty caches."""
        self.coords = coords
        self.grid = grid
        self.count, columns = coords.shape
        self.dim = columns - 1
        self.is_planned = False  # by `sparselight.plan`, so that the compiler may read the caches
        self.planned_for: dict[int, bool] = {}  # by the id of each container that starts here
        self._origin = origin  # the coords of the set that these were downsampled from
        self._coarser: dict[Geometry, Sites] = {}
        self._finer: dict[tuple[Geometry, Size], Sites] = {}
        self._own_maps: dict[Geometry, KernelMap] = {}
        self._maps_from_origin: dict[Geometry, KernelMap] = {}
        self._other_maps: WeakKeys[Sites, dict[Geometry, KernelMap]] | None = None
        self._sample_map: KernelMap | None = None
        self._kept: dict[Hashable, Any] = {}  # for layers, by `cached`

    @staticmethod
    def of(coords: Tensor, spatial_size: Any = None, batch_size: int | None = None) -> "Sites":
        """Check a caller's coordinates and keep their row order."""
        with outside_inference():
            coords = as_coords(coords)
            box, grid = measure(coords, spatial_size, batch_size)
            return Sites(IndexedCoords(coords, row_order(coords, box), box), grid)

    @staticmethod
    def of_cells(
        coords: Tensor, spatial_size: Any, batch_size: int | None, keep_order: bool
    ) -> tuple["Sites", Tensor]:
        """Check a caller's coordinates, which may repeat, and give what `merging` does."""
        coords = as_coords(coords)
        return Sites.merging(coords, *measure(coords, spatial_size, batch_size), keep_order)

    @staticmethod
    def merging(
        coords: Tensor, box: Box, grid: Grid, keep_order: bool = False
    ) -> tuple["Sites", Tensor]:
        """The distinct sites among `coords`, and the site of each row.

        They are sorted, or with `keep_order` in the order of their first rows.
        """
        with outside_inference():
            firsts, inverse = group(coords, box)
            order = None
            if keep_order:
                # Counting the first rows before each one ranks them without a second sort.
                is_first = torch.zeros_like(inverse, dtype=torch.bool).index_fill_(0, firsts, True)
                order = (is_first.cumsum(0) - 1)[firsts]
                firsts, inverse = is_first.nonzero()[:, 0], order[inverse]
            return Sites(IndexedCoords(coords.index_select(0, firsts), order, box), grid), inverse

    @property
    def sample_map(self) -> KernelMap:
        """From each sample to its sites."""
        if self._sample_map is None:
            self._sample_map = KernelMap.of_index(self.coords[:, 0], self.grid.batch_size)
        return self._sample_map

    def map_to(self, coarse: "Sites", geometry: Geometry) -> KernelMap:
        """The kernel map from these sites to the windows at `coarse`, cached while both live."""
        if coarse is self:
            maps = self._own_maps
        elif coarse._origin is self.coords:
            maps = coarse._maps_from_origin
        else:
            maps = self._maps_to_other(coarse)
        return maps[geometry] if geometry in maps else self._new_map(maps, coarse, geometry)

    def coarser(self, geometry: Geometry) -> "Sites":
        """The sites whose windows hold at least one of these."""
        cached = self._coarser  # another thread may forget them meanwhile
        if geometry in cached:
            return cached[geometry]
        return cached.setdefault(geometry, self._reached(geometry, None))

    def finer(self, geometry: Geometry, output_padding: Size) -> "Sites":
        """Every site in the windows of these."""
        key, cached = (geometry, output_padding), self._finer
        if key in cached:
            return cached[key]
        return cached.setdefault(key, self._reached(geometry, output_padding))

    def cached(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave when this key was first asked for."""
        return self._kept[key] if key in self._kept else self._keep(key, make)

    def forget_derived(self) -> None:
        """Drop the cached coarser and finer sets. Those that a tensor still holds live on."""
        self._coarser, self._finer = {}, {}

    def to(self, device: torch.device, non_blocking: bool = False) -> "Sites":
        if self.coords.device == device:
            return self
        return self._copied(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Sites":
        return self if self.coords.is_pinned() else self._copied(Tensor.pin_memory)

    def __reduce__(self) -> tuple[type, tuple[IndexedCoords, Grid]]:
        return Sites, (self.indexed, self.grid)

    def _copied(self, copy: Callable[[Tensor], Tensor]) -> "Sites":
        coords, order, box = self.indexed
        with outside_inference():
            order = None if order is None else copy(order)
            return Sites(IndexedCoords(copy(coords), order, box), self.grid)

    @eager
    def _keep(self, key: Hashable, make: Callable[[], Any]) -> Any:
        # What is made during inference may be saved for a gradient later.
        with outside_inference(), torch.no_grad():
            return self._kept.setdefault(key, make())

    @eager
    def _maps_to_other(self, coarse: "Sites") -> dict[Geometry, KernelMap]:
        if self._other_maps is None:
            self._other_maps = WeakKeys()
        return self._other_maps.setdefault(coarse, {})

    @eager
    def _new_map(
        self, maps: dict[Geometry, KernelMap], coarse: "Sites", geometry: Geometry
    ) -> KernelMap:
        return maps.setdefault(geometry, self._window_map(coarse, geometry))

    def _window_map(self, coarse: "Sites", geometry: Geometry) -> KernelMap:
        return KernelMap.of_windows(self.indexed, coarse.indexed, geometry)

    @eager
    def _reached(self, geometry: Geometry, output_padding: Size | None) -> "Sites":
        """The sites that a convolution writes; with `output_padding`, a transposed one."""
        transposed = output_padding is not None
        size, box, fan_out = reach_of(
            self.grid.spatial_size, self.indexed.box, geometry, output_padding
        )
        refuse_recording()
        if self.count * fan_out > MAX_SITES:
            raise ValueError(
                f"a window with {geometry} reaches up to {self.count * fan_out:,} cells from "
                f"{self.count:,} sites; the limit is {MAX_SITES:,}"
            )
        with outside_inference():
            if fan_out == 0 or self.count == 0:
                coords, box = self.coords[:0], Box(box.low, box.low)
            else:
                coords = run(
                    "reach",
                    lambda name, coords: BACKENDS[name].reach(coords, geometry, transposed, box),
                    self.indexed.checked().coords,
                )
        grid = Grid(size, self.grid.batch_size)
        return Sites(IndexedCoords(coords, None, box), grid, None if transposed else self.coords)


class Parent(NamedTuple):
    """The sites that a tensor was downsampled from, and how. A tensor holds the chain."""

    sites: Sites
    geometry: Geometry
    parent: "Parent | None"

    def to(self, device: torch.device, non_blocking: bool = False) -> "Parent":
        parent = self.parent and self.parent.to(device, non_blocking)
        return Parent(self.sites.to(device, non_blocking), self.geometry, parent)

    def pin_memory(self) -> "Parent":
        parent = self.parent and self.parent.pin_memory()
        return Parent(self.sites.pin_memory(), self.geometry, parent)


def check_same_batch(first: Sites, second: Sites) -> None:
    """Raise unless two sets of sites agree in their number of axes, batch size and device."""
    for name, one, other in (
        ("number of axes", first.dim, second.dim),
        ("batch_size", first.grid.batch_size, second.grid.batch_size),
        ("device", first.coords.device, second.coords.device),
    ):
        if one != other:
            raise ValueError(f"the tensors must have the same {name}, got {one} and {other}")
