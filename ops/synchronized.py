"""Batch normalisation over all ranks. Every rank takes part in each exchange, even with no rows."""

from typing import Any

import torch
from torch import Tensor, distributed

from .interface import Norm


def pooled_moments(
    mean: Tensor, variance: Tensor, rows: int, group: Any
) -> tuple[Tensor, Tensor, int]:
    mean64 = mean.double()
    sums = torch.cat([mean64, variance.double() + mean64.square(), mean64.new_ones(1)]) * rows
    distributed.all_reduce(sums, group=group)
    rows = int(sums[-1])
    mean64, squares = (sums[:-1] / max(rows, 1)).chunk(2)
    return mean64.to(mean.dtype), (squares - mean64.square()).clamp(min=0).to(mean.dtype), rows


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
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        features, weight, bias = ctx.saved_tensors
        mean, variance, eps, slope, row_share, kernels, group = ctx.settings
        norm = Norm(mean, variance, weight, bias, eps, slope)
        own = kernels.normalize_affine_grads(grad, features, norm)
        totals = torch.stack(own)
        distributed.all_reduce(totals, group=group)
        grads = (kernels.normalize_input_grad(grad, features, norm, *totals, row_share), *own)
        wanted = zip(grads, ctx.needs_input_grad, strict=False)
        return *(g if needed else None for g, needed in wanted), *[None] * len(ctx.settings)
