"""Adding and joining tensors by coordinate, whatever their row order."""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from .box import Box
from .dispatch import eager
from .resampling import check_same_batch
from .sites import Parent, Sites
from .tensor import SparseTensor, on_sites, unpack


@eager
def add(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """The sum on the union of the sites. A tensor counts as zero where it has no site.

    The result has the first tensor's rows if the others add no site, and is sorted otherwise.
    """
    aligned = union(tensors)
    widths = [x.features.shape[1] for x in aligned]
    if len(set(widths)) > 1:
        raise ValueError(f"tensors to add must have equally many channels, got {widths}")
    return aligned[0].with_features(functools.reduce(operator.add, (x.features for x in aligned)))


@eager
def concat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """The tensors' channels side by side, on the same sites as `add` gives."""
    aligned = union(tensors)
    return aligned[0].with_features(torch.cat([x.features for x in aligned], dim=1))


@eager
def union(tensors: Sequence[SparseTensor]) -> list[SparseTensor]:
    """Each tensor on the union of all their sites, with zeros where it had none."""
    if isinstance(tensors, SparseTensor) or len(tensors) == 0:
        raise ValueError("expected a list of at least one SparseTensor")
    all_features, all_sites, parents = zip(*map(unpack, tensors), strict=True)
    first = all_sites[0]
    if all(sites is first for sites in all_sites):
        return list(tensors)
    for sites, parent in zip(all_sites[1:], parents[1:], strict=True):
        _check_same_grid(first, parents[0], sites, parent)

    box = functools.reduce(Box.union, (sites.indexed.box for sites in all_sites)).checked()
    merged, places = Sites.merging(torch.cat([s.coords for s in all_sites]), box, first.grid)
    if merged.count == first.count:
        merged, places = first, places[: first.count].argsort()[places]
    all_places = places.split([sites.count for sites in all_sites])
    return [
        on_sites(f if sites is merged else _spread(f, rows, merged.count), merged, parents[0])
        for f, sites, rows in zip(all_features, all_sites, all_places, strict=True)
    ]


def _spread(features: Tensor, rows: Tensor, count: int) -> Tensor:
    return features.new_zeros(count, features.shape[1]).index_copy(0, rows, features)


def _check_same_grid(
    first: Sites, first_parent: Parent | None, second: Sites, second_parent: Parent | None
) -> None:
    check_same_batch(first, second)
    if first.grid != second.grid:
        raise ValueError(
            "the tensors must have the same spatial_size, "
            f"got {first.grid.spatial_size} and {second.grid.spatial_size}"
        )
    # An unbounded grid has no size to tell scales apart, but a shared ancestor does.
    strides = _strides(first, first_parent)
    for ancestor, stride in _strides(second, second_parent).items():
        if strides.get(ancestor, stride) != stride:
            raise ValueError(
                f"the tensors must have the same stride, got {strides[ancestor]} and {stride}"
            )


def _strides(sites: Sites, parent: Parent | None) -> dict[Sites, tuple[int, ...]]:
    """The stride of `sites` against itself and each of its ancestors."""
    stride = (1,) * sites.dim
    strides = {sites: stride}
    while parent is not None:
        stride = tuple(map(operator.mul, stride, parent.geometry.stride))
        strides[parent.sites] = stride
        parent = parent.parent
    return strides
