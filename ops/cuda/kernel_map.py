"""Building the plans that `plan.py` describes."""

import torch
from torch import Tensor

from .. import reference
from ..box import Box, IndexedCoords
from ..geometry import Geometry
from . import plan as plans
from .driver import Module
from .library import load
from .sites import KERNEL_MAP, pack_keys, space
from .variants import TILE_ROWS, divide_up


def window_plan(fine: IndexedCoords, coarse: IndexedCoords, geometry: Geometry, box: Box) -> Tensor:
    rows, volume = coarse.coords.shape[0], geometry.volume
    kernels = load(KERNEL_MAP, fine.coords.device)
    if kernels is None:
        return plans.from_reference(
            reference.window_plan(fine, coarse, geometry, box), rows, volume
        )
    keys = pack_keys(kernels, fine.coords, fine.order, box)
    neighbours = keys.new_empty(volume, rows, dtype=torch.int32)
    kernels.launch_threads(
        "find_neighbours",
        volume * rows,
        *(keys, fine.order, len(keys), coarse.coords, rows, volume, neighbours),
        *space(box, geometry),
    )
    return _tabulate(kernels, neighbours)


def index_plan(index: Tensor, source_rows: int) -> Tensor:
    # Overwritten coordinates must not send a kernel out of bounds.
    sources = index.where((index >= 0) & (index < source_rows), -1)
    return plans.new_lists(torch.arange(len(index) + 1, device=index.device), sources)


def reverse_plan(
    plan: Tensor, source_rows: int, target_rows: int, volume: int, order: Tensor | None
) -> Tensor:
    if not plans.is_table(plan):
        sources, targets = plan[target_rows + 2 :].sort(stable=True)
        each_source = torch.arange(source_rows + 1, dtype=plan.dtype, device=plan.device)
        return plans.new_lists(torch.searchsorted(sources, each_source), targets)
    kernels = load(KERNEL_MAP, plan.device)
    if kernels is None:
        pairs = reference.reverse_plan(
            plans.to_reference(plan), source_rows, target_rows, volume, order
        )
        return plans.from_reference(pairs, source_rows, volume)
    neighbours = plan.new_full((volume, source_rows), -1)
    table = plans.fields(plan, target_rows)
    kernels.launch_threads(
        "reverse_neighbours", volume * target_rows, *table, source_rows, neighbours
    )
    return _tabulate(kernels, neighbours)


def count_pairs(plan: Tensor) -> int:
    return int(plan[:, 0].sum() if plans.is_table(plan) else plan[0])


def _tabulate(kernels: Module, neighbours: Tensor) -> Tensor:
    volume, rows = neighbours.shape
    masks = neighbours.new_empty(rows)
    kernels.launch_threads("mask_rows", rows, neighbours, rows, volume, masks)
    table, filled = plans.new_table(neighbours, masks)
    arguments = (*plans.fields(table, rows), filled.flatten().cumsum(0))
    kernels.launch_threads("list_filled_slots", volume * rows, *arguments)
    words = divide_up(volume, plans.MASK_BITS) * divide_up(rows, TILE_ROWS)
    kernels.launch_threads("mask_tiles", words, *arguments)
    return table
