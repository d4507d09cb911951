"""Norms over the batch, and over each sample."""

from typing import Any

import torch
from torch import nn

from sparselight import ops

from ...nn import apply_batch_norm
from .per_sample import by_sample
from .rows import AnyRows, map_features
from .windowed import MinkowskiModuleBase


class MinkowskiBatchNorm(nn.Module):
    """Batch norm over the active sites. Its state belongs to the child `bn`, a `BatchNorm1d`.

    Args:
        num_features, eps, momentum, affine, track_running_stats: as in `torch.nn.BatchNorm1d`.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn: nn.Module = nn.BatchNorm1d(
            num_features, eps, momentum, affine, track_running_stats
        )

    def forward(self, input: AnyRows) -> AnyRows:
        """Normalise the features.

        Args:
            input: a `SparseTensor` or a `TensorField`.
        """
        return map_features(input, lambda features: apply_batch_norm(self.bn, features))


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """A `MinkowskiBatchNorm` whose training statistics are taken over all ranks.

    Args:
        process_group: the ranks; by default, all.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self.bn = nn.SyncBatchNorm.convert_sync_batchnorm(self.bn, process_group)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replace each `MinkowskiBatchNorm` in a model by this class, with the same state.

        Args:
            module: the model, which is changed and returned.
            process_group: the ranks; by default, all.
        """
        if isinstance(module, MinkowskiBatchNorm):
            converted = cls(1).train(module.training)
            converted.bn = nn.SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)
            return converted
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Normalises each channel over the sites of each sample. `weight` and `bias` are `[1, C]`.

    Args:
        num_features: the width of the input and of the output.
    """

    eps = 1e-8

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: AnyRows) -> AnyRows:
        """Normalise the features.

        Args:
            input: `[N, num_features]` features.
        """
        x = by_sample(input)
        x = x.with_features(x.features.to(torch.promote_types(x.dtype, torch.float32)))
        centred = x.features - ops.broadcast(ops.global_avg_pool(x), x).features
        variance = ops.global_avg_pool(x.with_features(centred.square()))
        scale = ops.broadcast((variance + self.eps).rsqrt(), x).features
        return input._with((centred * scale * self.weight + self.bias).to(input.dtype))

    def extra_repr(self) -> str:
        return str(self.num_features)


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    """A `MinkowskiInstanceNorm` that adds 1e-6 to the variance, not 1e-8."""

    eps = 1e-6
