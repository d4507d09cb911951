"""From all the rows of a sample to one, and back."""

from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from ..checks import FailedCheck
from .options import PoolingMode
from .rows import Rows
from .tensors import SparseTensor, TensorField, require_sparse
from .windowed import MinkowskiModuleBase

_POOLS = {"SUM": ops.global_sum_pool, "AVG": ops.global_avg_pool, "MAX": ops.global_max_pool}


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """Pools a `SparseTensor` or a `TensorField` to one row for each sample, in their order.

    The rows lie at the origin, with a tensor stride of 0.

    Args:
        mode: a global `PoolingMode`, which names the sum, the mean or the maximum.

    >>> coordinates = torch.tensor([[1, 0], [1, 4], [0, 2]])
    >>> x = SparseTensor(torch.tensor([[1.0], [3.0], [7.0]]), coordinates)
    >>> MinkowskiGlobalPooling()(x).F.flatten()
    tensor([7., 2.])
    """

    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX) -> None:
        super().__init__()
        self.pooling_mode = PoolingMode(mode)
        if not self.pooling_mode.name.startswith("GLOBAL"):
            raise FailedCheck(f"mode must be a global PoolingMode, got {self.pooling_mode.name}")

    def forward(self, input: SparseTensor | TensorField, coordinates: Any = None) -> SparseTensor:
        """Pool `[N, C]` features to `[samples, C]`.

        Args:
            input: the tensor.
            coordinates: None, or another global pool's output, or its key.
        """
        x, manager = by_sample(input), input.coordinate_manager
        key = manager.origin()
        if coordinates is not None and key != getattr(coordinates, "coordinate_key", coordinates):
            raise NotImplementedError("a global pool writes a site at the origin of each sample")
        features = _POOLS[self.pooling_mode.name.split("_")[1]](x)
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    """A `MinkowskiGlobalPooling` that takes the sum."""

    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    """A `MinkowskiGlobalPooling` that takes the mean."""


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    """A `MinkowskiGlobalPooling` that takes the maximum."""

    def __init__(self, mode: PoolingMode = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX) -> None:
        super().__init__(mode)


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Gives each site of its first input its sample's row of the second, a global pool's output."""

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        """A tensor on the sites of `input`.

        Args:
            input: `[N, C]` features.
            input_glob: a row for each sample, in their order.
        """
        require_sparse(input)
        require_sparse(input_glob)
        copied = ops.broadcast(input_glob.F, by_sample(input)).features
        return input._with(self._combine(input.F, copied))

    def _combine(self, own: Tensor, copied: Tensor) -> Tensor:
        return copied


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    """Adds to each site of its first input its sample's row of the second."""

    def _combine(self, own: Tensor, copied: Tensor) -> Tensor:
        return own + copied


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    """Multiplies each site of its first input by its sample's row of the second."""

    def _combine(self, own: Tensor, copied: Tensor) -> Tensor:
        return own * copied


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    """Joins behind each site of its first input its sample's row of the second."""

    def _combine(self, own: Tensor, copied: Tensor) -> Tensor:
        return torch.cat([own, copied], dim=1)


def by_sample(input: Rows) -> ops.SparseTensor:
    """The features in a tensor whose samples are the rows of a global pool's output."""
    if not isinstance(input, TensorField):
        require_sparse(input)
    rows = input.coordinate_manager.sets.samples_of(
        input.coordinate_key, isinstance(input, TensorField)
    )
    return rows.with_features(input.F)
