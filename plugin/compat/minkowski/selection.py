"""Layers that drop sites, unite them, or read between them."""

from typing import Any

from torch import Tensor

from sparselight import ops

from ..checks import FailedCheck
from ..placeholder import placeholder
from .functions import MinkowskiInterpolationFunction
from .keys import CoordinateMapKey
from .rows import check_same_manager
from .tensors import SparseTensor, require_sparse
from .windowed import MinkowskiModuleBase


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the sites that a mask selects, in their order."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        """The kept sites and their features.

        Args:
            input: `[N, C]` features.
            mask: `[N]` booleans, true for the rows to keep.
        """
        require_sparse(input)
        sets = input.coordinate_manager.sets
        x = sets.sites_of(input.coordinate_map_key).with_features(input.F)
        kept = ops.prune(x, mask.to(input.device))
        sites = kept.with_features(placeholder(kept.coords))
        key = sets.add(sites, input.tensor_stride, "pruned")
        return input._on(key, kept.features)


class MinkowskiUnion(MinkowskiModuleBase):
    """Adds tensors on the union of their sites."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        """The sum, under a new key.

        Args:
            *inputs: two or more tensors of one width and one manager.
        """
        if len(inputs) < 2:
            raise FailedCheck(f"a union needs at least two tensors, got {len(inputs)}")
        first = inputs[0]
        for input in inputs:
            require_sparse(input)
            check_same_manager(first, input)
        manager, key = first.coordinate_manager, CoordinateMapKey(1 + first.D)
        maps = manager.union_map([input.coordinate_map_key for input in inputs], key)
        total = first.F.new_zeros(manager.size(key), first.shape[1])
        for input, (_, rows) in zip(inputs, maps, strict=True):
            total.index_add_(0, rows, input.F)
        return first._on(key, total)


class MinkowskiInterpolation(MinkowskiModuleBase):
    """Reads features at real-valued points, as `SparseTensor.features_at_coordinates` does.

    Args:
        return_kernel_map: also return the sites' and the points' rows of each pair that was used.
        return_weights: also return the weight of each pair.
    """

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        """`[P, C]` features, alone or at the start of a tuple.

        Args:
            input: `[N, C]` features.
            tfield: `[P, 1 + D]` real points, the sample first.
        """
        require_sparse(input)
        if not (self.return_kernel_map or self.return_weights):
            return input.features_at_coordinates(tfield)
        features, site_rows, point_rows, weights = MinkowskiInterpolationFunction.apply(
            input.F, tfield, input.coordinate_map_key, input.coordinate_manager
        )
        results: list[Any] = [features]
        if self.return_kernel_map:
            results.append((site_rows, point_rows))
        if self.return_weights:
            results.append(weights)
        return tuple(results)
