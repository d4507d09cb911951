"""Sets of sites as MinkowskiEngine has them, and the work on them that needs no manager.

Coordinates are in the finest grid's units at every scale, and an output's sites do not depend on
the kernel. So a layer is one of our operators that is told its output sites.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparselight import ops

from ..placeholder import placeholder

# Our operators want all sets of a batch to agree on its size, which a manager is never told.
_ANY_BATCH_SIZE = 2**31 - 1
_MOST_POOLED_CELLS = 512  # a pool with a larger window finds coarser sites more slowly than a sort


class SiteSet:
    """Sites with a tensor stride, as tensors of ours whose features are placeholders.

    It is given one of its two forms, which have the same rows, and makes the other when asked.
    """

    def __init__(
        self,
        tensor_stride: Sequence[int],
        *,
        in_units: ops.SparseTensor | None = None,
        in_cells: ops.SparseTensor | None = None,
    ) -> None:
        self.tensor_stride = list(tensor_stride)
        self._in_units, self._in_cells = in_units, in_cells
        if set(tensor_stride) == {1}:
            self._in_units = self._in_cells = in_units or in_cells

    @cached_property
    def in_units(self) -> ops.SparseTensor:
        """With MinkowskiEngine's coordinates."""
        if self._in_cells is None or self._in_units is not None:
            return cast(ops.SparseTensor, self._in_units)
        cells = self._in_cells.coords
        return _on(cells * cells.new_tensor([1, *self.tensor_stride]))

    @cached_property
    def in_cells(self) -> ops.SparseTensor | None:
        """With those divided by the stride, if it divides them. Its maps are found faster."""
        if self._in_cells is not None or 0 in self.tensor_stride:
            return self._in_cells
        coords = self.in_units.coords
        steps = coords.new_tensor([1, *self.tensor_stride])
        return None if (coords % steps).any() else _on(coords // steps)

    def coarser(self, factor: Sequence[int]) -> "SiteSet":
        """The sites rounded down to `factor` times the stride."""
        stride = list(map(operator.mul, self.tensor_stride, factor))
        if self.in_cells is not None and 0 < math.prod(factor) <= _MOST_POOLED_CELLS:
            # The pool's kernel map is cached, and serves a layer with the same window.
            return SiteSet(stride, in_cells=ops.sum_pool(self.in_cells, factor))
        sites, _ = distinct_sites(rounded_down(self.in_units.coords, stride))
        return SiteSet(stride, in_units=sites)


def _on(coordinates: Tensor) -> ops.SparseTensor:
    return ops.SparseTensor(placeholder(coordinates), coordinates, batch_size=_ANY_BATCH_SIZE)


def whole_coordinates(coordinates: Tensor) -> Tensor:
    """As int64, rounded down. A NaN stays a float, for our operators to refuse."""
    if coordinates.is_floating_point():
        return coordinates.detach().floor().long() if coordinates.isfinite().all() else coordinates
    return coordinates.long()


def distinct_sites(
    coordinates: Tensor, keep_order: bool = False
) -> tuple[ops.SparseTensor, Tensor]:
    """A tensor on the distinct rows of `coordinates`, and the site of each row.

    Its features are a placeholder: `with_features` puts real ones on the same sites.
    """
    if keep_order:
        # Most inputs are distinct integers already. Any other fault is found again below.
        with suppress(ValueError):
            return _on(coordinates), torch.arange(len(coordinates), device=coordinates.device)
    return ops.voxelize(
        coordinates[:, 1:],
        placeholder(coordinates),
        1,
        whole_coordinates(coordinates[:, 0]),
        "first",
        batch_size=_ANY_BATCH_SIZE,
        keep_order=keep_order,
    )


def first_rows(inverse: Tensor, count: int) -> Tensor:
    """The first row of each of `count` sites, which `inverse` numbers in those rows' order."""
    rows = torch.arange(len(inverse), device=inverse.device)
    if count == len(inverse):
        return rows
    return rows.new_zeros(count).scatter_reduce_(0, inverse, rows, "amin", include_self=False)


def rounded_down(coordinates: Tensor, tensor_stride: Sequence[int]) -> Tensor:
    """Each row at the multiple of the stride below it. A stride of 0 leads to the origin."""
    whole = whole_coordinates(coordinates)
    steps = whole.new_tensor([1, *tensor_stride])
    return whole.div(steps.clamp(min=1), rounding_mode="floor") * steps


def shifted(coordinates: Tensor, offsets: Sequence[Sequence[int]]) -> Tensor:
    """`[N * len(offsets), 1 + D]`: the first row at every offset, then the second, and so on."""
    return (coordinates[:, None] + coordinates.new_tensor(offsets)).flatten(0, 1)


def corners_around(points: Tensor, tensor_stride: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The corners of each point's cell, as `shifted` orders them, and their `[P, 2**D]` weights."""
    offsets = list(itertools.product([0], *([0, step] for step in tensor_stride)))
    corners = shifted(rounded_down(points, tensor_stride), offsets)
    positions = points.detach()[:, None, 1:].to(torch.promote_types(points.dtype, torch.float32))
    distances = positions - corners.unflatten(0, (len(points), len(offsets)))[:, :, 1:]
    return corners, (1 - distances.abs() / distances.new_tensor(tensor_stride)).prod(2)


def merge_rows(features: Tensor, rows: Tensor, count: int, reduce: str) -> Tensor:
    """Merge row `i` of `features` into row `rows[i]` of `count`, or into none for -1."""
    merged, _ = ops.voxelize(rows[:, None], features, 1, reduce=reduce)
    wanted = pad(torch.arange(count, device=rows.device)[:, None], (1, 0))
    return ops.take_rows(merged.features, ops.find_rows(merged, wanted))


def pairs_of(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The entries of `rows` that are not -1, and their places."""
    places = (rows >= 0).nonzero()[:, 0]
    return rows[places], places


def blend_corners(features: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Each point's weighted sum of features, from `[P, corners]` rows (or -1) and weights."""
    result = features.new_zeros(len(rows), features.shape[1])
    for corner_rows, weight in zip(rows.T, weights.T.to(features.dtype), strict=True):
        result = result.addcmul(weight[:, None], ops.take_rows(features, corner_rows))
    return result


def active_corners(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each of those corners that has a site: the site's row, the point's, and the weight."""
    site_rows, places = pairs_of(rows.flatten())
    return site_rows.int(), (places // rows.shape[1]).int(), weights.flatten()[places]
