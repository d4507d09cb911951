"""Pooling over windows and over whole samples. Inactive sites take no part."""

from typing import Any

import torch
from torch import Tensor

from .checks import require_matrix, require_shape
from .custom_op import custom_op
from .dispatch import BACKENDS, eager, run
from .geometry import Geometry, PerAxis
from .kernel_map import KernelMap
from .precision import cast, wide_type, widen
from .resampling import route_down, route_up
from .tensor import SparseTensor, check_features, on_sites, unpack


@eager
def max_pool(
    x: SparseTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    *,
    floor_at_zero: bool = False,
    gradient_to_ties: bool = False,
) -> SparseTensor:
    """The greatest active input of each window. `stride` defaults to `kernel_size`.

    As in torch, the first of equal inputs takes the gradient; with `gradient_to_ties` each takes
    all of it. `floor_at_zero` counts a zero among every window's inputs.

    >>> x = SparseTensor(torch.tensor([[-3.0], [-1.0]]), torch.tensor([[0, 0], [0, 1]]))
    >>> max_pool(x, 2).features
    tensor([[-1.]])
    """
    route = route_down(x, pool_geometry(unpack(x)[1].dim, kernel_size, stride, padding, dilation))
    pooled = max_along(x.features, route.kernel_map, False, floor_at_zero, gradient_to_ties)
    return on_sites(pooled, route.sites, route.parent)


@eager
def avg_pool(
    x: SparseTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    count_inactive: bool = False,
) -> SparseTensor:
    """The mean of each window's active inputs; `count_inactive` divides by its volume instead."""
    route = route_down(x, pool_geometry(unpack(x)[1].dim, kernel_size, stride, padding))
    if count_inactive:
        total = sum_along(widen(x.features), route.kernel_map, False)
        pooled = cast(total / route.kernel_map.volume, x.dtype)
    else:
        pooled = mean_along(x.features, route.kernel_map, False)
    return on_sites(pooled, route.sites, route.parent)


@eager
def unpool(
    x: SparseTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    target: SparseTensor | None = None,
) -> SparseTensor:
    """Give each site that `x` came from, or each of `target`, the sum of the windows over it."""
    route = route_up(x, pool_geometry(unpack(x)[1].dim, kernel_size, stride, padding), target)
    return on_sites(sum_along(x.features, route.kernel_map, True), route.sites, route.parent)


@eager
def broadcast(per_sample: Tensor, x: SparseTensor) -> SparseTensor:
    """Copy each row of `[batch_size, C]` to all the sites that its sample has in `x`."""
    _, sites, parent = unpack(x)
    check_features(per_sample)
    if (len(per_sample), per_sample.device) != (x.batch_size, x.device):
        raise ValueError(
            f"expected a row for each of {x.batch_size} samples on {x.device}, "
            f"got {len(per_sample)} on {per_sample.device}"
        )
    return on_sites(sum_along(per_sample, sites.sample_map, False), sites, parent)


@eager
def global_avg_pool(x: SparseTensor) -> Tensor:
    """Each sample's mean over its sites, `[batch_size, C]`. An empty sample gives zeros."""
    features, sites, _ = unpack(x)
    return mean_along(features, sites.sample_map, True)


@eager
def global_max_pool(x: SparseTensor) -> Tensor:
    """Each sample's maximum over its sites, `[batch_size, C]`. An empty sample gives zeros."""
    features, sites, _ = unpack(x)
    return max_along(features, sites.sample_map, True)


def pool_geometry(
    dim: int, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, dilation: PerAxis = 1
) -> Geometry:
    return Geometry.of(
        dim, kernel_size, kernel_size if stride is None else stride, padding, dilation
    )


def sum_along(features: Tensor, kernel_map: KernelMap, reverse: bool) -> Tensor:
    def compute(backend: str, features: Tensor) -> Tensor:
        plan = kernel_map.plan(backend, reverse)
        opposite = kernel_map.gradient_plan(backend, reverse, features)
        return _sum_pool(features, plan, opposite, kernel_map.rows(reverse), backend)

    return run("sum_pool", compute, features)


def mean_along(features: Tensor, kernel_map: KernelMap, reverse: bool) -> Tensor:
    ones = features.new_ones(features.shape[0], 1, dtype=wide_type(features.dtype))
    counts = sum_along(ones, kernel_map, reverse).clamp_(min=1)
    # The sum of a large sample would overflow float16.
    return cast(sum_along(widen(features), kernel_map, reverse) / counts, features.dtype)


def max_along(
    features: Tensor,
    kernel_map: KernelMap,
    reverse: bool,
    floor_at_zero: bool = False,
    gradient_to_ties: bool = False,
) -> Tensor:
    def compute(backend: str, features: Tensor) -> Tensor:
        plan = kernel_map.plan(backend, reverse)
        opposite = kernel_map.gradient_plan(backend, reverse, features)
        rows = kernel_map.rows(reverse)
        return _max_pool(features, plan, opposite, rows, floor_at_zero, gradient_to_ties, backend)[
            0
        ]

    return run("max_pool", compute, features)


def _fake_sum(features: Tensor, plan: Tensor, reverse: Tensor | None, rows: int, *_: Any) -> Tensor:
    return features.new_empty(rows, features.shape[1])


def _save_sum(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, plan, reverse, _, ctx.backend = inputs
    ctx.rows = features.shape[0]
    ctx.save_for_backward(plan, reverse)


def _sum_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    plan, reverse = ctx.saved_tensors
    return _sum_pool(grad, reverse, plan, ctx.rows, ctx.backend), None, None, None, None


@custom_op(_fake_sum, _sum_backward, _save_sum)
def _sum_pool(
    features: Tensor, plan: Tensor, reverse: Tensor | None, rows: int, backend: str
) -> Tensor:
    require_matrix("features", features)
    return BACKENDS[backend].sum_pool(features, plan, rows)


def _fake_max(*arguments: Any) -> tuple[Tensor, Tensor]:
    pooled = _fake_sum(*arguments)
    return pooled, torch.empty_like(pooled, dtype=torch.int32)


def _save_max(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    features, _, reverse, _, _, ctx.gradient_to_ties, ctx.backend = inputs
    pooled, winners = output
    ctx.rows = features.shape[0]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(reverse, *((features, pooled) if ctx.gradient_to_ties else (winners,)))


def _max_backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    reverse, *saved = ctx.saved_tensors
    if grad is not None and ctx.gradient_to_ties:
        grad = _max_pool_tied_grad(grad, saved[0], saved[1], reverse, ctx.backend)
    elif grad is not None:
        grad = _max_pool_grad(grad, saved[0], reverse, ctx.rows, ctx.backend)
    return grad, *[None] * 6


@custom_op(_fake_max, _max_backward, _save_max)
def _max_pool(
    features: Tensor,
    plan: Tensor,
    reverse: Tensor | None,
    rows: int,
    floor_at_zero: bool,
    gradient_to_ties: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    require_matrix("features", features)
    return BACKENDS[backend].max_pool(features, plan, rows, floor_at_zero)


@custom_op(_fake_sum)
def _max_pool_grad(
    grad: Tensor, winners: Tensor, reverse: Tensor, rows: int, backend: str
) -> Tensor:
    require_matrix("a gradient", grad)
    require_shape("winners", winners, grad.shape)
    return BACKENDS[backend].max_pool_grad(grad, winners, reverse, rows)


@custom_op(lambda grad, features, *_: features.new_empty(features.shape))
def _max_pool_tied_grad(
    grad: Tensor, features: Tensor, pooled: Tensor, reverse: Tensor, backend: str
) -> Tensor:
    require_matrix("a gradient", grad)
    require_shape("maxima", pooled, grad.shape)
    require_shape("features", features, (*features.shape[:1], grad.shape[1]))
    return BACKENDS[backend].max_pool_tied_grad(grad, features, pooled, reverse)
