import torch
from torch import Tensor

from ..common.precision import cast, widen
from .library import call
from .memory import new_result


def sum_pool(features: Tensor, plan: Tensor, rows: int) -> Tensor:
    x = widen(features)
    output = new_result(x, rows, x.shape[1])
    call("sum_pool", x.itemsize, plan, x, *x.shape, output, rows)
    return cast(output, features.dtype)


def max_pool(
    features: Tensor, plan: Tensor, rows: int, floor_at_zero: bool
) -> tuple[Tensor, Tensor]:
    x = widen(features)
    output = new_result(x, rows, x.shape[1])
    winners = torch.empty_like(output, dtype=torch.int32)
    call("max_pool", x.itemsize, plan, x, *x.shape, floor_at_zero, output, winners, rows)
    return cast(output, features.dtype), winners


def max_pool_grad(grad: Tensor, winners: Tensor, reverse: Tensor, rows: int) -> Tensor:
    return _route_grad(grad, reverse, rows, winners, None, None)


def max_pool_tied_grad(grad: Tensor, features: Tensor, pooled: Tensor, reverse: Tensor) -> Tensor:
    return _route_grad(grad, reverse, features.shape[0], None, widen(features), widen(pooled))


def _route_grad(grad: Tensor, reverse: Tensor, rows: int, *receivers: Tensor | None) -> Tensor:
    wide = widen(grad)
    result = new_result(wide, rows, wide.shape[1])
    call("max_pool_grad", wide.itemsize, reverse, wide, *wide.shape, *receivers, result, rows)
    return cast(result, grad.dtype)
