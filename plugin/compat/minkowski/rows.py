"""What `SparseTensor` and `TensorField` share: rows of features, with their key in a manager."""

import builtins
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..checks import FailedCheck, FailedTypeCheck
from .keys import CoordinateMapKey
from .manager import CoordinateManager
from .sharing import manager_for_new_tensor

AnyRows = TypeVar("AnyRows", bound="Rows")
Arithmetic = Callable[[Tensor, Any], Tensor]


class Rows:
    """Features, with a row for each site or point.

    Programs read and assign `_F`, `_C` and `_manager`, so those have MinkowskiEngine's names.
    """

    _F: Tensor
    _C: Tensor | None
    _manager: CoordinateManager

    @property
    def F(self) -> Tensor:
        """The `[N, C]` features."""
        return self._F

    @property
    def C(self) -> Tensor:
        """The `[N, 1 + D]` coordinates, the sample first, in the units of the finest grid."""
        if self._C is None:
            self._C = self._fetch_coordinates()
        return self._C

    @property
    def D(self) -> int:
        """The number of spatial axes."""
        return self._manager.D

    features, coordinates, dimension = F, C, D

    @property
    def coordinate_manager(self) -> CoordinateManager:
        """The manager that holds the coordinates."""
        return self._manager

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        """The name of the coordinates in the manager."""
        raise NotImplementedError

    @property
    def tensor_stride(self) -> list[int]:
        """The distance between neighbouring sites along each axis."""
        return self.coordinate_key.get_tensor_stride()

    @property
    def decomposition_permutations(self) -> list[Tensor]:
        """The rows of each sample, from sample 0 to the last."""
        raise NotImplementedError

    @property
    def _batchwise_row_indices(self) -> list[Tensor]:
        return self.decomposition_permutations

    @property
    def decomposed_features(self) -> list[Tensor]:
        """The features of each sample."""
        return [self._F[rows] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates(self) -> list[Tensor]:
        """The coordinates of each sample, without the sample's column."""
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[Tensor], list[Tensor]]:
        """Both lists."""
        return self.decomposed_coordinates, self.decomposed_features

    def features_at(self, batch_index: int) -> Tensor:
        """One sample's features.

        Args:
            batch_index: the sample.
        """
        return self._F[self.decomposition_permutations[batch_index]]

    def coordinates_at(self, batch_index: int) -> Tensor:
        """One sample's coordinates, without the sample's column.

        Args:
            batch_index: the sample.
        """
        return self.C[self.decomposition_permutations[batch_index], 1:]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[Tensor, Tensor]:
        """One sample's coordinates and its features.

        Args:
            batch_index: the sample.
        """
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    @property
    def shape(self) -> torch.Size:
        """That of the features."""
        return self._F.shape

    @property
    def device(self) -> torch.device:
        """That of the features."""
        return self._F.device

    @property
    def dtype(self) -> torch.dtype:
        """That of the features."""
        return self._F.dtype

    @property
    def requires_grad(self) -> bool:
        """Whether the features require a gradient."""
        return self._F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> None:
        """Set whether the features require a gradient.

        Args:
            requires_grad: whether they do.
        """
        self._F.requires_grad_(requires_grad)

    def size(self) -> torch.Size:
        """The shape of the features."""
        return self._F.shape

    def get_device(self) -> int:
        """The index of the features' GPU, or -1."""
        return self._F.get_device()

    def float(self: AnyRows) -> AnyRows:
        """Convert this tensor's own features to float32, and return it."""
        self._F = self._F.float()
        return self

    def double(self: AnyRows) -> AnyRows:
        """Convert this tensor's own features to float64, and return it."""
        self._F = self._F.double()
        return self

    def detach(self: AnyRows) -> AnyRows:
        """Detach this tensor's own features from autograd's graph, and return it."""
        self._F = self._F.detach()
        return self

    def __len__(self) -> int:
        return len(self._F)

    def __add__(self: AnyRows, other: Any) -> AnyRows:
        return self._combine(other, operator.add)

    def __sub__(self: AnyRows, other: Any) -> AnyRows:
        return self._combine(other, operator.sub)

    def __mul__(self: AnyRows, other: Any) -> AnyRows:
        return self._combine(other, operator.mul)

    def __truediv__(self: AnyRows, other: Any) -> AnyRows:
        return self._combine(other, operator.truediv)

    def __pow__(self: AnyRows, power: builtins.float) -> AnyRows:
        return self._with(self._F**power)

    def __iadd__(self: AnyRows, other: Any) -> AnyRows:
        self._F += self._operand(other)
        return self

    def __isub__(self: AnyRows, other: Any) -> AnyRows:
        self._F -= self._operand(other)
        return self

    def __imul__(self: AnyRows, other: Any) -> AnyRows:
        self._F *= self._operand(other)
        return self

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(\n  coordinates={self.C}\n  features={self._F}\n"
            f"  key={self.coordinate_key}\n  spatial dimension={self.D})"
        )

    def _start(
        self,
        features: Tensor,
        coordinates: Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        device: Any,
    ) -> Tensor | None:
        """Check what a constructor was given, and keep it. Returns the coordinates, if any."""
        for name, value in (("features", features), ("coordinates", coordinates)):
            if value is not None and not isinstance(value, Tensor):
                raise FailedTypeCheck(f"{name} must be a torch.Tensor, got {type(value).__name__}")
            if value is not None and value.dim() != 2:
                raise FailedCheck(f"{name} must be a matrix, got shape {list(value.shape)}")
        self._F, self._C = features if device is None else features.to(device), None
        if coordinates is None and key is not None and manager is not None:
            self._manager = manager
            return None
        if coordinates is None or key is not None:
            raise FailedCheck("give either coordinates, or a key with its coordinate_manager")
        if len(features) != len(coordinates):
            raise FailedCheck(f"got {len(features)} rows of features for {len(coordinates)} points")
        self._manager = manager or manager_for_new_tensor(coordinates.shape[1] - 1)
        return coordinates.to(self._F.device)

    def _fetch_coordinates(self) -> Tensor:
        raise NotImplementedError

    def _with(self: AnyRows, features: Tensor) -> AnyRows:
        """Other features on the same sites or points."""
        raise NotImplementedError

    def _combine(self: AnyRows, other: Any, operation: Arithmetic) -> AnyRows:
        return self._with(operation(self._F, self._operand(other)))

    def _operand(self, other: Any) -> Any:
        """The features of a tensor with the same rows; a torch tensor or a number as it is."""
        if not isinstance(other, Rows):
            return other
        check_same_manager(self, other)
        if type(other)._with is not type(self)._with:
            raise FailedTypeCheck("a SparseTensor and a TensorField cannot be combined")
        if other.coordinate_key != self.coordinate_key:
            raise FailedCheck(
                "the tensors must have the same coordinate_map_key, "
                f"got {self.coordinate_key} and {other.coordinate_key}"
            )
        return other._F


def check_same_manager(first: Rows, second: Rows) -> None:
    if first._manager is not second._manager:
        raise FailedCheck(
            "the tensors must share a coordinate manager; "
            "make the second with coordinate_manager=first.coordinate_manager"
        )


def map_features(input: AnyRows, function: Callable[[Tensor], Tensor]) -> AnyRows:
    """Apply `function` to the features of a `SparseTensor` or a `TensorField`."""
    if not isinstance(input, Rows):
        raise FailedTypeCheck(
            f"expected a SparseTensor or a TensorField, got {type(input).__name__}"
        )
    return input._with(function(input._F))
