"""The registered operators behind a convolution: functions of tensors and plans alone."""

from typing import Any

import torch
from torch import Tensor

from . import fused_kernels
from .checks import check_norm, require_shape
from .coordinates import require_tensor
from .cpu.weight_layout import is_permuted
from .custom_op import custom_op
from .dispatch import BACKENDS
from .interface import NO_NORM, Norm


def check_parameters(
    features: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> int:
    """Check that the arguments fit each other, and return the number of output channels."""
    shape = weight.shape
    if features.ndim != 2:
        raise ValueError(f"expected features of shape [rows, channels], got {list(features.shape)}")
    if weight.ndim < 3 or 0 in shape:
        raise ValueError(f"a weight of shape {list(shape)} has no kernel")
    if (features.dtype is torch.float64) != (weight.dtype is torch.float64):
        raise TypeError(f"the features are {features.dtype}, but the weight is {weight.dtype}")
    if groups < 1 or shape[0] % groups:
        raise ValueError(f"groups={groups} must divide the weight's {shape[0]} channels")
    widths = (shape[0], shape[1] * groups)
    inputs, outputs = widths if transposed else widths[::-1]
    if features.shape[1] != inputs:
        raise ValueError(f"expected {inputs} input channels, got {features.shape[1]}")
    if weight.device != features.device:
        raise ValueError(f"the weight is on {weight.device}, but the input on {features.device}")
    if bias is not None:
        require_tensor("bias", bias)
        if (bias.shape, bias.dtype, bias.device) != ((outputs,), weight.dtype, weight.device):
            raise ValueError(
                f"expected a bias of shape [{outputs}], {weight.dtype}, on {weight.device}; "
                f"got {list(bias.shape)}, {bias.dtype}, on {bias.device}"
            )
    return outputs


def _fake(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Tensor,
    reverse: Tensor | None,
    rows: int,
    groups: int,
    transposed: bool,
    is_own_reverse: bool,
    backend: str,
) -> Tensor:
    return features.new_empty(rows, weight.shape[1] * groups if transposed else weight.shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, weight, _bias, plan, reverse, _rows, *ctx.settings = inputs
    ctx.rows = features.shape[0]
    ctx.save_for_backward(features, weight, plan, reverse)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    features, weight, plan, reverse = ctx.saved_tensors
    groups, transposed, is_own_reverse, backend = ctx.settings
    for_features, for_weight, for_bias = ctx.needs_input_grad[:3]
    features_grad = weight_grad = bias_grad = None
    grad = grad.contiguous()
    if for_weight:
        others = (*ctx.settings, *NO_NORM)
        weight_grad = convolution_weight_grad(features, grad, weight, plan, reverse, *others)
    if for_features:
        # The opposite convolution, along the reversed plan.
        settings = (groups, not transposed, is_own_reverse, backend)
        features_grad = convolution(grad, weight, None, reverse, plan, ctx.rows, *settings)
    if for_bias:
        bias_grad = grad.sum(0, dtype=weight.dtype)
    return features_grad, weight_grad, bias_grad, *[None] * 7


@custom_op(_fake, _backward, _save)
def convolution(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Tensor,
    reverse: Tensor | None,
    rows: int,
    groups: int,
    transposed: bool,
    is_own_reverse: bool,
    backend: str,
) -> Tensor:
    check_parameters(features, weight, bias, groups, transposed)
    mirrored = transposed and is_own_reverse
    return BACKENDS[backend].convolve(
        features, weight, bias, plan, rows, groups, transposed, mirrored
    )


def _fake_weight_grad(features: Tensor, grad: Tensor, weight: Tensor, *others: Any) -> Tensor:
    _plan, _reverse, _groups, _transposed, _is_own_reverse, backend, *_norm = others
    if backend == "cpu" and is_permuted(weight.shape, weight.stride()):
        return weight.new_empty_strided(weight.shape, weight.stride())
    return weight.new_empty(weight.shape)


@custom_op(_fake_weight_grad)
def convolution_weight_grad(
    features: Tensor,
    grad: Tensor,
    weight: Tensor,
    plan: Tensor,
    reverse: Tensor | None,
    groups: int,
    transposed: bool,
    is_own_reverse: bool,
    backend: str,
    mean: Tensor | None,
    variance: Tensor | None,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    eps: float,
    norm_slope: float,
) -> Tensor:
    """With a `mean`, the convolution's input was the normalised features."""
    outputs = check_parameters(features, weight, None, groups, transposed)
    require_shape("a gradient", grad, (*grad.shape[:1], outputs))
    norm = None
    if mean is not None and variance is not None:
        norm = Norm(mean, variance, norm_weight, norm_bias, eps, norm_slope)
        check_norm(features, norm)
    return fused_kernels.weight_grad(
        backend, features, norm, grad, weight, (plan, reverse), groups, transposed, is_own_reverse
    )
