"""From points to sites."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import cpu
from .common.box import MAX_COORDINATE
from .common.geometry import MAX_DIM, PerAxis
from .common.precision import WIDE_TYPES
from .common.torch_internals import outside_inference
from .common.tracers import is_exporting, is_watched_by_torch, needs_gradient, refuse_recording
from .core.coordinates import first_row, require_tensor
from .core.kernel_map import KernelMap
from .core.sites import Sites
from .core.tensor import SparseTensor, check_features, on_sites
from .core.traced.checks import checked
from .core.traced.maps import IndexMap
from .core.traced.sites import TracedSites
from .pooling import max_along, mean_along, sum_along
from .runtime.dispatch import backend_name, eager, is_observed

REDUCTIONS = ("mean", "sum", "max", "min", "first", "last")

VoxelSize = float | tuple[float, ...] | list[float] | Tensor


@eager
def voxelize(
    points: Tensor,
    features: Tensor,
    voxel_size: VoxelSize,
    batch: Tensor | None = None,
    reduce: str = "mean",
    *,
    spatial_size: PerAxis | None = None,
    batch_size: int | None = None,
    keep_order: bool = False,
) -> tuple[SparseTensor, Tensor]:
    """Put each point in the cell `floor(point / voxel_size)`, and merge the points of a cell.

    Args:
        points: `[P, D]`. Pass georeferenced coordinates as float64.
        features: `[P, C]` floats; gradients flow back to them.
        voxel_size: one size, or one for each axis.
        batch: `[P]` integers, each point's sample. Without it all points are in sample 0.
        reduce: how to merge the features of a cell: `mean`, `sum`, `max`, `min`, `first` or `last`.
        spatial_size: the grid's size in cells, as one number or one for each axis. A point outside
            it is an error. Without it the grid is unbounded.
        batch_size: the number of samples. Needed only if the last ones may be empty.
        keep_order: give the sites in the order of their first points. Otherwise they are sorted.

    Returns:
        A tensor `x` with `[N, C]` features, and `inverse`, the `[P]` rows of the points' sites:
        `x.features[inverse]` has a row for each point.

    >>> x, inverse = voxelize(torch.tensor([[0.9], [0.1], [0.2]]), torch.eye(3), 0.5)
    >>> x.coords.tolist(), inverse.tolist()
    ([[0, 0], [0, 1]], [1, 0, 0])
    """
    if batch is None and batch_size is None:
        batch_size = 1
    if reduce == "mean" and _suits_one_pass(points, features, batch):
        # A refusal is left to the steps below, which name the point at fault.
        with suppress(ValueError):
            sizes = _checked_size(voxel_size, points).expand(points.shape[1])
            cells, means, cell_of_point = cpu.voxel_means(points.double(), sizes, batch, features)
            sites, places = Sites.of_cells(cells, spatial_size, batch_size, keep_order)
            ordered = torch.empty_like(means).index_copy_(0, places, means)
            with outside_inference():  # as for any sites, since a gradient may follow it later
                return on_sites(ordered, sites, None), places.index_select(0, cell_of_point)
    coords = with_samples(in_voxels(points, voxel_size).detach().floor_().long(), batch)
    if reduce not in REDUCTIONS:
        raise ValueError(f"unknown reduce {reduce!r}; expected one of {', '.join(REDUCTIONS)}")
    check_features(features)
    if (features.shape[0], features.device) != (coords.shape[0], coords.device):
        raise ValueError(
            f"got {len(features)} rows of features on {features.device} "
            f"for {len(coords)} points on {coords.device}"
        )
    kind = TracedSites if is_exporting() else Sites
    sites, inverse = kind.of_cells(coords, spatial_size, batch_size, keep_order)
    return on_sites(reduce_rows(features, inverse, sites.count, reduce), sites, None), inverse


def _suits_one_pass(points: Any, features: Any, batch: Any) -> bool:
    """Whether the CPU's fused kernel can serve. It gives the same bits, but no gradient."""
    tensors = [points, features] if batch is None else [points, features, batch]
    if is_exporting() or is_watched_by_torch() or is_observed():
        return False
    if not all(type(tensor) is Tensor and tensor.is_cpu for tensor in tensors):
        return False
    return (
        points.ndim == features.ndim == 2
        and len(points) == len(features)
        and features.numel() > 0
        and features.dtype in WIDE_TYPES
        and (batch is None or (batch.shape, batch.dtype) == (points.shape[:1], torch.int64))
        and not needs_gradient([features])
        and backend_name(points.device) == "cpu"
    )


def _checked_size(voxel_size: VoxelSize, points: Tensor) -> Tensor:
    # Checked in NumPy, since the values of a tensor are not known while it is exported.
    size = np.array(voxel_size.tolist() if isinstance(voxel_size, Tensor) else voxel_size, float)
    if size.shape not in ((), points.shape[1:]) or not ((size > 0) & np.isfinite(size)).all():
        raise ValueError(
            f"voxel_size must be one positive number or {points.shape[1]}, got {size.tolist()}"
        )
    return torch.as_tensor(voxel_size, dtype=torch.float64, device=points.device)


def in_voxels(points: Tensor, voxel_size: VoxelSize) -> Tensor:
    """`points / voxel_size` in float64, checked."""
    require_tensor("points", points)
    if points.dim() != 2 or not 1 <= points.shape[1] <= MAX_DIM:
        raise ValueError(
            f"points must have shape [P, D] with D from 1 to {MAX_DIM}, got {list(points.shape)}"
        )
    scaled = points.double() / _checked_size(voxel_size, points)
    rule = "points must be finite and within the limit of 2**44 voxels from the origin"
    if is_exporting():
        return checked(scaled, ~(scaled.abs() < float(MAX_COORDINATE)), rule)
    refuse_recording()
    if len(scaled) and not scaled.abs().max() < MAX_COORDINATE:
        raise ValueError(f"{rule}, but {first_row(~(scaled.abs() < MAX_COORDINATE), points)}")
    return scaled


def with_samples(cells: Tensor, batch: Tensor | None) -> Tensor:
    """Put each point's sample index before its cell."""
    if batch is None:
        batch = cells.new_zeros(cells.shape[0])
    require_tensor("batch", batch)
    if batch.shape != cells.shape[:1] or batch.is_floating_point() or batch.device != cells.device:
        raise ValueError(
            f"batch must hold {len(cells)} integers on {cells.device}, one for each point; "
            f"got shape {list(batch.shape)}, {batch.dtype}, on {batch.device}"
        )
    return torch.cat([batch[:, None].long(), cells], dim=1)


def reduce_rows(features: Tensor, inverse: Tensor, sites: int, reduce: str) -> Tensor:
    """Merge each row `i` of `features` into row `inverse[i]` of a result with `sites` rows."""
    if reduce in ("first", "last"):
        rows = torch.arange(inverse.shape[0], device=inverse.device)
        pick = "amin" if reduce == "first" else "amax"
        kept = rows.new_empty(sites).scatter_reduce_(0, inverse, rows, pick, include_self=False)
        return features.index_select(0, kept)
    members = (IndexMap if is_exporting() else KernelMap.of_index)(inverse, sites)
    if reduce == "min":
        return -max_along(-features, members, True)
    return {"mean": mean_along, "sum": sum_along, "max": max_along}[reduce](features, members, True)
