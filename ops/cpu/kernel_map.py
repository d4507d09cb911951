"""A plan is a block of bytes that `csrc/plan.h` describes."""

import operator

import torch
from torch import Tensor

from ..box import Box, IndexedCoords
from ..geometry import Geometry, taps
from .library import call_for_result, int64_array
from .sites import packing


def window_plan(fine: IndexedCoords, coarse: IndexedCoords, geometry: Geometry, box: Box) -> Tensor:
    steps = box.steps[1:]
    shifts = int64_array(sum(map(operator.mul, tap, steps)) for tap in taps(geometry))
    return call_for_result(
        "window_plan",
        torch.uint8,
        *(fine.coords, fine.order, fine.coords.shape[0], packing(box)),
        *(coarse.coords, coarse.order, coarse.coords.shape[0], packing(box, geometry)),
        1 + geometry.dim,
        shifts,
        geometry.volume,
    )


def index_plan(index: Tensor, source_rows: int) -> Tensor:
    return call_for_result("index_plan", torch.uint8, index.contiguous(), len(index), source_rows)


def reverse_plan(
    plan: Tensor, source_rows: int, target_rows: int, volume: int, order: Tensor | None
) -> Tensor:
    return call_for_result("reverse_plan", torch.uint8, plan, source_rows, target_rows, order)


def count_pairs(plan: Tensor) -> int:
    *_, pairs = plan[:40].view(torch.int64).tolist()  # the last field of PlanShape
    return int(pairs)
