"""Pooling over windows and over whole samples. Inactive sites take no part."""

from collections.abc import Container
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .common.checks import require_matrix, require_shape
from .common.geometry import Geometry, PerAxis
from .common.precision import cast, wide_type, widen
from .core.kernel_map import KernelMap
from .core.routes import route_down, route_up
from .core.tensor import SparseTensor, check_features, on_sites, unpack
from .core.traced.maps import TracedMap
from .runtime.custom_op import Grads, custom_op
from .runtime.dispatch import BACKENDS, eager_unless_planned, run


@eager_unless_planned
def max_pool(
    x: SparseTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    *,
    floor_at_zero: bool = False,
    gradient_to_ties: bool = False,
    target: SparseTensor | None = None,
) -> SparseTensor:
    """Take each channel's maximum over the active sites of every window that holds one.

    The four sizes each take one number, or one for each axis. The spatial size follows torch's
    rule, rounded down.

    Args:
        x: `[N, C]` features.
        kernel_size: the window's size.
        stride: the step from one window to the next; by default, `kernel_size`.
        padding: the number of inactive cells that are added at both ends of an axis.
        dilation: the distance between the cells of a window.
        floor_at_zero: count a zero among every window's inputs, so that no result is negative.
        gradient_to_ties: give the whole gradient to each input that equals the maximum. Otherwise
            the first of them takes it, as in torch.
        target: a tensor on the output's grid, at whose sites to compute instead. Its features are
            not used. A window without an active site gives zeros.

    Returns:
        `[M, C]` features on sorted sites, or on those of `target` in their order.

    >>> x = SparseTensor(torch.tensor([[-3.0], [-1.0]]), torch.tensor([[0, 0], [0, 1]]))
    >>> max_pool(x, 2).features
    tensor([[-1.]])
    """
    _, sites, _ = unpack(x)
    route = route_down(x, pool_geometry(sites.dim, kernel_size, stride, padding, dilation), target)
    pooled = max_along(x.features, route.kernel_map, False, floor_at_zero, gradient_to_ties)
    return on_sites(pooled, route.sites, route.parent)


@eager_unless_planned
def avg_pool(
    x: SparseTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    dilation: PerAxis = 1,
    count_inactive: bool = False,
    target: SparseTensor | None = None,
) -> SparseTensor:
    """Take each channel's mean over the active sites of every window that holds one.

    The four sizes each take one number, or one for each axis. The spatial size follows torch's
    rule, rounded down.

    Args:
        x: `[N, C]` features.
        kernel_size: the window's size.
        stride: the step from one window to the next; by default, `kernel_size`.
        padding: the number of inactive cells that are added at both ends of an axis.
        dilation: the distance between the cells of a window.
        count_inactive: divide by the window's volume, not by its number of active sites.
        target: a tensor on the output's grid, at whose sites to compute instead. Its features are
            not used. A window without an active site gives zeros.

    Returns:
        `[M, C]` features on sorted sites, or on those of `target` in their order.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, 8.0]]]))
    >>> avg_pool(x, 2).to_dense(), avg_pool(x, 2, count_inactive=True).to_dense()
    (tensor([[[2., 8.]]]), tensor([[[2., 4.]]]))
    """
    _, sites, _ = unpack(x)
    route = route_down(x, pool_geometry(sites.dim, kernel_size, stride, padding, dilation), target)
    if count_inactive:
        total = sum_along(widen(x.features), route.kernel_map, False)
        pooled = cast(total / route.kernel_map.volume, x.dtype)
    else:
        pooled = mean_along(x.features, route.kernel_map, False)
    return on_sites(pooled, route.sites, route.parent)


@eager_unless_planned
def sum_pool(
    x: SparseTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    dilation: PerAxis = 1,
    target: SparseTensor | None = None,
) -> SparseTensor:
    """Take each channel's sum over every window that holds an active site.

    Args:
        x: `[N, C]` features.
        kernel_size, stride, padding, dilation, target: as in `avg_pool`.

    Returns:
        `[M, C]` features on sorted sites, or on those of `target` in their order.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, 8.0]]]))
    >>> sum_pool(x, 2).to_dense()
    tensor([[[4., 8.]]])
    """
    _, sites, _ = unpack(x)
    route = route_down(x, pool_geometry(sites.dim, kernel_size, stride, padding, dilation), target)
    return on_sites(sum_along(x.features, route.kernel_map, False), route.sites, route.parent)


@eager_unless_planned
def unpool(
    x: SparseTensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    *,
    dilation: PerAxis = 1,
    target: SparseTensor | None = None,
) -> SparseTensor:
    """Give each site that `x` was downsampled from the sum of the windows that cover it.

    Where windows do not overlap, that is a copy of its window's features. The four sizes each
    take one number, or one for each axis. Without `target`, they must be those of the pool or
    convolution that made the sites of `x`.

    Args:
        x: `[N, C]` features, a row for each window.
        kernel_size: the window's size.
        stride: the step from one window to the next; by default, `kernel_size`.
        padding: the padding of the downsampling that is undone.
        dilation: the distance between the cells of a window.
        target: a tensor on the finer grid, whose sites to write instead. Its features are not used.

    Returns:
        `[M, C]` features on the finer sites, in their order. Zero where no site of `x` covers one.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, 8.0]]]))
    >>> unpool(max_pool(x, 2), 2).to_dense()
    tensor([[[3., 3., 0., 8.]]])
    """
    _, sites, _ = unpack(x)
    route = route_up(x, pool_geometry(sites.dim, kernel_size, stride, padding, dilation), target)
    return on_sites(sum_along(x.features, route.kernel_map, True), route.sites, route.parent)


@eager_unless_planned
def broadcast(per_sample: Tensor, x: SparseTensor) -> SparseTensor:
    """Copy one row for each sample to all the sites of that sample.

    Args:
        per_sample: `[batch_size, C]`, such as a global pool gives.
        x: the tensor whose `N` sites to write. Its features are not used.

    Returns:
        `[N, C]` features on the sites of `x`, in the same order.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 1.0]], [[0.0, 1.0]]]))
    >>> broadcast(torch.tensor([[5.0], [7.0]]), x).features.flatten()
    tensor([5., 5., 7.])
    """
    _, sites, parent = unpack(x)
    check_features(per_sample)
    if (per_sample.shape[0], per_sample.device) != (x.batch_size, x.device):
        raise ValueError(
            f"expected a row for each of {x.batch_size} samples on {x.device}, "
            f"got {len(per_sample)} on {per_sample.device}"
        )
    return on_sites(sum_along(per_sample, sites.sample_map, False), sites, parent)


@eager_unless_planned
def global_avg_pool(x: SparseTensor) -> Tensor:
    """Take each channel's mean over the active sites of each sample.

    Args:
        x: `[N, C]` features.

    Returns:
        A dense `[batch_size, C]` tensor. An empty sample gives zeros.

    >>> global_avg_pool(SparseTensor.from_dense(torch.tensor([[[1.0, 0.0, 3.0]]])))
    tensor([[2.]])
    """
    features, sites, _ = unpack(x)
    return mean_along(features, sites.sample_map, True)


@eager_unless_planned
def global_sum_pool(x: SparseTensor) -> Tensor:
    """Take each channel's sum over the active sites of each sample.

    Args:
        x: `[N, C]` features.

    Returns:
        A dense `[batch_size, C]` tensor. An empty sample gives zeros.

    >>> global_sum_pool(SparseTensor.from_dense(torch.tensor([[[1.0, 0.0, 3.0]]])))
    tensor([[4.]])
    """
    features, sites, _ = unpack(x)
    return sum_along(features, sites.sample_map, True)


@eager_unless_planned
def global_max_pool(x: SparseTensor) -> Tensor:
    """Take each channel's maximum over the active sites of each sample.

    Args:
        x: `[N, C]` features.

    Returns:
        A dense `[batch_size, C]` tensor. An empty sample gives zeros.

    >>> global_max_pool(SparseTensor.from_dense(torch.tensor([[[-1.0, 0.0, -3.0]]])))
    tensor([[-1.]])
    """
    features, sites, _ = unpack(x)
    return max_along(features, sites.sample_map, True)


def pool_geometry(
    dim: int, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, dilation: PerAxis = 1
) -> Geometry:
    window = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
    if is_dynamo_compiling() or {*map(type, window)} != {int}:
        return Geometry.of(dim, *window)
    return _geometry_of_numbers(dim, *window)


_geometry_of_numbers = lru_cache(maxsize=64)(Geometry.of)


def sum_along(features: Tensor, kernel_map: KernelMap, reverse: bool) -> Tensor:
    """For each target row of the map, the sum of its source rows; the other way if `reverse`."""
    if isinstance(kernel_map, TracedMap):
        return kernel_map.sum(features, reverse)

    def compute(backend: str, features: Tensor) -> Tensor:
        plan = kernel_map.plan(backend, reverse)
        opposite = kernel_map.gradient_plan(backend, reverse, features)
        return _sum_pool(features, plan, opposite, kernel_map.rows(reverse), backend)

    return run("sum_pool", compute, features)


def mean_along(features: Tensor, kernel_map: KernelMap, reverse: bool) -> Tensor:
    """As `sum_along`, divided by the number of rows that were summed. Zero where there is none."""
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
    """As `sum_along`, with the maximum in place of the sum. The options are those of `max_pool`."""
    if isinstance(kernel_map, TracedMap):
        return kernel_map.max(features, reverse, floor_at_zero)

    def compute(backend: str, features: Tensor) -> Tensor:
        plan = kernel_map.plan(backend, reverse)
        opposite = kernel_map.gradient_plan(backend, reverse, features)
        rows = kernel_map.rows(reverse)
        pooled, _winners = _max_pool(
            features, plan, opposite, rows, floor_at_zero, gradient_to_ties, backend
        )
        return pooled

    return run("max_pool", compute, features)


def _fake_sum(features: Tensor, plan: Tensor, reverse: Tensor | None, rows: int, *_: Any) -> Tensor:
    return features.new_empty(rows, features.shape[1])


def _save_sum(ctx: Any, output: Tensor, *inputs: Any) -> None:
    features, plan, reverse, _rows, ctx.backend = inputs
    ctx.rows = features.shape[0]
    ctx.save_for_backward(plan, reverse)


def _sum_backward(ctx: Any, wanted: Container[str], grad: Tensor) -> Grads:
    plan, reverse = ctx.saved_tensors
    return {"features": _sum_pool(grad, reverse, plan, ctx.rows, ctx.backend)}


@custom_op(_fake_sum, _sum_backward, _save_sum)
def _sum_pool(
    features: Tensor, plan: Tensor, reverse: Tensor | None, rows: int, backend: str
) -> Tensor:
    require_matrix("features", features)
    return BACKENDS[backend].sum_pool(features, plan, rows)


def _fake_max(*arguments: Any) -> tuple[Tensor, Tensor]:
    pooled = _fake_sum(*arguments)
    return pooled, torch.empty_like(pooled, dtype=torch.int32)


def _save_max(ctx: Any, output: tuple[Tensor, Tensor], *inputs: Any) -> None:
    features, _plan, reverse, _rows, _floor_at_zero, ctx.gradient_to_ties, ctx.backend = inputs
    pooled, winners = output
    ctx.rows = features.shape[0]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(reverse, *((features, pooled) if ctx.gradient_to_ties else (winners,)))


def _max_backward(ctx: Any, wanted: Container[str], grad: Tensor | None, _: None) -> Grads:
    reverse, *saved = ctx.saved_tensors
    if grad is not None and ctx.gradient_to_ties:
        features, pooled = saved
        grad = _max_pool_tied_grad(grad, features, pooled, reverse, ctx.backend)
    elif grad is not None:
        (winners,) = saved
        grad = _max_pool_grad(grad, winners, reverse, ctx.rows, ctx.backend)
    return {"features": grad}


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
