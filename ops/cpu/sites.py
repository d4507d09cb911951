import operator
from functools import lru_cache

import torch
from torch import Tensor

from ..common.box import Box
from ..common.geometry import Geometry
from .library import call, call_for_result, int64_array


@lru_cache(maxsize=256)
def packing(box: Box, geometry: Geometry | None = None) -> bytes:
    """The factors and constant that give a site's key, or that of its window's origin."""
    steps, low = box.steps, box.low
    constant = -sum(map(operator.mul, low, steps))
    if geometry is not None:
        constant -= sum(map(operator.mul, geometry.padding, steps[1:]))
        steps = tuple(map(operator.mul, (1, *geometry.stride), steps))
    return int64_array((*steps, constant))


def bounds(coords: Tensor) -> Tensor:
    result = coords.new_empty(2, coords.shape[1])
    call("bounds", coords, *coords.shape, result)
    return result


def sort_sites(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    keys, order = coords.new_empty(coords.shape[0]), coords.new_empty(coords.shape[0])
    call("sort_sites", coords, *coords.shape, packing(box), keys, order)
    return keys, order


def inspect_order(keys: Tensor, order: Tensor) -> tuple[bool, bool]:
    answers = keys.new_empty(2)
    call("inspect_order", keys, order, keys.shape[0], answers)
    repeats, has_moved = answers.tolist()
    return bool(repeats), not has_moved


def reach(coords: Tensor, geometry: Geometry, transposed: bool, box: Box) -> Tensor:
    table = reach_axes(geometry, box)
    reached = call_for_result("reach", torch.int64, coords, *coords.shape, table, transposed)
    return reached.view(-1, coords.shape[1])


@lru_cache(maxsize=256)
def reach_axes(geometry: Geometry, box: Box) -> bytes:
    """An `Axis` of sites.cpp for each column."""
    windows = [(1, 1, 0, 1), *zip(*geometry, strict=True)]
    axes = zip(windows, box.low, box.extents, strict=True)
    return int64_array([value for window, *limits in axes for value in (*window, *limits)])
