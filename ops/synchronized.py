"""Batch normalisation over all ranks. Every rank takes part in each exchange, even with no rows."""

from typing import Any

import torch
from torch import Tensor, distributed

from .checks import check_norm
from .interface import Norm
from .transforms import UnsupportedTransform


def pooled_moments(
    mean: Tensor, variance: Tensor, rows: int, group: Any
) -> tuple[Tensor, Tensor, int]:
    """The moments and the number of all ranks' rows."""
    own = torch.cat(
        [mean.double(), variance.double(), mean.new_full((1,), rows, dtype=torch.float64)]
    )
    by_rank = own.new_zeros(distributed.get_world_size(group), len(own))
    by_rank[distributed.get_rank(group)] = own
    distributed.all_reduce(by_rank, group=group)
    rows = int(by_rank[:, -1].sum())
    shares = by_rank[:, -1:] / max(rows, 1)
    means, variances = by_rank[:, :-1].chunk(2, dim=1)
    pooled = (shares * means).sum(0)
    # Measured from the pooled mean: a sum of plain squares would drown a small variance.
    spread = (shares * (variances + (means - pooled).square())).sum(0)
    return pooled.to(mean.dtype), spread.to(mean.dtype), rows


def normalize(*arguments: Any) -> Tensor:
    output: Tensor = _Normalize.apply(*arguments)
    return output


class _Normalize(torch.autograd.Function):
    """A process group cannot be an argument of a custom op."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Any, bias: Any, *settings: Any) -> Any:
        mean, variance, eps, slope, _, kernels, _ = ctx.settings = settings
        ctx.save_for_backward(features, weight, bias)
        return kernels.normalize(features, Norm(mean, variance, weight, bias, eps, slope))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise UnsupportedTransform("create_graph=True through synchronised batch norm")
        features, weight, bias = ctx.saved_tensors
        mean, variance, eps, slope, row_share, kernels, group = ctx.settings
        norm = Norm(mean, variance, weight, bias, eps, slope)
        check_norm(features, norm, grad)
        own = kernels.normalize_affine_grads(grad, features, norm)
        totals = torch.stack(own)
        distributed.all_reduce(totals, group=group)
        grads = (kernels.normalize_input_grad(grad, features, norm, *totals, row_share), *own)
        wanted = zip(grads, ctx.needs_input_grad, strict=False)
        return *(g if needed else None for g, needed in wanted), *[None] * len(ctx.settings)
