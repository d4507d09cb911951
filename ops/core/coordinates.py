"""Checking, sorting and grouping the coordinates that a caller passes."""

import math
import operator
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.box import MAX_COORDINATE, MAX_SITES, Box
from ..common.checks import require_shape
from ..common.geometry import MAX_DIM, Size, format_size, per_axis, whole_number
from ..common.tracers import is_exporting, refuse_recording
from ..runtime.dispatch import BACKENDS, backend_name, run

_SMALL_GRID_CELLS = 2**22


class Grid(NamedTuple):
    """The space that a batch lives in. Without a `spatial_size` it is unbounded."""

    spatial_size: Size | None
    batch_size: int


def require_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, got {type(value).__name__}")


def first_row(wrong: Tensor, values: Tensor) -> str:
    """Describe the first row of `values` in which `wrong` is true somewhere."""
    row = int(wrong.reshape(len(wrong), -1).any(1).nonzero()[0])
    return f"row {row} is {values[row].tolist()}"


def as_coords(coords: Tensor) -> Tensor:
    """A contiguous int64 copy, so that the caller cannot change the sites under their caches."""
    refuse_recording()
    check_form(coords)
    if coords.shape[0] > MAX_SITES:
        raise ValueError(f"got {len(coords):,} sites; the limit is {MAX_SITES:,}")
    return coords.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


def check_form(coords: Tensor) -> None:
    """Raise unless `coords` is a matrix of integers with a column for each of 1 to 10 axes."""
    require_tensor("coords", coords)
    if coords.dim() != 2 or not 2 <= coords.shape[1] <= 1 + MAX_DIM:
        raise ValueError(
            f"coords must have shape [N, 1 + D], the sample index and then 1 to {MAX_DIM} axes; "
            f"got {list(coords.shape)}"
        )
    if coords.is_floating_point() or coords.is_complex() or coords.dtype == torch.bool:
        example = ""
        if coords.is_floating_point() and not is_exporting() and coords.frac().any():
            example = f" ({first_row(coords.frac() != 0, coords)})"
        raise ValueError(
            f"coords must be integers, got {coords.dtype}{example}; "
            "sparselight.voxelize puts real-valued points on a grid"
        )


def measure(coords: Tensor, spatial_size: Any, batch_size: int | None) -> tuple[Box, Grid]:
    """Find the bounding box, and check that it lies on the grid."""
    columns = coords.shape[1]
    if spatial_size is not None:
        spatial_size = per_axis("spatial_size", spatial_size, columns - 1, 1, MAX_COORDINATE)
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, 0, MAX_SITES)
    if coords.shape[0] == 0:
        return Box((0,) * columns, (0,) * columns), Grid(spatial_size, batch_size or 0)

    low, high = run("bounds", lambda name, coords: BACKENDS[name].bounds(coords), coords).tolist()
    samples = MAX_SITES if batch_size is None else batch_size
    if low[0] < 0 or high[0] >= samples:
        wrong = (coords[:, 0] < 0) | (coords[:, 0] >= samples)
        raise ValueError(
            f"the sample index in column 0 must be at least 0 and below the batch_size of "
            f"{samples:,}, but {first_row(wrong, coords)}"
        )
    if min(low) < -MAX_COORDINATE or max(high) > MAX_COORDINATE:
        wrong = (coords < -MAX_COORDINATE) | (coords > MAX_COORDINATE)
        raise ValueError(f"the limit on a coordinate is 2**44, but {first_row(wrong, coords)}")
    box = Box(tuple(low), tuple(high))
    if spatial_size and (min(low) < 0 or any(map(operator.ge, high[1:], spatial_size))):
        wrong = (coords[:, 1:] < 0) | (coords[:, 1:] >= coords.new_tensor(spatial_size))
        raise ValueError(
            f"a site lies outside the spatial_size of {format_size(spatial_size)}: "
            f"{first_row(wrong, coords)}, with the sample index first"
        )
    grid = Grid(spatial_size, high[0] + 1 if batch_size is None else batch_size)
    if spatial_size is not None and is_small_grid(grid):
        return _whole_box(grid.batch_size, spatial_size), grid
    return box.checked(), grid


def is_small_grid(grid: Grid) -> bool:
    """Whether the whole grid serves as its sites' box."""
    size = grid.spatial_size
    return size is not None and grid.batch_size * math.prod(size) <= _SMALL_GRID_CELLS


@lru_cache(maxsize=64)
def _whole_box(batch_size: int, spatial_size: Size) -> Box:
    """It is the same for every batch, so what is worked out from it can be cached."""
    sides = (batch_size, *spatial_size)
    return Box((0,) * len(sides), tuple(side - 1 for side in sides))


def row_order(coords: Tensor, box: Box) -> Tensor | None:
    """The rows in coordinate order, or None if they are in it. Raises if two are equal."""
    keys, order = _sorted_keys(coords, box)
    repeats, is_sorted = BACKENDS[backend_name(coords.device)].inspect_order(keys, order)
    if repeats:
        place = int((keys[1:] == keys[:-1]).nonzero()[0])
        first, second = order[place : place + 2].tolist()
        raise ValueError(
            f"duplicate coordinates: rows {first} and {second} are both "
            f"{coords[first].tolist()}; sparselight.voxelize merges the points on one site"
        )
    return None if is_sorted else order


def sort(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    """The rows in coordinate order, and whether each differs from the one before it."""
    keys, order = _sorted_keys(coords, box)
    is_new = torch.ones_like(keys, dtype=torch.bool)
    torch.ne(keys[1:], keys[:-1], out=is_new[1:])
    return order, is_new


def group(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    """The first row of each distinct coordinate, in coordinate order, and each row's group."""
    order, is_new = sort(coords, box)
    return order[is_new], torch.empty_like(order).scatter_(0, order, is_new.cumsum(0) - 1)


def _sorted_keys(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    refuse_recording()
    require_shape("coords", coords, (coords.shape[0], len(box.low)))
    return run("sort", lambda name, coords: BACKENDS[name].sort_sites(coords, box), coords)
