"""A plan is a block of bytes that `csrc/plan.h` describes."""

from functools import lru_cache

import torch
from torch import Tensor

from ..common.box import Box, IndexedCoords
from ..common.geometry import Geometry
from .library import call_for_result, int64_array
from .sites import packing


def window_plan(fine: IndexedCoords, coarse: IndexedCoords, geometry: Geometry, box: Box) -> Tensor:
    return call_for_result(
        "window_plan",
        torch.uint8,
        *(fine.coords, fine.order, fine.coords.shape[0], packing(box)),
        *(coarse.coords, coarse.order, coarse.coords.shape[0], packing(box, geometry)),
        1 + geometry.dim,
        window_shifts(box, geometry),
        geometry.volume,
        fine is coarse and geometry.is_symmetric and geometry.volume % 2 == 1,
    )


@lru_cache(maxsize=256)
def window_shifts(box: Box, geometry: Geometry) -> bytes:
    """How far each offset's key is from that of its window's origin."""
    shifts = [0]
    for step, span, dilation in zip(box.steps[1:], geometry.spans, geometry.dilation, strict=True):
        shifts = [shift + tap * step for shift in shifts for tap in range(0, span + 1, dilation)]
    return int64_array(shifts)


def index_plan(index: Tensor, source_rows: int) -> Tensor:
    return call_for_result("index_plan", torch.uint8, index.contiguous(), len(index), source_rows)


def reverse_plan(
    plan: Tensor, source_rows: int, target_rows: int, volume: int, order: Tensor | None
) -> Tensor:
    return call_for_result("reverse_plan", torch.uint8, plan, source_rows, target_rows, order)


def count_pairs(plan: Tensor) -> int:
    *_, pairs = plan[:40].view(torch.int64).tolist()  # the last field of PlanShape
    return int(pairs)
