"""The sets of sites of one batch, by key."""

import itertools
import operator
from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from .kernels import KernelGenerator, offsets_of
from .keys import CoordinateMapKey
from .options import RegionType
from .sites import (
    corners_around,
    distinct_sites,
    first_rows,
    pairs_of,
    placeholder,
    rounded_down,
    shifted,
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
        self._sites: dict[Key, ops.SparseTensor] = {}
        self._fields: dict[Key, Tensor] = {}
        self._by_sample: dict[tuple[Key, bool], ops.SparseTensor] = {}
        self._neighbours: dict[tuple[Any, ...], Tensor] = {}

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
        self._check(coordinates)
        sites, inverse = distinct_sites(coordinates, keep_order=True)
        key = self._add(sites, self._per_axis(tensor_stride), string_id)
        return key, (first_rows(inverse, len(sites.coords)), inverse)

    def insert_field(self, coordinates: Tensor, tensor_stride: Any, string_id: str = "") -> Key:
        """Add the points of a `TensorField`, and return their key.

        Args:
            coordinates: `[P, 1 + D]` real numbers, the sample first.
            tensor_stride, string_id: as in `insert_and_map`.
        """
        self._check(coordinates)
        key = _unused_key(self._per_axis(tensor_stride), string_id, self._fields)
        self._fields[key] = coordinates if coordinates.is_floating_point() else coordinates.float()
        return key

    def stride(self, coordinate_map_key: Key, stride: Any, string_id: str = "") -> Key:
        """The key of a set's sites rounded down to a coarser stride. They are made if need be.

        Args:
            coordinate_map_key: the finer set.
            stride: the factor on its tensor stride, as one number or one for each axis.
            string_id: the new key's text; by default, that of the finer set.
        """
        fine_stride, own_id = coordinate_map_key.get_key()
        coarse_stride = list(map(operator.mul, fine_stride, self._per_axis(stride)))
        key = Key(coarse_stride, string_id or own_id)
        if key not in self._sites:
            coarse = rounded_down(self._sites_of(coordinate_map_key).coords, coarse_stride)
            self._sites[key], _ = distinct_sites(coarse)
        return key

    def origin(self) -> Key:
        """The key of a global pool's output, which has a site for each sample, in their order."""
        key = Key([0] * self.D)
        if key not in self._sites:
            everything = [*(sites.coords for sites in self._sites.values()), *self._fields.values()]
            if not everything:
                raise ValueError("the coordinate manager has no coordinates yet")
            samples = torch.cat([coordinates[:, 0].long() for coordinates in everything]).unique()
            self._sites[key], _ = distinct_sites(_at_origin(samples, self.D))
        return key

    def size(self, coordinate_map_key: Key) -> int:
        """The number of sites in a set.

        Args:
            coordinate_map_key: the set.
        """
        return len(self._sites_of(coordinate_map_key).coords)

    def number_of_unique_batch_indices(self) -> int:
        """The number of samples that have a site."""
        return self.size(self.origin())

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        """A copy of a set's coordinates: `[N, 1 + D]` int32, the sample first.

        Args:
            coords_key_or_tensor_strides: its key, or a tensor stride for the first such set.
        """
        return self._sites_of(self._key_of(coords_key_or_tensor_strides)).coords.int()

    def get_coordinate_field(self, coords_key_or_tensor_strides: Key) -> Tensor:
        """A copy of a `TensorField`'s points.

        Args:
            coords_key_or_tensor_strides: their key.
        """
        return self._points_of(coords_key_or_tensor_strides).clone()

    def origin_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        """The indices of the batch's samples, and a set's rows for each index from 0 to the last.

        Args:
            key: the set.
        """
        return self._rows_by_sample(self._sites_of(key).coords)

    def origin_field_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        """As `origin_map`, for a `TensorField`.

        Args:
            key: its points.
        """
        return self._rows_by_sample(self._points_of(key))

    def stride_map(self, in_key: Key, stride_key: Key) -> tuple[Tensor, Tensor]:
        """The rows of a finer set, and the row of the coarser site that each is rounded down to.

        Args:
            in_key, stride_key: the finer set and the coarser one.
        """
        coarse, fine = pairs_of(self._cells_of(self._sites_of(in_key).coords, stride_key))
        return fine, coarse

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
        taps = self._neighbour_rows(in_key, out_key, kernel, is_transpose).unbind(1)
        pairs = [torch.stack(pairs_of(rows)).int() for rows in taps]
        return {tap: pair for tap, pair in enumerate(pairs) if pair.numel()}

    get_kernel_map = kernel_map

    def union_map(self, in_keys: Sequence[Key], out_key: Key) -> list[Tensor]:
        """Add the union of some sets. Gives `[2, N]` for each: its rows above the union's.

        Args:
            in_keys: the sets.
            out_key: is set to the union's key, which has the least of their tensor strides.
        """
        parts = [self._sites_of(key).coords for key in in_keys]
        sites, inverse = distinct_sites(torch.cat(parts), keep_order=True)
        strides = zip(*(key.get_tensor_stride() for key in in_keys), strict=True)
        out_key.set_key(*self._add(sites, list(map(min, strides)), "merge").get_key())
        return [torch.stack(pairs_of(rows)[::-1]) for rows in inverse.split(list(map(len, parts)))]

    def interpolation_map_weight(self, key: Key, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each site at a corner of a point's cell: the site's row, the point's, and a weight.

        Args:
            key: the set of sites.
            samples: `[P, 1 + D]` real points, the sample first.
        """
        rows, weights = self._corner_rows(key, samples)
        site_rows, places = pairs_of(rows.flatten())
        return site_rows.int(), (places // rows.shape[1]).int(), weights.flatten()[places]

    def __repr__(self) -> str:
        sets = ", ".join(f"{key.get_key()}: {self.size(key)} sites" for key in self._sites)
        return f"CoordinateManager({sets})"

    # The rest serves the layers of this package.

    def _sites_of(self, key: Key) -> ops.SparseTensor:
        if key not in self._sites:
            raise ValueError(f"{key} is not in this {self}")
        return self._sites[key]

    def _points_of(self, key: Key) -> Tensor:
        if key not in self._fields:
            raise ValueError(f"{key} is not that of a TensorField in this coordinate manager")
        return self._fields[key]

    def _add(self, sites: ops.SparseTensor, tensor_stride: Sequence[int], string_id: str) -> Key:
        key = _unused_key(tensor_stride, string_id, self._sites)
        self._sites[key] = sites
        return key

    def _output_key(self, key: Key, kernel: KernelGenerator, is_transpose: bool) -> Key:
        """The sites that a layer writes when its caller names none."""
        if not is_transpose and not kernel.expand_coordinates:
            return self.stride(key, kernel.kernel_stride)
        own_stride = key.get_tensor_stride()
        if not is_transpose:
            stride = list(map(operator.mul, own_stride, kernel.kernel_stride))
            reached = shifted(self._sites_of(key).coords, offsets_of(kernel, own_stride))
            reached = reached[(reached == rounded_down(reached, stride)).all(1)]
        else:
            if any(map(operator.mod, own_stride, kernel.kernel_stride)):
                raise ValueError(
                    f"the stride {kernel.kernel_stride} of a transposed layer must divide "
                    f"its input's tensor_stride {own_stride}"
                )
            stride = list(map(operator.floordiv, own_stride, kernel.kernel_stride))
            if Key(stride) in self._sites and not kernel.expand_coordinates:
                return Key(stride)
            reached = shifted(self._sites_of(key).coords, offsets_of(kernel, stride))
        return self._add(distinct_sites(reached)[0], stride, "")

    def _neighbour_rows(
        self, in_key: Key, out_key: Key, kernel: KernelGenerator, is_transpose: bool
    ) -> Tensor:
        """`[output sites, taps]`: the input row that each tap reads, or -1."""
        offsets = offsets_of(kernel, (out_key if is_transpose else in_key).get_tensor_stride())
        if is_transpose:
            offsets = [tuple(-shift for shift in offset) for offset in offsets]
        name = (in_key, out_key, *offsets)
        if name not in self._neighbours:
            with torch.inference_mode(False):  # a later pass may save the rows for its gradient
                wanted = shifted(self._sites_of(out_key).coords, offsets)
                rows = ops.find_rows(self._sites_of(in_key), wanted)
                self._neighbours[name] = rows.view(-1, len(offsets))
        return self._neighbours[name]

    def _cells_of(self, coordinates: Tensor, key: Key) -> Tensor:
        """The row of the site that each point is rounded down to, or -1."""
        cells = rounded_down(coordinates, key.get_tensor_stride())
        return ops.find_rows(self._sites_of(key), cells)

    def _corner_rows(self, key: Key, points: Tensor) -> tuple[Tensor, Tensor]:
        """`[P, 2**D]` each: the rows of the corners of the points' cells, or -1; their weights."""
        self._check(points)
        corners, weights = corners_around(points, key.get_tensor_stride())
        return ops.find_rows(self._sites_of(key), corners).view(weights.shape), weights

    def _samples_of(self, key: Key, is_field: bool) -> ops.SparseTensor:
        """The rows of a set or a field along one axis, in samples numbered as `origin`'s rows."""
        if (key, is_field) not in self._by_sample:
            coordinates = self._points_of(key) if is_field else self._sites_of(key).coords
            samples = self._cells_of(coordinates, self.origin())
            if (samples < 0).any():
                raise ValueError(
                    "the tensor has a sample that its coordinate manager lacked at the first "
                    "global pool; use a new manager for each batch"
                )
            coords = torch.stack([samples, torch.arange(len(samples), device=samples.device)], 1)
            self._by_sample[key, is_field] = ops.SparseTensor(
                placeholder(coords), coords, batch_size=self.number_of_unique_batch_indices()
            )
        return self._by_sample[key, is_field]

    def _rows_by_sample(self, coordinates: Tensor) -> tuple[Tensor, list[Tensor]]:
        indices = self._sites_of(self.origin()).coords[:, 0].clone()
        samples = coordinates[:, 0].long()
        counts = samples.bincount(minlength=max(indices.tolist(), default=-1) + 1).tolist()
        return indices, list(samples.argsort(stable=True).split(counts)) if counts else []

    def _key_of(self, key_or_stride: Any) -> Key:
        if isinstance(key_or_stride, Key):
            return key_or_stride
        stride = self._per_axis(key_or_stride)
        return next((key for key in self._sites if key.get_tensor_stride() == stride), Key(stride))

    def _per_axis(self, stride: Any) -> list[int]:
        return list(ops.per_axis("a stride", stride, self.D, least=0))

    def _check(self, coordinates: Tensor) -> None:
        if not isinstance(coordinates, Tensor):
            raise TypeError(f"coordinates must be a torch.Tensor, got {type(coordinates).__name__}")
        if coordinates.shape[1:] != (1 + self.D,):
            raise ValueError(
                f"coordinates must have the sample index and {self.D} more columns, "
                f"got shape {list(coordinates.shape)}"
            )


def _unused_key(tensor_stride: Sequence[int], string_id: str, taken: Container[Key]) -> Key:
    texts = itertools.chain([string_id], (f"{string_id}-{n}" for n in itertools.count(1)))
    return next(key for text in texts if (key := Key(tensor_stride, text)) not in taken)


def _at_origin(samples: Tensor, dim: int) -> Tensor:
    return torch.nn.functional.pad(samples[:, None], (0, dim))
