"""Picking sites, and reading features between them."""

import itertools

import torch
from torch import Tensor

from .common.box import IndexedCoords
from .core.coordinates import as_coords, first_row, require_tensor
from .core.kernel_map import KernelMap
from .core.sites import Sites
from .core.tensor import SparseTensor, check_features, on_sites, unpack
from .core.traced.checks import refuse_backends
from .core.traced.sites import TracedSites
from .pooling import sum_along
from .runtime.dispatch import eager
from .voxels import VoxelSize, in_voxels, with_samples


@eager
def prune(x: SparseTensor, keep: Tensor) -> SparseTensor:
    """Keep only the sites that a mask selects.

    The result still knows the sites that `x` was downsampled from, so `conv_transpose` and
    `unpool` can return to them.

    Args:
        x: `[N, C]` features.
        keep: `[N]` booleans on the device of `x`, true for the rows to keep.

    Returns:
        `[keep.sum(), C]` features on the same grid, in the same order.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, -2.0, 3.0]]]))
    >>> prune(x, x.features[:, 0] > 0).coords.tolist()
    [[0, 0], [0, 2]]
    """
    features, sites, parent = unpack(x)
    require_tensor("keep", keep)
    if (keep.dtype, keep.shape, keep.device) != (torch.bool, (sites.count,), x.device):
        raise ValueError(
            f"keep must be {sites.count} booleans on {x.device}, one for each site; "
            f"got shape {list(keep.shape)}, {keep.dtype}, on {keep.device}"
        )
    if isinstance(sites, TracedSites):
        rows = keep.nonzero()[:, 0]
        return on_sites(features.index_select(0, rows), sites.some(rows), parent)
    coords, order, box = sites.indexed
    with torch.inference_mode(False):
        rows = keep.nonzero()[:, 0]
        if order is not None:
            new_rows = keep.cumsum(0) - 1
            order = new_rows[order[keep[order]]]
        kept = Sites(IndexedCoords(coords.index_select(0, rows), order, box), sites.grid)
    return on_sites(features.index_select(0, rows), kept, parent)


@eager
def interpolate(
    x: SparseTensor,
    points: Tensor,
    voxel_size: VoxelSize = 1.0,
    batch: Tensor | None = None,
    *,
    normalize: bool = False,
) -> Tensor:
    """Read features at real-valued points, linear along each axis between the voxels' centres.

    The site at position `p` has its centre at `(p + 0.5) * voxel_size`. Gradients flow to the
    features and to the points.

    Args:
        x: `[N, C]` features on a grid with `D` axes.
        points: `[P, D]`, in the units that `voxelize` was given.
        voxel_size: one size, or one for each axis. After a stride, multiply the size by it.
        batch: `[P]` integers, each point's sample. Needed if `x` has more than one sample.
        normalize: leave the share of inactive sites to the active ones. Otherwise they count as
            zero.

    Returns:
        A dense `[P, C]` tensor. A point with no active site around it gets zeros.

    >>> x = SparseTensor.from_dense(torch.tensor([[[2.0, 4.0]]]))
    >>> interpolate(x, torch.tensor([[0.5], [1.25]]))
    tensor([[2.0000],
            [3.5000]])
    """
    features, sites, _ = unpack(x)
    positions = in_voxels(points, voxel_size) - 0.5
    if (points.shape[1], points.device) != (sites.dim, x.device):
        raise ValueError(
            f"expected points with {sites.dim} axes on {x.device}, "
            f"got {points.shape[1]} on {points.device}"
        )
    if batch is None and x.batch_size > 1:
        raise ValueError(f"there are {x.batch_size} samples, so batch must give each point's")
    cells = positions.detach().floor()
    # `[2, P, D]`: along each axis, the shares of the lower and of the upper neighbour.
    shares = torch.stack([1 - (positions - cells), positions - cells])
    lowest_corners = with_samples(cells.long(), batch)
    axes = list(range(sites.dim))
    result = features.new_zeros(len(points), features.shape[1])
    total = features.new_zeros(())
    for corner in itertools.product((0, 1), repeat=sites.dim):
        rows = rows_of_sites(sites, lowest_corners + lowest_corners.new_tensor((0, *corner)))
        share = shares[list(corner), :, axes].prod(0) * (rows >= 0)
        share = share.to(features.dtype)[:, None]
        result = result + share * gather_rows(features, rows)
        total = total + share
    return result / total.where(total > 0, 1) if normalize else result


@eager
def find_rows(x: SparseTensor, coords: Tensor) -> Tensor:
    """Find the row of `x` that each coordinate has.

    Args:
        x: the tensor whose sites to search. Its features are not used.
        coords: `[P, 1 + D]` integers on its device, the sample index first. They may repeat.

    Returns:
        `[P]` int64 rows, with -1 where there is no site.

    >>> x = SparseTensor.from_dense(torch.tensor([[[0.0, 7.0, 8.0]]]))
    >>> find_rows(x, torch.tensor([[0, 2], [0, 0]]))
    tensor([ 1, -1])
    """
    _, sites, _ = unpack(x)
    if isinstance(sites, TracedSites):
        refuse_backends()
    coords = as_coords(coords)
    if (coords.shape[1], coords.device) != (1 + sites.dim, x.device):
        raise ValueError(
            f"expected coords with {1 + sites.dim} columns on {x.device}, "
            f"got {coords.shape[1]} on {coords.device}"
        )
    return rows_of_sites(sites, coords)


@eager
def take_rows(features: Tensor, rows: Tensor) -> Tensor:
    """Give `features[rows]`, with zeros for -1. Unlike indexing, its gradient repeats exactly.

    Args:
        features: `[N, C]` floats.
        rows: `[P]` int64 from -1 to `N - 1` on their device, as from `find_rows` or `voxelize`.

    Returns:
        A dense `[P, C]` tensor.

    >>> take_rows(torch.tensor([[7.0], [8.0]]), torch.tensor([1, -1, 1])).flatten()
    tensor([8., 0., 8.])
    """
    check_features(features)
    require_tensor("rows", rows)
    if (rows.dim(), rows.dtype, rows.device) != (1, torch.int64, features.device):
        raise ValueError(
            f"rows must be a vector of int64 on {features.device}; "
            f"got shape {list(rows.shape)}, {rows.dtype}, on {rows.device}"
        )
    outside = (rows < -1) | (rows >= len(features))
    if outside.any():
        raise ValueError(
            f"rows must be from -1 to {len(features) - 1}, but {first_row(outside, rows)}"
        )
    return gather_rows(features, rows.contiguous())


def rows_of_sites(sites: Sites, coords: Tensor) -> Tensor:
    """The row of each coordinate, or -1 where there is no site."""
    own, order, box = sites.indexed
    if sites.count == 0:
        return coords.new_full((len(coords),), -1)
    keys = box.keys(own if order is None else own[order])
    places = torch.searchsorted(keys, box.keys(coords)).clamp_(max=sites.count - 1)
    rows = places if order is None else order[places]
    return rows.where((own[rows] == coords).all(1), -1)


def gather_rows(features: Tensor, rows: Tensor) -> Tensor:
    """`take_rows` without its checks, which would wait for a GPU."""
    return sum_along(features, KernelMap.of_index(rows, features.shape[0]), False)
