"""Checking, sorting and grouping the coordinates that a caller passes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .box import MAX_COORDINATE, MAX_SITES, Box
from .checks import require_shape
from .dispatch import BACKENDS, run
from .geometry import MAX_DIM, Size, format_size, per_axis, whole_number
from .transforms import refuse_recording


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
    require_tensor("coords", coords)
    refuse_recording()
    if coords.dim() != 2 or not 2 <= coords.shape[1] <= 1 + MAX_DIM:
        raise ValueError(
            f"coords must have shape [N, 1 + D], the sample index and then 1 to {MAX_DIM} axes; "
            f"got {list(coords.shape)}"
        )
    if coords.is_floating_point() or coords.is_complex() or coords.dtype == torch.bool:
        fractional = coords.frac() != 0 if coords.is_floating_point() else coords.new_zeros(0)
        example = f" ({first_row(fractional, coords)})" if fractional.any() else ""
        raise ValueError(
            f"coords must be integers, got {coords.dtype}{example}; "
            "sparselight.voxelize puts real-valued points on a grid"
        )
    if len(coords) > MAX_SITES:
        raise ValueError(f"got {len(coords):,} sites; the limit is {MAX_SITES:,}")
    return coords.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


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
    if box.clipped(spatial_size) != box:
        wrong = (coords[:, 1:] < 0) | (coords[:, 1:] >= coords.new_tensor(spatial_size))
        raise ValueError(
            f"a site lies outside the spatial_size of {format_size(spatial_size)}: "
            f"{first_row(wrong, coords)}, with the sample index first"
        )
    return box.checked(), Grid(spatial_size, high[0] + 1 if batch_size is None else batch_size)


def sort(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    """The rows in coordinate order, and whether each differs from the one before it."""
    refuse_recording()
    require_shape("coords", coords, (len(coords), len(box.low)))
    keys, order = run("sort", lambda name, coords: BACKENDS[name].sort_sites(coords, box), coords)
    is_new = torch.ones_like(keys, dtype=torch.bool)
    torch.ne(keys[1:], keys[:-1], out=is_new[1:])
    return order, is_new


def group(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    """The first row of each distinct coordinate, in coordinate order, and each row's group."""
    order, is_new = sort(coords, box)
    return order[is_new], torch.empty_like(order).scatter_(0, order, is_new.cumsum(0) - 1)
