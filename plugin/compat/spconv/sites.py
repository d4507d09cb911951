"""The sites that the rows of a tensor lie on. In spconv, several rows may lie on one site."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparselight import ops
from sparselight.ops import SparseTensor

from ..placeholder import placeholder, rows_in_groups

__all__ = ["Lookup", "Repeats", "Sites"]


class Repeats(NamedTuple):
    """How rows share sites."""

    # Each site is a sample of this tensor and holds its rows, so a global pool merges the rows
    # of a site and a broadcast copies to them.
    groups: SparseTensor
    first_rows: Tensor  # of each site


class Lookup(NamedTuple):
    """Where spconv finds the rows of a tensor whose `spatial_shape` is too small by one.

    It files each row under the number of its cell, and looks only within the grid. A row just past
    the end of an axis is therefore found at the start of the next line, or not at all.
    """

    spatial_shape: tuple[int, ...]
    template: SparseTensor  # the cells at which a row is found
    first_rows: Tensor  # of each cell


class Sites(NamedTuple):
    """Distinct sites, with the kernel maps that are cached on them. They never change."""

    template: SparseTensor  # its features are a placeholder
    repeats: Repeats | None = None  # None if each row has a site of its own
    lookup: Lookup | None = None  # None if every row is on the grid; else the template is unbounded

    @staticmethod
    def of_indices(indices: Tensor, spatial_shape: tuple[int, ...], batch_size: int) -> "Sites":
        """Check a model's indices, and find the rows that repeat."""
        if indices.is_floating_point():
            raise TypeError(f"indices must be int32, got {indices.dtype}")
        # A fault other than a repeated row is found again below.
        with suppress(ValueError):
            return Sites(SparseTensor(placeholder(indices), indices, spatial_shape, batch_size))
        try:
            # What is cached during inference may be saved for a gradient later.
            with torch.inference_mode(False):
                if _is_largest_index(indices, spatial_shape):
                    sites = _with_repeats(indices, None, batch_size)
                    return sites._replace(lookup=_lookup(indices, spatial_shape, batch_size))
                return _with_repeats(indices, spatial_shape, batch_size)
        except ValueError as error:
            raise ValueError(
                f"the indices do not fit spatial_shape={list(spatial_shape)} and "
                f"batch_size={batch_size}: {error}"
            ) from None

    @staticmethod
    def of_output(output: SparseTensor) -> "Sites":
        """The sites of an operator's result, without its features and their graph."""
        return Sites(output.with_features(placeholder(output.coords)))

    @property
    def spatial_shape(self) -> tuple[int, ...] | None:
        return self.template.spatial_size if self.lookup is None else self.lookup.spatial_shape

    @property
    def row_count(self) -> int:
        return (self.template if self.repeats is None else self.repeats.groups).coords.shape[0]

    def row_coords(self) -> Tensor:
        """`[rows, 1 + D]` int64."""
        if self.repeats is None:
            return self.template.coords
        return self.template.coords[self.repeats.groups.coords[:, 0]]

    def find_first_rows(self, coords: Tensor) -> Tensor:
        """The first row at each coordinate, or -1 where there is none."""
        if self.lookup is not None:
            found = ops.find_rows(self.lookup.template, coords)
            return pad(self.lookup.first_rows, (0, 1), value=-1)[found]
        found = ops.find_rows(self.template, coords)
        if self.repeats is None:
            return found
        return self.repeats.first_rows[found].where(found >= 0, -1)

    def sum_rows(self, features: Tensor) -> SparseTensor:
        """Put rows on their sites, adding those that share one."""
        if self.repeats is not None:
            features = ops.global_sum_pool(self.repeats.groups.with_features(features))
        return self.template.with_features(features)

    def max_rows(self, features: Tensor) -> SparseTensor:
        """As `sum_rows`, with the maximum. Each row that equals it gets the whole gradient."""
        if self.repeats is None:
            return self.template.with_features(features)
        values = features.detach()
        maxima = ops.global_max_pool(self.repeats.groups.with_features(values))
        is_maximum = (values == self.copy_to_rows(maxima)) & values.isfinite()
        zeros_with_gradient = (features - values).where(is_maximum, 0)
        return self.template.with_features(maxima + self.sum_rows(zeros_with_gradient).features)

    def copy_to_rows(self, features: Tensor) -> Tensor:
        """Give each row the features of its site."""
        if self.repeats is None:
            return features
        return ops.broadcast(features, self.repeats.groups).features


def _is_largest_index(indices: Tensor, spatial_shape: tuple[int, ...]) -> bool:
    """Whether some index equals its axis's size, and none is further off the grid."""
    positions, shape = indices[:, 1:], indices.new_tensor(spatial_shape)
    return bool((positions == shape).any() and ((positions >= 0) & (positions <= shape)).all())


def _lookup(indices: Tensor, spatial_shape: tuple[int, ...], batch_size: int) -> Lookup:
    cells = indices.to(torch.int64, copy=True)
    for axis, size in reversed(list(enumerate(spatial_shape, 1))):
        cells[:, axis - 1] += cells[:, axis] // max(size, 1)
        cells[:, axis] %= max(size, 1)
    rows = (cells < cells.new_tensor([batch_size, *spatial_shape])).all(1).nonzero()[:, 0]
    template, repeats, _ = _with_repeats(cells[rows], None, batch_size)
    assert repeats is not None
    return Lookup(spatial_shape, template, rows[repeats.first_rows])


def _with_repeats(indices: Tensor, spatial_shape: tuple[int, ...] | None, batch_size: int) -> Sites:
    rows = torch.arange(len(indices), device=indices.device)
    first, site_of_row = ops.voxelize(
        indices[:, 1:],
        rows[:, None].double(),
        voxel_size=1,
        batch=indices[:, 0],
        reduce="first",
        spatial_size=spatial_shape,
        batch_size=batch_size,
    )
    groups = rows_in_groups(site_of_row)
    return Sites(Sites.of_output(first).template, Repeats(groups, first.features[:, 0].long()))
