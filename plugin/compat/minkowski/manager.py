"""MinkowskiEngine's interface to the sites of one batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from ..checks import as_coordinates
from .kernels import KernelGenerator
from .keys import CoordinateMapKey
from .options import RegionType
from .site_sets import SiteSets
from .sites import (
    active_corners,
    distinct_sites,
    first_rows,
    pairs_of,
)

Key = CoordinateMapKey


class CoordinateManager:
    """Holds the sites that a batch has at each tensor stride, so that layers can return to them.

    Args:
        D: the number of spatial axes.
        num_threads, coordinate_map_type, allocator_type, minkowski_algorithm: choices inside
            MinkowskiEngine that change no result. They have no effect here.

    >>> manager = CoordinateManager(D=1)
    >>> key, _ = manager.insert_and_map(torch.tensor([[0, -1], [0, 2], [0, 3]]))
    >>> manager.get_coordinates(manager.stride(key, 2)).tolist()
    [[0, -2], [0, 2]]
    """

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: Any = None,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
    ) -> None:
        (self.D,) = ops.per_axis("D", D, 1)
        self.minkowski_algorithm = minkowski_algorithm
        self.sets = SiteSets(self.D)

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[Key, tuple[Tensor, Tensor]]:
        """Add a set of sites, in the order of their first rows.

        Args:
            coordinates: `[P, 1 + D]`, the sample first. They may repeat, and are rounded down.
            tensor_stride: the set's, as one number or one for each axis.
            string_id: the key's text. It is extended if the key is taken.

        Returns:
            The key, and a pair: the first row of each site, and the site of each row.
        """
        self.sets.check(coordinates)
        sites, inverse = distinct_sites(coordinates, keep_order=True)
        key = self.sets.add(sites, self._per_axis(tensor_stride), string_id)
        return key, (first_rows(inverse, len(sites.coords)), inverse)

    def insert_field(self, coordinates: Tensor, tensor_stride: Any, string_id: str = "") -> Key:
        """Add the points of a `TensorField`, and return their key.

        Args:
            coordinates: `[P, 1 + D]` real numbers, the sample first.
            tensor_stride, string_id: as in `insert_and_map`.
        """
        self.sets.check(coordinates)
        return self.sets.add_field(coordinates, self._per_axis(tensor_stride), string_id)

    def stride(self, coordinate_map_key: Key, stride: Any, string_id: str = "") -> Key:
        """The key of a set's sites rounded down to a coarser stride. They are made if need be.

        Args:
            coordinate_map_key: the finer set.
            stride: the factor on its tensor stride, as one number or one for each axis.
            string_id: the new key's text; by default, that of the finer set.
        """
        return self.sets.strided(coordinate_map_key, self._per_axis(stride), string_id)

    def origin(self) -> Key:
        """The key of a global pool's output, which has a site for each sample, in their order."""
        return self.sets.origin()

    def size(self, coordinate_map_key: Key) -> int:
        """The number of sites in a set.

        Args:
            coordinate_map_key: the set.
        """
        return len(self.sets.sites_of(coordinate_map_key).coords)

    def number_of_unique_batch_indices(self) -> int:
        """The number of samples that have a site."""
        return self.size(self.origin())

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        """A copy of a set's coordinates: `[N, 1 + D]` int32, the sample first.

        Args:
            coords_key_or_tensor_strides: its key, or a tensor stride for the first such set.
        """
        return as_coordinates(self.sets.sites_of(self._key_of(coords_key_or_tensor_strides)).coords)

    def get_coordinate_field(self, coords_key_or_tensor_strides: Key) -> Tensor:
        """A copy of a `TensorField`'s points.

        Args:
            coords_key_or_tensor_strides: their key.
        """
        return self.sets.points_of(coords_key_or_tensor_strides).clone()

    def origin_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        """The indices of the batch's samples, and a set's rows for each index from 0 to the last.

        Args:
            key: the set.
        """
        return self._rows_by_sample(self.sets.sites_of(key).coords)

    def origin_field_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        """As `origin_map`, for a `TensorField`.

        Args:
            key: its points.
        """
        return self._rows_by_sample(self.sets.points_of(key))

    def stride_map(self, in_key: Key, stride_key: Key) -> tuple[Tensor, Tensor]:
        """The rows of a finer set, and the row of the coarser site that each is rounded down to.

        Args:
            in_key, stride_key: the finer set and the coarser one.
        """
        coarse, fine = pairs_of(self.sets.cells_of(self.sets.sites_of(in_key).coords, stride_key))
        return fine, coarse

    def field_to_sparse_map(self, field_map_key: Key, sparse_map_key: Key) -> tuple[Tensor, Tensor]:
        """The rows of the sites that a field's points are rounded down to, and those points' rows.

        Args:
            field_map_key, sparse_map_key: the points and the set of sites.
        """
        return pairs_of(self.sets.cells_of(self.sets.points_of(field_map_key), sparse_map_key))

    def kernel_map(
        self,
        in_key: Any,
        out_key: Any,
        stride: Any = 1,
        kernel_size: Any = 3,
        dilation: Any = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each tap that joins any sites, `[2, pairs]` int32: input rows above output rows.

        Args:
            in_key, out_key: the two sets, each by its key or its tensor stride.
            stride, kernel_size, dilation, region_type, region_offset: as in `KernelGenerator`.
            is_transpose: the kernel lies around the input's sites, not the output's.
            is_pool: if `kernel_size` equals `stride`, give the pairs of `stride_map` as tap 0.
        """
        in_key, out_key = self._key_of(in_key), self._key_of(out_key)
        custom = region_offset if region_offset is not None and len(region_offset) else None
        kernel = KernelGenerator(
            kernel_size, stride, dilation, False, region_type, custom, dimension=self.D
        )
        if is_pool and kernel.kernel_size == kernel.kernel_stride:
            if is_transpose:
                return {0: torch.stack(self.stride_map(out_key, in_key)[::-1]).int()}
            return {0: torch.stack(self.stride_map(in_key, out_key)).int()}
        taps = self.sets.neighbour_rows(in_key, out_key, kernel, is_transpose).unbind(1)
        pairs = [torch.stack(pairs_of(rows)).int() for rows in taps]
        return {tap: pair for tap, pair in enumerate(pairs) if pair.numel()}

    get_kernel_map = kernel_map

    def union_map(self, in_keys: Sequence[Key], out_key: Key) -> list[Tensor]:
        """Add the union of some sets. Gives `[2, N]` for each: its rows above the union's.

        Args:
            in_keys: the sets.
            out_key: is set to the union's key, which has the least of their tensor strides.
        """
        parts = [self.sets.sites_of(key).coords for key in in_keys]
        sites, inverse = distinct_sites(torch.cat(parts), keep_order=True)
        strides = zip(*(key.get_tensor_stride() for key in in_keys), strict=True)
        out_key.set_key(*self.sets.add(sites, list(map(min, strides)), "merge").get_key())
        return [torch.stack(pairs_of(rows)[::-1]) for rows in inverse.split(list(map(len, parts)))]

    def interpolation_map_weight(self, key: Key, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each site at a corner of a point's cell: the site's row, the point's, and a weight.

        Args:
            key: the set of sites.
            samples: `[P, 1 + D]` real points, the sample first.
        """
        return active_corners(*self.sets.corner_rows(key, samples))

    def __repr__(self) -> str:
        return f"CoordinateManager({self.sets})"

    def _rows_by_sample(self, coordinates: Tensor) -> tuple[Tensor, list[Tensor]]:
        indices = self.sets.sites_of(self.origin()).coords[:, 0].clone()
        samples = coordinates[:, 0].long()
        counts = samples.bincount(minlength=max(indices.tolist(), default=-1) + 1).tolist()
        return indices, list(samples.argsort(stable=True).split(counts)) if counts else []

    def _key_of(self, key_or_stride: Any) -> Key:
        if isinstance(key_or_stride, Key):
            return key_or_stride
        stride = self._per_axis(key_or_stride)
        return next(
            (key for key in self.sets.sites if key.get_tensor_stride() == stride), Key(stride)
        )

    def _per_axis(self, stride: Any) -> list[int]:
        return list(ops.per_axis("a stride", stride, self.D, least=0))
