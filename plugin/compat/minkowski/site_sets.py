"""The sets of sites and of points that one batch has, and what layers cache about them."""

import itertools
import operator
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparselight import ops

from ..checks import FailedCheck, FailedTypeCheck
from ..placeholder import rows_in_groups
from .kernels import KernelGenerator, offsets_of
from .keys import CoordinateMapKey as Key
from .sites import SiteSet, corners_around, distinct_sites, rounded_down, shifted


class SiteSets:
    """What a `CoordinateManager` holds."""

    def __init__(self, dim: int) -> None:
        self.dim = dim
        self.sites: dict[Key, SiteSet] = {}
        self._fields: dict[Key, Tensor] = {}
        self._by_sample: dict[tuple[Key, bool], ops.SparseTensor] = {}
        self._neighbours: dict[tuple[Any, ...], Tensor] = {}

    def __str__(self) -> str:
        return ", ".join(str(key.get_key()) for key in self.sites)

    def check(self, coordinates: Tensor) -> None:
        if not isinstance(coordinates, Tensor):
            raise FailedTypeCheck(
                f"coordinates must be a torch.Tensor, got {type(coordinates).__name__}"
            )
        if coordinates.shape[1:] != (1 + self.dim,):
            raise FailedCheck(
                f"coordinates must have the sample index and {self.dim} more columns, "
                f"got shape {list(coordinates.shape)}"
            )

    def set_of(self, key: Key) -> SiteSet:
        if key not in self.sites:
            raise FailedCheck(f"{key} is not in this coordinate manager, which has {self}")
        return self.sites[key]

    def sites_of(self, key: Key) -> ops.SparseTensor:
        return self.set_of(key).in_units

    def points_of(self, key: Key) -> Tensor:
        if key not in self._fields:
            raise FailedCheck(f"{key} is not that of a TensorField in this coordinate manager")
        return self._fields[key]

    def add(self, sites: ops.SparseTensor, tensor_stride: Sequence[int], string_id: str) -> Key:
        key = _unused_key(tensor_stride, string_id, self.sites)
        self.sites[key] = SiteSet(tensor_stride, in_units=sites)
        return key

    def add_field(self, points: Tensor, tensor_stride: Sequence[int], string_id: str) -> Key:
        key = _unused_key(tensor_stride, string_id, self._fields)
        self._fields[key] = points if points.is_floating_point() else points.float()
        return key

    def strided(self, fine_key: Key, stride: Sequence[int], string_id: str = "") -> Key:
        """A set's sites, rounded down to `stride` times its tensor stride."""
        fine_stride, own_id = fine_key.get_key()
        coarse_stride = list(map(operator.mul, fine_stride, stride))
        key = Key(coarse_stride, string_id or own_id)
        if key not in self.sites:
            self.sites[key] = self.set_of(fine_key).coarser(stride)
        return key

    def origin(self) -> Key:
        """A site at the origin of each sample, in their order."""
        key = Key([0] * self.dim)
        if key not in self.sites:
            everything = [
                *(self.sites_of(own).coords for own in self.sites),
                *self._fields.values(),
            ]
            if not everything:
                raise FailedCheck("the coordinate manager has no coordinates yet")
            samples = torch.cat([coordinates[:, 0].long() for coordinates in everything]).unique()
            self.add(distinct_sites(pad(samples[:, None], (0, self.dim)))[0], [0] * self.dim, "")
        return key

    def output_key(self, key: Key, kernel: KernelGenerator, is_transpose: bool) -> Key:
        """The sites that a layer writes when its caller names none."""
        if not is_transpose and not kernel.expand_coordinates:
            return self.strided(key, kernel.kernel_stride)
        own_stride = key.get_tensor_stride()
        if not is_transpose:
            stride = list(map(operator.mul, own_stride, kernel.kernel_stride))
            reached = shifted(self.sites_of(key).coords, offsets_of(kernel, own_stride))
            reached = reached[(reached == rounded_down(reached, stride)).all(1)]
        else:
            if any(map(operator.mod, own_stride, kernel.kernel_stride)):
                raise FailedCheck(
                    f"the stride {kernel.kernel_stride} of a transposed layer must divide "
                    f"its input's tensor_stride {own_stride}"
                )
            stride = list(map(operator.floordiv, own_stride, kernel.kernel_stride))
            if Key(stride) in self.sites and not kernel.expand_coordinates:
                return Key(stride)
            reached = shifted(self.sites_of(key).coords, offsets_of(kernel, stride))
        return self.add(distinct_sites(reached)[0], stride, "")

    def neighbour_rows(
        self, in_key: Key, out_key: Key, kernel: KernelGenerator, is_transpose: bool
    ) -> Tensor:
        """`[output sites, taps]`: the input row that each tap reads, or -1."""
        offsets = offsets_of(kernel, (out_key if is_transpose else in_key).get_tensor_stride())
        if is_transpose:
            offsets = [tuple(-shift for shift in offset) for offset in offsets]
        name = (in_key, out_key, *offsets)
        if name not in self._neighbours:
            with torch.inference_mode(False):  # a later pass may save the rows for its gradient
                wanted = shifted(self.sites_of(out_key).coords, offsets)
                rows = ops.find_rows(self.sites_of(in_key), wanted)
                self._neighbours[name] = rows.view(-1, len(offsets))
        return self._neighbours[name]

    def cells_of(self, coordinates: Tensor, key: Key) -> Tensor:
        """The row of the site that each point is rounded down to, or -1."""
        cells = rounded_down(coordinates, key.get_tensor_stride())
        return ops.find_rows(self.sites_of(key), cells)

    def corner_rows(self, key: Key, points: Tensor) -> tuple[Tensor, Tensor]:
        """`[P, 2**D]` each: the rows of the corners of the points' cells, or -1; their weights."""
        self.check(points)
        corners, weights = corners_around(points, key.get_tensor_stride())
        return ops.find_rows(self.sites_of(key), corners).view(weights.shape), weights

    def samples_of(self, key: Key, is_field: bool) -> ops.SparseTensor:
        """The rows of a set or a field along one axis, in samples numbered as `origin`'s rows."""
        if (key, is_field) not in self._by_sample:
            coordinates = self.points_of(key) if is_field else self.sites_of(key).coords
            samples = self.cells_of(coordinates, self.origin())
            if (samples < 0).any():
                raise FailedCheck(
                    "the tensor has a sample that its coordinate manager lacked at the first "
                    "global pool; use a new manager for each batch"
                )
            count = len(self.sites_of(self.origin()).coords)
            self._by_sample[key, is_field] = rows_in_groups(samples, count)
        return self._by_sample[key, is_field]


def _unused_key(tensor_stride: Sequence[int], string_id: str, taken: Container[Key]) -> Key:
    texts = itertools.chain([string_id], (f"{string_id}-{n}" for n in itertools.count(1)))
    return next(key for text in texts if (key := Key(tensor_stride, text)) not in taken)
