"""Sites whose coordinates are not known until the graph runs."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...common.box import MAX_COORDINATE, IndexedCoords, size_after
from ...common.geometry import Geometry, Size, per_axis, taps
from ..coordinates import Grid, check_form
from ..kernel_map import KernelMap
from ..sites import Sites
from .checks import checked, refuse_backends
from .keys import (
    TracedBox,
    group,
    inverse_of,
    row_numbers,
    search,
    select,
    sort,
    take,
    with_last_row,
)
from .maps import IndexMap, WindowMap, strides_to_taps

_ON_GRID = "every site must lie on the grid"


class TracedSites(Sites):
    """It shares the caches of `Sites`, so a graph builds each map once for all its layers.

    Args:
        coords: distinct and checked.
        grid: its batch size may be symbolic.
        order: the rows in coordinate order; None if they are in it already.
    """

    def __init__(self, coords: Tensor, grid: Grid, order: Tensor | None = None) -> None:
        self._start(coords, grid, None)
        self._order = order

    @staticmethod
    def of(
        coords: Tensor, spatial_size: Any = None, batch_size: int | None = None
    ) -> "TracedSites":
        coords, grid = _on_grid(coords, spatial_size, batch_size)
        order, is_new = sort(TracedBox.around(coords).keys(coords))
        coords = checked(coords, ~is_new, "the rows of coords must be distinct")
        return TracedSites(coords, grid, order)

    @staticmethod
    def of_cells(
        coords: Tensor, spatial_size: Any, batch_size: int | None, keep_order: bool
    ) -> tuple["TracedSites", Tensor]:
        coords, grid = _on_grid(coords, spatial_size, batch_size)
        distinct, inverse = group(coords)
        if not keep_order:
            return TracedSites(distinct, grid), inverse
        return _reordered(distinct, grid, inverse, _first_rows(distinct, inverse))

    def union(self, others: Sequence[Sites]) -> tuple["TracedSites", Tensor]:
        """The sites that `align` gives, and the place there of each row of these and the others."""
        distinct, inverse = group(torch.cat([sites.coords for sites in (self, *others)]))
        firsts = _first_rows(distinct, inverse)
        adds_sites = (firsts >= self.count).float().sum() > 0
        ranks = row_numbers(distinct).where(adds_sites, firsts)
        return _reordered(distinct, self.grid, inverse, ranks)

    def some(self, rows: Tensor) -> "TracedSites":
        """The sites in these rows."""
        coords = take(self.coords, rows)
        return TracedSites(coords, self.grid, sort(TracedBox.around(coords).keys(coords))[0])

    def to_dense(self, features: Tensor, spatial_size: Any) -> Tensor:
        """As `SparseTensor.to_dense`."""
        size = self.grid.spatial_size if spatial_size is None else spatial_size
        if size is None:
            highest = with_last_row(self.coords[:, 1:], 0).amax(0)
            size = (highest + 1).tolist()
            limits = highest + 1
        else:
            size = per_axis("spatial_size", size, self.dim)
            limits = self.coords.new_tensor(size)
        coords = checked(self.coords, _is_outside(self.coords, limits), _ON_GRID)
        dense = features.new_zeros(self.grid.batch_size, *size, features.shape[1])
        return dense.index_put(coords.unbind(1), features).movedim(-1, 1)

    @property
    def indexed(self) -> IndexedCoords:  # type: ignore[override]
        refuse_backends()

    @cached_property
    def sample_map(self) -> KernelMap:
        return IndexMap(self.coords[:, 0], self.grid.batch_size)

    @cached_property
    def _sorted_coords(self) -> Tensor:
        return self.coords if self._order is None else take(self.coords, self._order)

    def _window_map(self, coarse: Sites, geometry: Geometry) -> KernelMap:
        origins = _origins(coarse.coords, geometry)
        box = TracedBox.around(torch.cat([self.coords, origins]), room=(0, *geometry.spans))
        keys = box.keys(self._sorted_coords)
        # Neighbours along the last axis have consecutive keys, so only the first is searched for.
        run = geometry.kernel_size[-1] if geometry.dilation[-1] == 1 else 1
        moves = box.distances(_with_sample(origins, taps(geometry)[::run]))
        wanted = (moves[:, None] + box.keys(origins)).flatten()
        places, keys = search(keys, wanted), with_last_row(keys, -1)
        found = []
        for step in range(run):
            is_site = keys.index_select(0, places) == wanted + step
            found.append(places.where(is_site, self.count))
            places = places + is_site
        table = torch.stack(found).view(run, len(moves), coarse.count).permute(2, 1, 0).flatten(1)
        if self._order is not None:
            none = self._order.new_full((1,), self.count)
            table = take(torch.cat([self._order, none])[:, None], table)[..., 0]
        return WindowMap(table, self.count, geometry)

    def _reached(self, geometry: Geometry, output_padding: Size | None) -> Sites:
        size = size_after(self.grid.spatial_size, geometry, output_padding)
        if output_padding is None:
            cells = _windows_over(self.coords, geometry)
        else:
            origins = _origins(self.coords, geometry)
            cells = (origins[:, None] + _with_sample(origins, taps(geometry))).flatten(0, 1)
        if size is not None:
            cells = select(cells, ~_is_outside(cells, cells.new_tensor(size)))
        return TracedSites(group(cells)[0], Grid(size, self.grid.batch_size))


def _on_grid(coords: Tensor, spatial_size: Any, batch_size: Any) -> tuple[Tensor, Grid]:
    """As `measure`: the coordinates, which the graph checks, and their grid."""
    check_form(coords)
    coords = coords.long()
    samples = coords[:, 0]
    if batch_size is None:
        batch_size = (with_last_row(samples, -1).amax(0) + 1).item()
    is_outside = (samples < 0) | (samples >= batch_size)
    coords = checked(coords, is_outside, "a sample index must be from 0, and below any batch_size")
    if spatial_size is None:
        is_far = (coords < -MAX_COORDINATE) | (coords > MAX_COORDINATE)
        return checked(coords, is_far, "the limit on a coordinate is 2**44"), Grid(None, batch_size)
    size = per_axis("spatial_size", spatial_size, coords.shape[1] - 1, 1, MAX_COORDINATE)
    is_outside = _is_outside(coords, coords.new_tensor(size))
    return checked(coords, is_outside, _ON_GRID), Grid(size, batch_size)


def _is_outside(coords: Tensor, size: Tensor) -> Tensor:
    positions = coords[:, 1:]
    return ((positions < 0) | (positions >= size)).any(1)


def _with_sample(like: Tensor, moves: Sequence[Size]) -> Tensor:
    """Moves in space as rows of coordinates."""
    return like.new_tensor([(0, *move) for move in moves])


def _origins(coarse: Tensor, geometry: Geometry) -> Tensor:
    """The first fine cell of each site's window."""
    stride = coarse.new_tensor((1, *geometry.stride))
    return coarse * stride - _with_sample(coarse, [geometry.padding])


def _windows_over(fine: Tensor, geometry: Geometry) -> Tensor:
    """Each coarse cell whose window holds a site, once for every such site."""
    steps_back = [sorted(set(strides)) for strides in strides_to_taps(geometry)]
    padded = (fine + _with_sample(fine, [geometry.padding]))[:, None]
    stride = fine.new_tensor((1, *geometry.stride))
    cells = padded // stride - _with_sample(fine, list(itertools.product(*steps_back)))
    within = padded - cells * stride
    is_past = within > _with_sample(fine, [geometry.spans])
    is_between_taps = within % fine.new_tensor((1, *geometry.dilation)) != 0
    return select(cells.flatten(0, 1), ~(is_past | is_between_taps).any(2).flatten())


def _first_rows(distinct: Tensor, inverse: Tensor) -> Tensor:
    beyond = inverse.new_full((distinct.shape[0],), inverse.shape[0])
    return beyond.scatter_reduce(0, inverse, row_numbers(inverse), "amin")


def _reordered(
    distinct: Tensor, grid: Grid, inverse: Tensor, ranks: Tensor
) -> tuple[TracedSites, Tensor]:
    """Sorted sites in the order of their `ranks` instead, and `inverse` to match."""
    _, rows = ranks.sort()
    places = inverse_of(rows)
    return TracedSites(take(distinct, rows), grid, places), places.index_select(0, inverse)
