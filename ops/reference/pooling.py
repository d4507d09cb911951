import torch
from torch import Tensor

from ..common.precision import widen


def sum_pool(features: Tensor, plan: Tensor, rows: int) -> Tensor:
    return _sum(features[plan[0]], plan[1], rows)


def max_pool(
    features: Tensor, plan: Tensor, rows: int, floor_at_zero: bool
) -> tuple[Tensor, Tensor]:
    sources, targets, _ = plan
    values = features[sources]
    index = targets[:, None].expand_as(values)
    pooled = features.new_zeros(rows, features.shape[1])
    pooled.scatter_reduce_(0, index, values, "amax", include_self=floor_at_zero)
    wins = (values == pooled[targets]) | values.isnan()
    if floor_at_zero:
        wins &= values != 0
    # The first winning pair; one past the last pair stands for none.
    none = len(sources)
    pairs = torch.arange(none, device=plan.device)[:, None].where(wins, none)
    first = torch.full_like(pooled, none, dtype=torch.int64).scatter_reduce_(
        0, index, pairs, "amin"
    )
    return pooled, torch.cat([sources, sources.new_tensor([-1])])[first].int()


def max_pool_grad(grad: Tensor, winners: Tensor, reverse: Tensor, rows: int) -> Tensor:
    windows, inputs, _ = reverse
    return _sum(grad[windows].where(winners[windows] == inputs[:, None], 0), inputs, rows)


def max_pool_tied_grad(grad: Tensor, features: Tensor, pooled: Tensor, reverse: Tensor) -> Tensor:
    windows, inputs, _ = reverse
    return _sum(grad[windows].where(features[inputs] == pooled[windows], 0), inputs, len(features))


def _sum(values: Tensor, targets: Tensor, rows: int) -> Tensor:
    # Each device has one way to accumulate that uses no atomics, and so repeats exactly.
    if values.is_cpu:
        total = values.new_zeros(rows, values.shape[1], dtype=torch.float64)
        return total.index_add_(0, targets, values.double()).to(values.dtype)
    total = widen(values.new_zeros(rows, values.shape[1]))
    return total.index_put_((targets,), widen(values), accumulate=True).to(values.dtype)
