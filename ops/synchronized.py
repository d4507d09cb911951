"""Batch normalisation over all ranks. Every rank takes part in each exchange, even with no rows.

The number of rows on all ranks stays on the device, since reading it would wait for the GPU.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from .common.checks import check_norm
from .common.interface import Backend, Norm
from .common.tracers import UnsupportedTransform
from .runtime.dispatch import eager


def pooled_moments(
    mean: Tensor, variance: Tensor, rows: int, group: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """From this rank's mean, biased variance and number of rows, those of all ranks together."""
    own = torch.cat(
        [mean.double(), variance.double(), mean.new_full((1,), rows, dtype=torch.float64)]
    )
    by_rank = own.new_zeros(distributed.get_world_size(group), len(own))
    by_rank[distributed.get_rank(group)] = own
    distributed.all_reduce(by_rank, group=group)
    all_rows = by_rank[:, -1].sum()
    shares = by_rank[:, -1:] / all_rows.clamp(min=1)
    means, variances = by_rank[:, :-1].chunk(2, dim=1)
    pooled = (shares * means).sum(0)
    # Measured from the pooled mean: a sum of plain squares would drown a small variance.
    spread = (shares * (variances + (means - pooled).square())).sum(0)
    return pooled.to(mean.dtype), spread.to(mean.dtype), all_rows


@eager
def update_running(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    rows: Tensor,
    momentum: float,
) -> None:
    """Move the running statistics towards the pooled ones, unless there are fewer than two rows."""
    if running_mean is None or running_var is None:
        return
    has_variance = rows >= 2
    unbiased = variance * (rows / (rows - 1))
    for running, new in ((running_mean, mean), (running_var, unbiased)):
        running.lerp_(new.to(running.dtype).where(has_variance, running), momentum)


class PooledSettings(NamedTuple):
    """The arguments of `normalize` that take no gradient."""

    mean: Tensor
    variance: Tensor
    eps: float
    negative_slope: float
    rows: Tensor  # on all ranks
    backend: Backend
    group: Any

    def norm(self, weight: Tensor | None, bias: Tensor | None) -> Norm:
        return Norm(self.mean, self.variance, weight, bias, self.eps, self.negative_slope)


def normalize(
    features: Tensor, weight: Tensor | None, bias: Tensor | None, settings: PooledSettings
) -> Tensor:
    """Normalise by pooled moments. The backward pass exchanges its sums with the other ranks."""
    output: Tensor = _Normalize.apply(features, weight, bias, settings)
    return output


class _Normalize(torch.autograd.Function):
    """Not a custom op, since a process group cannot be an argument of one."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        settings: PooledSettings,
    ) -> Tensor:
        ctx.settings = settings
        ctx.save_for_backward(features, weight, bias)
        return settings.backend.normalize(features, settings.norm(weight, bias))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise UnsupportedTransform("create_graph=True through synchronised batch norm")
        features, weight, bias = ctx.saved_tensors
        settings: PooledSettings = ctx.settings
        norm = settings.norm(weight, bias)
        check_norm(features, norm, grad)
        weight_grad, bias_grad = settings.backend.normalize_affine_grads(grad, features, norm)
        # The features' gradient needs the sums of all ranks; the parameters' stay this rank's own.
        totals = torch.stack([weight_grad, bias_grad])
        distributed.all_reduce(totals, group=settings.group)
        # A kernel takes each row's share as a number on the host, so it is applied here instead.
        means = totals / settings.rows.clamp(min=1)
        features_grad = settings.backend.normalize_input_grad(
            grad, features, norm, means[0], means[1], 1.0
        )
        grads = (features_grad, weight_grad, bias_grad, None)
        return tuple(
            g if needed else None for g, needed in zip(grads, ctx.needs_input_grad, strict=True)
        )
