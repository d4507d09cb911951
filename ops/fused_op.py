"""Norm, activation, convolution, residual sum and activation as one operator and autograd node.

The normalised features are not kept for backward: the weight's gradient computes them again from
the norm's input, which the norm's own gradient needs anyway.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import cuda, fused_kernels
from .checks import check_norm, require_shape
from .convolution_op import check_parameters, convolution_weight_grad
from .custom_op import custom_op, for_backward
from .dispatch import BACKENDS
from .interface import NO_NORM, Norm
from .normalization import activation_grad, fake_norm_grads, row_share
from .resampling import Route


class Packed(NamedTuple):
    """A weight in the layouts that a backend's kernels read. Without one, they make their own."""

    forward: Tensor | None = None
    backward: Tensor | None = None


def pack_for_cuda(weights: Sequence[tuple[Tensor, int, bool]], dtype: torch.dtype) -> list[Packed]:
    """Pack weights, each with its `groups` and `transposed`, in as few launches as can be."""
    if not torch.is_grad_enabled():
        return list(map(Packed, cuda.pack_weights(weights, dtype)))
    opposites = [(weight, groups, not transposed) for weight, groups, transposed in weights]
    both = cuda.pack_weights([*weights, *opposites], dtype)
    return list(map(Packed, both[: len(weights)], both[len(weights) :]))


def convolve_fused(
    features: Tensor,
    route: Route,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    norm: tuple[Norm, bool] | None,
    residual: Tensor | None,
    slope: float,
    backend: str,
    packed: Packed,
) -> Tensor:
    """`leaky_relu(convolution(norm(features)) + residual, slope)` along a route.

    `norm` also says whether its statistics are those of the features.
    """
    kernel_map, transposed = route.kernel_map, route.reverse
    plan, rows = kernel_map.plan(backend, transposed), kernel_map.rows(transposed)
    fields, is_batch = norm or (NO_NORM, False)
    _mean, _variance, norm_weight, norm_bias, _eps, _slope = fields
    flows_back = features.requires_grad
    for parameter in (norm_weight, norm_bias):
        flows_back = flows_back or (parameter is not None and parameter.requires_grad)
    reverse = None
    if flows_back and torch.is_grad_enabled():
        reverse = kernel_map.plan(backend, not transposed)
    tensors = (features, weight, bias, residual, plan, reverse, *packed)
    settings = (rows, slope, groups, transposed, kernel_map.is_own_reverse, backend)
    arguments: tuple[Any, ...] = (*tensors, *fields, is_batch, *settings)
    return _fused_convolution(*arguments)


def _fake(features: Tensor, weight: Tensor, *others: Any) -> Tensor:
    *_, rows, _slope, groups, transposed, _is_own_reverse, _backend = others
    return features.new_empty(rows, weight.shape[1] * groups if transposed else weight.shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, weight, _bias, _residual, plan, reverse, _packed, packed_back, *others = inputs
    mean, variance, norm_weight, norm_bias, ctx.eps, ctx.norm_slope, ctx.is_batch = others[:7]
    _rows, ctx.slope, *ctx.settings = others[7:]
    activated = None if ctx.slope == 1 else output
    norm_tensors = (mean, variance, norm_weight, norm_bias)
    ctx.save_for_backward(features, weight, packed_back, plan, reverse, activated, *norm_tensors)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    features, weight, packed, plan, reverse, activated, *norm_tensors = ctx.saved_tensors
    norm = (*norm_tensors, ctx.eps, ctx.norm_slope)
    groups, transposed, is_own_reverse, backend = ctx.settings
    for_features, for_weight, for_bias, for_residual = ctx.needs_input_grad[:4]
    for_norm_weight, for_norm_bias = ctx.needs_input_grad[10:12]
    features_grad = weight_grad = norm_weight_grad = norm_bias_grad = None

    convolve, weight_grad_of, norm_grads_of = for_backward(
        _fused_convolution, convolution_weight_grad, _fused_norm_grads
    )
    grad = grad.contiguous() if activated is None else activation_grad(grad, activated, ctx.slope)
    if for_weight:
        arguments = (features, grad, weight, plan, reverse, *ctx.settings)
        weight_grad = weight_grad_of(*arguments, *norm)
    opposite = (groups, not transposed, is_own_reverse, backend)
    if norm_tensors[0] is None:
        if for_features:
            tensors = (grad, weight, None, None, reverse, plan, packed, None)
            features_grad = convolve(*tensors, *NO_NORM, False, features.shape[0], 1.0, *opposite)
    elif for_features or for_norm_weight or for_norm_bias:
        features_grad, norm_weight_grad, norm_bias_grad = norm_grads_of(
            grad, features, weight, packed, reverse, *norm, ctx.is_batch, *opposite
        )
    return (
        features_grad if for_features else None,
        weight_grad,
        grad.sum(0, dtype=weight.dtype) if for_bias else None,
        grad if for_residual else None,
        *[None] * 6,
        norm_weight_grad if for_norm_weight else None,
        norm_bias_grad if for_norm_bias else None,
        *[None] * 9,
    )


@custom_op(_fake, _backward, _save)
def _fused_convolution(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    plan: Tensor,
    reverse: Tensor | None,
    packed: Tensor | None,
    packed_back: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    eps: float,
    norm_slope: float,
    is_batch: bool,
    rows: int,
    slope: float,
    groups: int,
    transposed: bool,
    is_own_reverse: bool,
    backend: str,
) -> Tensor:
    """`leaky_relu(convolution(norm(features)) + residual, slope)`. Without a `mean`, no norm."""
    outputs = check_parameters(features, weight, bias, groups, transposed)
    if residual is not None:
        require_shape("a residual", residual, (rows, outputs))
    if mean is not None and variance is not None:
        norm = Norm(mean, variance, norm_weight, norm_bias, eps, norm_slope)
        check_norm(features, norm)
        features = BACKENDS[backend].normalize(features, norm)
    settings = (weight, bias, plan, rows, groups, transposed, transposed and is_own_reverse)
    return fused_kernels.convolve_and_finish(backend, features, settings, residual, slope, packed)


@custom_op(lambda grad, features, *_: fake_norm_grads(features))
def _fused_norm_grads(
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    packed: Tensor | None,
    reverse: Tensor,
    mean: Tensor,
    variance: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    eps: float,
    norm_slope: float,
    is_batch: bool,
    groups: int,
    transposed: bool,
    is_own_reverse: bool,
    backend: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """Back through the opposite convolution, whose settings these are, and then the norm."""
    norm = Norm(mean, variance, norm_weight, norm_bias, eps, norm_slope)
    check_parameters(grad, weight, None, groups, transposed)
    mirrored = transposed and is_own_reverse
    settings = (weight, None, reverse, features.shape[0], groups, transposed, mirrored)
    inner = fused_kernels.convolve_and_finish(backend, grad, settings, None, 1.0, packed)
    check_norm(features, norm, inner)
    share = row_share(features, is_batch)
    return fused_kernels.normalize_grads(backend, inner, features, norm, share, owns_grad=True)
