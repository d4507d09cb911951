"""Building the plans that `plan.py` describes."""

import torch
from torch import Tensor

from .. import reference
from ..common.box import Box, IndexedCoords
from ..common.geometry import Geometry
from . import plan as plans
from .driver import Module
from .library import load
from .sites import KERNEL_MAP, pack_keys, space
from .variants import divide_up

# A block lists the pairs of one section of a line.
_SHORTEST_SECTION = 512
_MOST_SECTIONS = 32


def window_plan(fine: IndexedCoords, coarse: IndexedCoords, geometry: Geometry, box: Box) -> Tensor:
    rows, volume = coarse.coords.shape[0], geometry.volume
    kernels = load(KERNEL_MAP, fine.coords.device)
    if kernels is None:
        return plans.from_reference(
            reference.window_plan(fine, coarse, geometry, box), rows, volume
        )
    keys = pack_keys(kernels, fine.coords, fine.order, box)
    neighbours = keys.new_empty(volume, rows, dtype=torch.int32)
    masks = neighbours.new_empty(rows)
    kernels.launch_threads(
        "find_neighbours",
        rows,
        *(keys, fine.order, keys.shape[0], coarse.coords, rows, volume, neighbours, masks),
        *space(box, geometry),
    )
    return _tabulate(kernels, neighbours, masks)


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
    masks = neighbours.new_empty(source_rows)
    kernels.launch_threads("mask_rows", source_rows, neighbours, source_rows, volume, masks)
    return _tabulate(kernels, neighbours, masks)


def count_pairs(plan: Tensor) -> int:
    return int(plans.pair_counts(plan).sum() if plans.is_table(plan) else plan[0])


def _tabulate(kernels: Module, neighbours: Tensor, masks: Tensor) -> Tensor:
    """Sort `[volume, rows]` sources by mask into a table."""
    volume, rows = neighbours.shape
    lines, slots = volume + 1, plans.slots_for(rows)
    table = neighbours.new_empty(lines, plans.line_length(slots))
    fields = plans.fields(table, rows)
    targets = masks.argsort(stable=True)
    kernels.launch_threads("fill_slots", lines * slots, *fields, neighbours, targets)
    sections = min(max(slots // _SHORTEST_SECTION, 1), _MOST_SECTIONS)
    section_slots = plans.slots_for(divide_up(slots, sections))
    kernels.launch("list_pairs", lines * sections, *fields, sections, section_slots)
    return table
