"""Putting the features of several tensors on the same sites, row for row.

This works on a tensor's parts, so that `SparseTensor.__add__` and `combine.py` can both use it.
"""

import functools
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from ..common.box import Box
from .sites import Parent, Sites, check_same_batch
from .traced.sites import TracedSites

# What a SparseTensor holds: its features, its sites, and the sites it was downsampled from.
Parts = tuple[Tensor, Sites, Parent | None]


def align(operands: Sequence[Parts]) -> Sequence[Parts]:
    """Each operand on the union of all their sites, with zeros where it had none.

    The union keeps the first operand's rows if the others add no site, and is sorted otherwise.
    """
    all_features, all_sites, parents = zip(*operands, strict=True)
    first = all_sites[0]
    if all(sites is first for sites in all_sites):
        return operands
    for sites, parent in zip(all_sites[1:], parents[1:], strict=True):
        _check_same_grid(first, parents[0], sites, parent)

    merged, merged_rows = _union(first, all_sites[1:])
    rows_by_operand = merged_rows.split([sites.count for sites in all_sites])
    return [
        (features if sites is merged else _spread(features, rows, merged.count), merged, parents[0])
        for features, sites, rows in zip(all_features, all_sites, rows_by_operand, strict=True)
    ]


def add_by_coordinate(operands: Sequence[Parts]) -> Parts:
    """The sum of the operands, on the sites that `align` gives."""
    all_features, all_sites, parents = zip(*align(operands), strict=True)
    widths = [features.shape[1] for features in all_features]
    if len(set(widths)) > 1:
        raise ValueError(f"tensors to add must have equally many channels, got {widths}")
    return functools.reduce(operator.add, all_features), all_sites[0], parents[0]


def _union(first: Sites, others: Sequence[Sites]) -> tuple[Sites, Tensor]:
    """The union, and the place in it of each row of `first` and then of the others."""
    if isinstance(first, TracedSites):
        return first.union(others)
    box = functools.reduce(Box.union, (sites.indexed.box for sites in (first, *others))).checked()
    all_coords = torch.cat([sites.coords for sites in (first, *others)])
    merged, merged_rows = Sites.merging(all_coords, box, first.grid)
    if merged.count != first.count:
        return merged, merged_rows
    # The first operand has every site, so use its rows, and with them its cached kernel maps.
    row_in_first = merged_rows[: first.count].argsort()
    return first, row_in_first[merged_rows]


def _spread(features: Tensor, rows: Tensor, count: int) -> Tensor:
    """A matrix of `count` rows that holds `features` at `rows`, and zeros elsewhere."""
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
