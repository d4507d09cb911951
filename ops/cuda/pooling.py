import math

import torch
from torch import Tensor

from .. import reference
from ..common.precision import cast, wide_type
from . import plan as plans
from .driver import Module
from .library import load
from .variants import Variant, by_vector

_LONGEST_UNCUT = 64  # sources of an average target


def sum_pool(features: Tensor, plan: Tensor, rows: int) -> Tensor:
    kernels = load(_variant(features), features.device)
    if kernels is None:
        return reference.sum_pool(features, plans.to_reference(plan), rows)
    parts, channels = _parts(plan, rows), features.shape[1]
    if parts == 1:
        result = features.new_empty(rows, channels)
    else:
        result = features.new_empty(rows, parts, channels, dtype=wide_type(features.dtype))
    _launch(kernels, "sum_pool", plan, rows, parts, features, result)
    return result if parts == 1 else cast(result.sum(1), features.dtype)


def max_pool(
    features: Tensor, plan: Tensor, rows: int, floor_at_zero: bool
) -> tuple[Tensor, Tensor]:
    variant = _variant(features)
    kernels = load(variant, features.device)
    if kernels is None:
        return reference.max_pool(features, plans.to_reference(plan), rows, floor_at_zero)
    parts, channels = _parts(plan, rows), features.shape[1]

    def allocate(count: int) -> tuple[Tensor, Tensor]:
        pooled = features.new_empty(count, channels)
        return pooled, torch.empty_like(pooled, dtype=torch.int32)

    of_parts = allocate(rows * parts)
    _launch(kernels, "max_pool", plan, rows, parts, features, floor_at_zero, *of_parts)
    if parts == 1:
        return of_parts
    merged = allocate(rows)
    pool = (*plans.fields(plan, rows), parts, channels)
    threads = rows * channels // variant.vector
    kernels.launch_threads("merge_maxima", threads, *pool, *of_parts, *merged)
    return merged


def max_pool_grad(grad: Tensor, winners: Tensor, reverse: Tensor, rows: int) -> Tensor:
    kernels = load(_variant(grad), grad.device)
    if kernels is None:
        return reference.max_pool_grad(grad, winners, plans.to_reference(reverse), rows)
    result = grad.new_empty(rows, grad.shape[1])
    _launch(kernels, "max_pool_grad", reverse, rows, 1, grad, winners, None, None, result)
    return result


def max_pool_tied_grad(grad: Tensor, features: Tensor, pooled: Tensor, reverse: Tensor) -> Tensor:
    kernels = load(_variant(grad), grad.device)
    if kernels is None:
        return reference.max_pool_tied_grad(grad, features, pooled, plans.to_reference(reverse))
    result = grad.new_empty(features.shape)
    receivers = (None, features, pooled)
    _launch(kernels, "max_pool_grad", reverse, len(features), 1, grad, *receivers, result)
    return result


def _variant(matrix: Tensor) -> Variant:
    return by_vector("pooling", matrix.dtype, matrix.shape[1])


def _parts(plan: Tensor, rows: int) -> int:
    """Long lists, as in global pooling, are cut so that both rounds of the work are short."""
    length = 0 if plans.is_table(plan) else (len(plan) - rows - 2) // max(rows, 1)
    return 1 if length <= _LONGEST_UNCUT else math.isqrt(length)


def _launch(
    kernels: Module,
    name: str,
    plan: Tensor,
    rows: int,
    parts: int,
    matrix: Tensor,
    *others: Tensor | bool | None,
) -> None:
    channels = matrix.shape[1]
    threads = rows * parts * channels // _variant(matrix).vector
    pool = (*plans.fields(plan, rows), parts, channels)
    kernels.launch_threads(name, threads, *pool, matrix, *others)
