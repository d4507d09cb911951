"""Picking sites, and reading features between them."""

import itertools

import torch
from torch import Tensor

from .box import IndexedCoords
from .coordinates import require_tensor
from .dispatch import eager
from .kernel_map import KernelMap
from .pooling import sum_along
from .sites import Sites
from .tensor import SparseTensor, on_sites, unpack
from .voxels import VoxelSize, in_voxels, with_samples


@eager
def prune(x: SparseTensor, keep: Tensor) -> SparseTensor:
    """The sites at which the mask `keep` is true, in their order and with the same parent."""
    features, sites, parent = unpack(x)
    require_tensor("keep", keep)
    if (keep.dtype, keep.shape, keep.device) != (torch.bool, (sites.count,), x.device):
        raise ValueError(
            f"keep must be {sites.count} booleans on {x.device}, one for each site; "
            f"got shape {list(keep.shape)}, {keep.dtype}, on {keep.device}"
        )
    coords, order, box = sites.indexed
    with torch.inference_mode(False):
        rows = keep.nonzero()[:, 0]
        if order is not None:
            order = (keep.cumsum(0) - 1)[order[keep[order]]]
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
    """The features at `[P, D]` points, linear along each axis between the voxels' centres.

    Points and `voxel_size` are as in `voxelize`; after a stride, multiply the size by it.
    Inactive sites count as zero, or with `normalize` leave their share to the active ones.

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
    shares = torch.stack([1 - (positions - cells), positions - cells])
    coords, axes = with_samples(cells.long(), batch), list(range(sites.dim))
    result, total = features.new_zeros(len(points), features.shape[1]), features.new_zeros(())
    for corner in itertools.product((0, 1), repeat=sites.dim):
        rows = find_rows(sites, coords + coords.new_tensor((0, *corner)))
        share = (shares[list(corner), :, axes].prod(0) * (rows >= 0)).to(features.dtype)[:, None]
        result, total = result + share * take_rows(features, rows), total + share
    return result / total.where(total > 0, 1) if normalize else result


def find_rows(sites: Sites, coords: Tensor) -> Tensor:
    """The row of each coordinate, or -1 where there is no site."""
    own, order, box = sites.indexed
    if sites.count == 0:
        return coords.new_full((len(coords),), -1)
    keys = box.keys(own if order is None else own[order])
    places = torch.searchsorted(keys, box.keys(coords)).clamp_(max=sites.count - 1)
    rows = places if order is None else order[places]
    return rows.where((own[rows] == coords).all(1), -1)


def take_rows(features: Tensor, rows: Tensor) -> Tensor:
    """`features[rows]`, zero for -1. Unlike indexing, its gradient repeats exactly on a GPU."""
    padded = torch.cat([features.new_zeros(1, features.shape[1]), features])
    return sum_along(padded, KernelMap.of_index(rows + 1, len(padded)), False)
