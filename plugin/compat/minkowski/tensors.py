"""Features on sites, and features on real-valued points. Each converts to the other."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from ..checks import FailedCheck, FailedTypeCheck
from .keys import CoordinateMapKey
from .manager import CoordinateManager
from .options import SparseTensorQuantizationMode as Mode
from .rows import Arithmetic, Rows, check_same_manager
from .sites import blend_corners, corners_around, first_rows, merge_rows, rounded_down

_REDUCTIONS = {
    Mode.RANDOM_SUBSAMPLE: "first",
    Mode.UNWEIGHTED_AVERAGE: "mean",
    Mode.UNWEIGHTED_SUM: "sum",
    Mode.MAX_POOL: "max",
}


class SparseTensor(Rows):
    """Features on the active sites of an unbounded grid.

    Make one from `coordinates`, or on another's sites from its key and manager. `+`, `-`, `*` and
    `/` work on the union of two tensors' sites; the forms in place need the same sites.

    Args:
        features: `[P, C]`.
        coordinates: `[P, 1 + D]`, the sample first. They are rounded down, and may be negative.
            Sites come in the order of their first rows.
        tensor_stride: the distance between neighbouring sites, as one number or one for each axis.
        coordinate_map_key: the sites of another tensor, in place of `coordinates`.
        coordinate_manager: that tensor's manager, or the one to add `coordinates` to.
        quantization_mode: how to merge the features of equal coordinates.
        allocator_type, minkowski_algorithm: change no result, and have no effect here.
        requires_grad: sets that of the features.
        device: where to move the features. The coordinates follow them.

    Attributes:
        unique_index: for a tensor made from `coordinates`, the first row of each site.
        inverse_mapping: likewise, the site of each row.

    >>> coordinates = torch.tensor([[0, 5], [0, -1], [0, 5]])
    >>> x = SparseTensor(torch.tensor([[1.0], [2.0], [3.0]]), coordinates)
    >>> x.C.tolist(), x.F.tolist()
    ([[0, 5], [0, -1]], [[1.0], [2.0]])
    """

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self.quantization_mode = quantization_mode
        points = self._start(features, coordinates, coordinate_map_key, coordinate_manager, device)
        if points is not None:
            self.coordinate_map_key, rows = self._manager.insert_and_map(points, tensor_stride)
            self.unique_index, self.inverse_mapping = rows
            self._F = _merged(self._F, self.inverse_mapping, len(rows[0]), quantization_mode)
        elif coordinate_map_key is not None:
            self.coordinate_map_key = coordinate_map_key
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        """The same as `coordinate_map_key`."""
        return self.coordinate_map_key

    @cached_property
    def decomposition_permutations(self) -> list[Tensor]:
        """The rows of each sample, from sample 0 to the last."""
        with torch.inference_mode(False):  # a later pass may save the rows for its gradient
            return self._manager.origin_map(self.coordinate_map_key)[1]

    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Write the features into a dense `[batch, C, *size]` grid of zeros.

        Args:
            shape: the grid's; its channels are ignored. By default it ends at the last site.
            min_coordinate: `[D]`, the position of the grid's first cell. By default it is 0.
            contract_stride: give one cell to each tensor stride, not to each unit.

        Returns:
            The grid; `min_coordinate`, or else the sites' least, as `[1, D]`; the tensor stride.
        """
        coords, least = self._grid_coordinates(min_coordinate, contract_stride)
        if shape is None and len(self) == 0:
            raise FailedCheck("a tensor without sites needs a shape to be made dense")
        samples, _, *size = shape or [int(coords[:, 0].max()) + 1, None]
        size = size or (coords[:, 1:].amax(0) + 1).tolist()
        if (coords[:, 1:] < 0).any():
            raise FailedCheck(
                f"a site has a negative position in the dense grid, which starts at "
                f"{0 if min_coordinate is None else least.tolist()}; pass a lower min_coordinate"
            )
        if (coords >= coords.new_tensor([samples, *size])).any():
            raise FailedCheck(f"a site lies outside the shape {list(shape)}")
        grid = self._F.new_zeros(samples, self._F.shape[1], *size)
        grid.movedim(1, -1)[coords.unbind(1)] = self._F
        return grid, least, torch.tensor(self.tensor_stride, dtype=torch.int32)

    def sparse(
        self, min_coords: Any = None, max_coords: Any = None, contract_coords: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The features as torch's sparse tensor of `[batch, *size, C]`.

        Args:
            min_coords: `[D]`, the position of its first cell. By default, the sites' least.
            max_coords: `[D]`, that of its last cell. By default, the sites' greatest.
            contract_coords: give one cell to each tensor stride, not to each unit.

        Returns:
            That tensor; `min_coords` in its cells, as `[1, D]`; the tensor stride.
        """
        first = self.C[:, 1:].amin(0) if min_coords is None else min_coords
        coords, least = self._grid_coordinates(first, contract_coords)
        stride = least.new_tensor(self.tensor_stride)
        cell = stride if contract_coords else 1
        size = coords.amax(0) + 1
        if max_coords is not None:
            size[1:] = (torch.as_tensor(max_coords).to(least) - least)[0] // cell + 1
        shape = (*size.tolist(), self._F.shape[1])
        result = torch.sparse_coo_tensor(coords.T, self._F, shape, check_invariants=True)
        return result, least // cell, stride.cpu()

    def slice(self, X: "SparseTensor | TensorField") -> "TensorField":
        """Give each point of `X` the features of the site that it is rounded down to.

        Args:
            X: a `TensorField`, or a `SparseTensor` that was made from coordinates and has these
                sites. A point whose site was pruned gets zeros.
        """
        check_same_manager(self, X)
        if isinstance(X, TensorField):
            return X._with(ops.take_rows(self._F, X.inverse_mapping(self.coordinate_map_key)))
        if X.coordinate_map_key != self.coordinate_map_key or not hasattr(X, "inverse_mapping"):
            raise FailedCheck("slice needs the tensor that was made from these sites' coordinates")
        return TensorField(
            ops.take_rows(self._F, X.inverse_mapping),
            self.C[X.inverse_mapping],
            coordinate_manager=self._manager,
            quantization_mode=self.quantization_mode,
        )

    def cat_slice(self, X: "TensorField") -> "TensorField":
        """As `slice`, with the features of `X` joined on behind.

        Args:
            X: the points.
        """
        sliced = self.slice(X)
        return sliced._with(torch.cat([sliced.F, X.F], dim=1))

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """`[P, C]` features, linear along each axis between the sites. Inactive ones count as zero.

        Args:
            query_coordinates: `[P, 1 + D]` real points, the sample first. They get no gradient.
        """
        corners = self._manager.sets.corner_rows(self.coordinate_map_key, query_coordinates)
        return blend_corners(self._F, *corners)

    def interpolate(self, X: "TensorField") -> "TensorField":
        """`features_at_coordinates` on the points of a field.

        Args:
            X: the field.
        """
        return X._with(self.features_at_coordinates(X.C))

    def _fetch_coordinates(self) -> Tensor:
        return self._manager.get_coordinates(self.coordinate_map_key)

    def _with(self, features: Tensor) -> "SparseTensor":
        return self._on(self.coordinate_map_key, features)

    def _on(self, key: CoordinateMapKey, features: Tensor) -> "SparseTensor":
        """Features on another set of sites of the same manager."""
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=self._manager)

    def _combine(self, other: Any, operation: Arithmetic) -> "SparseTensor":
        if not isinstance(other, SparseTensor) or other.coordinate_key == self.coordinate_key:
            return super()._combine(other, operation)
        check_same_manager(self, other)
        key = CoordinateMapKey(1 + self.D)
        (_, own_rows), (_, other_rows) = self._manager.union_map(
            [self.coordinate_map_key, other.coordinate_map_key], key
        )
        # As in MinkowskiEngine, a site that only this tensor has keeps its features, even for `*`.
        features = self._F.new_zeros(self._manager.size(key), self._F.shape[1])
        features = features.index_copy(0, own_rows, self._F)
        combined = operation(features.index_select(0, other_rows), other._F)
        return self._on(key, features.to(combined.dtype).index_copy(0, other_rows, combined))

    def _grid_coordinates(self, first: Any, contract: bool) -> tuple[Tensor, Tensor]:
        """The sites as cells of a grid that starts at `first` or 0; `first` or the least site."""
        coords = self.C.long()
        stride = coords.new_tensor(self.tensor_stride).clamp(min=1)
        if first is None:
            least = (
                self.C[:, 1:].amin(0, keepdim=True) if len(self) else self.C.new_zeros(1, self.D)
            )
        else:
            least = torch.as_tensor(first).to(self.C).reshape(1, -1).expand(1, self.D)
            if (least % stride).any():
                raise FailedCheck(
                    f"the least coordinates {least[0].tolist()} must be multiples of "
                    f"the tensor_stride {self.tensor_stride}"
                )
            coords[:, 1:] -= least
        if contract:
            coords[:, 1:] //= stride
        return coords, least


class TensorField(Rows):
    """Features on real-valued points, which `sparse` merges into sites and `slice` reads back.

    Args:
        features: `[P, C]`.
        coordinates: `[P, 1 + D]` real numbers in units of the finest grid, the sample first.
        tensor_stride: part of the points' key.
        coordinate_field_map_key: the points of another field, in place of `coordinates`.
        coordinate_manager: that field's manager, or the one to add `coordinates` to.
        quantization_mode: how `sparse` merges the features of the points on one site.
        allocator_type, minkowski_algorithm: change no result, and have no effect here.
        requires_grad: sets that of the features.
        device: where to move the features. The coordinates follow them.

    >>> field = TensorField(torch.tensor([[1.0], [3.0]]), torch.tensor([[0, 0.2], [0, 0.7]]))
    >>> field.sparse().slice(field).F.tolist()
    [[2.0], [2.0]]
    """

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: Any = None,
        minkowski_algorithm: Any = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        self.quantization_mode = quantization_mode
        key = coordinate_field_map_key
        self._C = self._start(features, coordinates, key, coordinate_manager, device)
        if self._C is not None:
            self.coordinate_field_map_key = self._manager.insert_field(self._C, tensor_stride)
        elif key is not None:
            self.coordinate_field_map_key = key
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        """The same as `coordinate_field_map_key`."""
        return self.coordinate_field_map_key

    @cached_property
    def decomposition_permutations(self) -> list[Tensor]:
        """The rows of each sample, from sample 0 to the last."""
        with torch.inference_mode(False):  # a later pass may save the rows for its gradient
            return self._manager.origin_field_map(self.coordinate_field_map_key)[1]

    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        """Merge the points into the sites that they are rounded down to.

        Args:
            tensor_stride: the distance between the new sites, as one number or one for each axis.
            coordinate_map_key: sites to use instead. One without a point gets zeros.
            quantization_mode: replaces the field's own.
        """
        manager, key = self._manager, coordinate_map_key
        if key is None:
            stride = ops.per_axis("tensor_stride", tensor_stride, self.D)
            cells = rounded_down(manager.sets.points_of(self.coordinate_key), stride)
            key, (_, rows) = manager.insert_and_map(cells, stride)
            mode = quantization_mode or self.quantization_mode
            features = _merged(self._F, rows, manager.size(key), mode)
        else:
            reduce = _reduction(quantization_mode or self.quantization_mode)
            features = merge_rows(self._F, self.inverse_mapping(key), manager.size(key), reduce)
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)

    def splat(self) -> SparseTensor:
        """Share each point's features among the corners of its cell, with linear weights."""
        corners, weights = corners_around(self.C, [1] * self.D)
        shares = weights.to(self.dtype)[:, :, None] * self._F[:, None]
        return SparseTensor(
            shares.flatten(0, 1),
            corners,
            coordinate_manager=self._manager,
            quantization_mode=Mode.UNWEIGHTED_SUM,
        )

    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> Tensor:
        """The row of the site that each point is rounded down to, or -1.

        Args:
            sparse_tensor_map_key: a set of sites in the field's manager, of any stride.
        """
        points = self._manager.sets.points_of(self.coordinate_field_map_key)
        return self._manager.sets.cells_of(points, sparse_tensor_map_key)

    def _fetch_coordinates(self) -> Tensor:
        return self._manager.get_coordinate_field(self.coordinate_field_map_key)

    def _with(self, features: Tensor) -> "TensorField":
        return TensorField(
            features,
            coordinate_field_map_key=self.coordinate_field_map_key,
            coordinate_manager=self._manager,
            quantization_mode=self.quantization_mode,
        )


def require_sparse(input: Any, dimension: int | None = None) -> None:
    if not isinstance(input, SparseTensor):
        hint = "; call its sparse()" if isinstance(input, TensorField) else ""
        raise FailedTypeCheck(
            f"expected a MinkowskiEngine SparseTensor, got {type(input).__name__}{hint}"
        )
    if dimension not in (None, input.D):
        raise FailedCheck(f"expected an input with {dimension} spatial axes, got {input.D}")


def _merged(features: Tensor, sites: Tensor, count: int, mode: Mode) -> Tensor:
    """Merge rows into `count` sites that are numbered in the order of their first rows."""
    if count == len(features):
        return features.clone()  # as in MinkowskiEngine, later work in place spares the caller's
    if mode == Mode.RANDOM_SUBSAMPLE:
        return features.index_select(0, first_rows(sites, count))  # works for labels too
    return merge_rows(features, sites, count, _reduction(mode))


def _reduction(mode: Mode) -> str:
    if mode not in _REDUCTIONS:
        raise FailedCheck(
            f"{mode} cannot merge points that share a site; "
            f"use one of {', '.join(known.name for known in _REDUCTIONS)}"
        )
    return _REDUCTIONS[mode]
