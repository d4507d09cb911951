"""The registered operator behind every convolution, and its gradients.

It computes `leaky_relu(convolution(norm(features)) + residual, slope)` as one autograd node. All
but the convolution is optional. The normalised features are not kept for backward: the weight's
gradient computes them again from the norm's input, which the norm's own gradient needs anyway.
"""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import cuda
from .common.checks import check_norm, require_shape
from .common.interface import NO_NORM, Norm
from .core.coordinates import require_tensor
from .core.routes import Route
from .cpu.weight_layout import is_permuted
from .normalization import activation_grad, fake_norm_grads, row_share
from .runtime import fused_kernels
from .runtime.custom_op import Grads, custom_op
from .runtime.dispatch import BACKENDS


class Packed(NamedTuple):
    """A weight in the layouts that a backend's kernels read. Without one, they make their own."""

    forward: Tensor | None = None
    backward: Tensor | None = None


class Operands(NamedTuple):
    """The operator's tensors. The last four belong to the norm, which is absent without a mean."""

    features: Tensor
    weight: Tensor
    plan: Tensor
    reverse_plan: Tensor | None  # needed if a gradient flows back through the convolution
    packed: Tensor | None = None
    packed_back: Tensor | None = None
    bias: Tensor | None = None
    residual: Tensor | None = None
    mean: Tensor | None = None
    variance: Tensor | None = None
    norm_weight: Tensor | None = None
    norm_bias: Tensor | None = None


class Settings(NamedTuple):
    """The operator's other arguments."""

    backend: str
    rows: int  # of the output
    groups: int
    transposed: bool
    is_own_reverse: bool  # as for a `KernelMap`
    slope: float = 1.0
    eps: float = 0.0
    norm_slope: float = 1.0
    is_batch: bool = False  # whether the norm's statistics are those of the features


NOT_PACKED = Packed()


def pack_for_cuda(weights: Sequence[tuple[Tensor, int, bool]], dtype: torch.dtype) -> list[Packed]:
    """Pack weights, each with its `groups` and `transposed`, in as few launches as can be."""
    if not torch.is_grad_enabled():
        return list(map(Packed, cuda.pack_weights(weights, dtype)))
    opposites = [(weight, groups, not transposed) for weight, groups, transposed in weights]
    both = cuda.pack_weights([*weights, *opposites], dtype)
    return list(map(Packed, both[: len(weights)], both[len(weights) :]))


def convolve_along(
    route: Route,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    backend: str,
    *,
    norm: Norm | None = None,
    is_batch: bool = False,
    residual: Tensor | None = None,
    slope: float = 1.0,
    packed: Packed = NOT_PACKED,
) -> Tensor:
    """Call the operator with a route's plans."""
    kernel_map, transposed = route.kernel_map, route.reverse
    plan, rows = kernel_map.plan(backend, transposed), kernel_map.rows(transposed)
    mean, variance, norm_weight, norm_bias, eps, norm_slope = norm or NO_NORM
    reverse_plan = kernel_map.gradient_plan(backend, transposed, features, norm_weight, norm_bias)
    operands = Operands(
        features, weight, plan, reverse_plan, *packed, bias, residual,
        mean, variance, norm_weight, norm_bias,
    )  # fmt: skip
    is_own_reverse = kernel_map.is_own_reverse
    settings = Settings(
        backend, rows, groups, transposed, is_own_reverse, slope, eps, norm_slope, is_batch
    )
    return _convolution(operands, settings)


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


def _fake(operands: Operands, settings: Settings) -> Tensor:
    shape = operands.weight.shape
    outputs = shape[1] * settings.groups if settings.transposed else shape[0]
    return operands.features.new_empty(settings.rows, outputs)


def _save(ctx: Any, output: Tensor, operands: Operands, settings: Settings) -> None:
    kept = operands._replace(packed=None, bias=None, residual=None)
    ctx.save_for_backward(None if settings.slope == 1 else output, *kept)
    ctx.settings = settings


def _backward(ctx: Any, wanted: Container[str], grad: Tensor) -> Grads:
    activated, *kept = ctx.saved_tensors
    operands, settings = Operands._make(kept), ctx.settings
    if activated is not None:
        grad = activation_grad(grad, activated, settings.slope)
    grad = grad.contiguous()
    grads = {"residual": grad}
    if "weight" in wanted:
        grads["weight"] = _convolution_weight_grad(grad, operands, settings)
    if "bias" in wanted:
        grads["bias"] = grad.sum(0, dtype=operands.weight.dtype)
    if operands.mean is None:
        if "features" in wanted:
            grads["features"] = _convolution(*_opposite(grad, operands, settings))
    elif "features" in wanted or "norm_weight" in wanted or "norm_bias" in wanted:
        through_norm = _convolution_norm_grads(grad, operands, settings)
        grads["features"], grads["norm_weight"], grads["norm_bias"] = through_norm
    return grads


def _opposite(grad: Tensor, operands: Operands, settings: Settings) -> tuple[Operands, Settings]:
    """The convolution that takes a gradient back along the reversed plan."""
    plan, reverse_plan, rows = operands.plan, operands.reverse_plan, operands.features.shape[0]
    if reverse_plan is None:
        raise ValueError("a gradient for the features needs the reversed plan")
    transposed = not settings.transposed
    return (
        Operands(grad, operands.weight, reverse_plan, plan, operands.packed_back),
        Settings(settings.backend, rows, settings.groups, transposed, settings.is_own_reverse),
    )


def _norm_of(operands: Operands, settings: Settings) -> Norm | None:
    """The norm before the convolution, checked against the features; None if there is none."""
    if operands.mean is None or operands.variance is None:
        return None
    affine = (operands.norm_weight, operands.norm_bias)
    norm = Norm(operands.mean, operands.variance, *affine, settings.eps, settings.norm_slope)
    check_norm(operands.features, norm)
    return norm


def _compute(operands: Operands, settings: Settings) -> Tensor:
    features, weight, bias = operands.features, operands.weight, operands.bias
    backend, rows, groups = settings.backend, settings.rows, settings.groups
    outputs = check_parameters(features, weight, bias, groups, settings.transposed)
    require_shape("a residual", operands.residual, (rows, outputs))
    if norm := _norm_of(operands, settings):
        features = BACKENDS[backend].normalize(features, norm)
    mirrored = settings.transposed and settings.is_own_reverse
    arguments = (weight, bias, operands.plan, rows, groups, settings.transposed, mirrored)
    return fused_kernels.convolve_and_finish(
        backend, features, arguments, operands.residual, settings.slope, operands.packed
    )


@custom_op(_fake, _backward, _save)
def _convolution(operands: Operands, settings: Settings) -> Tensor:
    return _compute(operands, settings)


def _fake_weight_grad(grad: Tensor, operands: Operands, settings: Settings) -> Tensor:
    weight = operands.weight
    if settings.backend == "cpu" and is_permuted(weight.shape, weight.stride()):
        return weight.new_empty_strided(weight.shape, weight.stride())
    return weight.new_empty(weight.shape)


@custom_op(_fake_weight_grad)
def _convolution_weight_grad(grad: Tensor, operands: Operands, settings: Settings) -> Tensor:
    features, weight, groups = operands.features, operands.weight, settings.groups
    outputs = check_parameters(features, weight, None, groups, settings.transposed)
    require_shape("a gradient", grad, (*grad.shape[:1], outputs))
    return fused_kernels.weight_grad(
        settings.backend,
        features,
        _norm_of(operands, settings),
        grad,
        weight,
        (operands.plan, operands.reverse_plan),
        groups,
        settings.transposed,
        settings.is_own_reverse,
    )


@custom_op(lambda grad, operands, settings: fake_norm_grads(operands.features))
def _convolution_norm_grads(
    grad: Tensor, operands: Operands, settings: Settings
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the features and of the norm's weight and bias."""
    features, norm = operands.features, _norm_of(operands, settings)
    if norm is None:
        raise ValueError("the gradients of a norm need its mean and variance")
    inner = _compute(*_opposite(grad, operands, settings))
    require_shape("a gradient", inner, features.shape)
    share = row_share(features, settings.is_batch)
    return fused_kernels.normalize_grads(
        settings.backend, inner, features, norm, share, owns_grad=True
    )
