"""Batch normalisation over the active sites, fused with a leaky ReLU."""

from collections.abc import Container
from typing import Any

import torch
from torch import Tensor

from . import cuda, synchronized
from .common.checks import check_norm, require_shape
from .common.finishing import Running, update_running
from .common.interface import Norm
from .common.precision import cast, wide_type
from .common.tracers import (
    UnsupportedTransform,
    is_exporting,
    is_watched_by_torch,
    needs_gradient,
    refuse_transformed,
)
from .core.coordinates import require_tensor
from .core.tensor import check_features
from .core.traced.normalization import traced_batch_norm
from .runtime import fused_kernels
from .runtime.custom_op import Grads, custom_op
from .runtime.dispatch import BACKENDS, eager, run


def batch_norm(
    features: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    negative_slope: float = 1.0,
    group: Any = None,
) -> Tensor:
    """Normalise each channel over the rows, scale and shift it, and apply a leaky ReLU.

    The result is `leaky_relu((features - mean) / sqrt(variance + eps) * weight + bias)`. Given a
    SparseTensor's features, it takes the statistics over the active sites of the whole batch.

    Args:
        features: `[N, C]`.
        running_mean, running_var: `[C]`, the statistics to use unless `training`. Training
            updates them in place, if both are given and there are at least two rows.
        weight: `[C]`, the scale; 1 if None.
        bias: `[C]`, the shift; 0 if None.
        training: use the mean and biased variance of these rows.
        momentum: the share of each running statistic that an update replaces. The running
            variance moves towards the unbiased one.
        eps: added to the variance; above 0.
        negative_slope: the activation's slope below zero: 0 is ReLU, and 1 is no activation.
        group: a process group. Training then takes its statistics over the rows of all its
            ranks, and each of them must make the call.

    Returns:
        `[N, C]`, of the features' type.

    >>> batch_norm(torch.tensor([[1.0], [3.0]]), None, None, training=True, negative_slope=0.5)
    tensor([[-0.5000],
            [ 1.0000]])
    """
    check_features(features)
    _check_parameters(
        features, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    if not eps > 0:
        raise ValueError(f"eps must be above 0, got {eps}")
    refuse_transformed((features, running_mean, running_var, weight, bias))
    # Evaluation with running statistics, or training without any: neither updates anything.
    if is_exporting() and training == (running_mean is None):
        return traced_batch_norm(
            features, running_mean, running_var, weight, bias, eps, negative_slope
        )
    wide = wide_type(features.dtype)
    if training:
        if features.shape[0]:
            moments = run("moments", lambda name, x: batch_moments(x, name), features.detach())
        else:
            moments = (features.new_zeros(features.shape[1], dtype=wide),) * 2
        (mean, variance), rows = moments, features.shape[0]
        if group is None:
            update_running(running_mean, running_var, mean, variance, rows, momentum)
        else:
            mean, variance, all_rows = _pooled_moments(mean, variance, rows, group)
            synchronized.update_running(
                running_mean, running_var, mean, variance, all_rows, momentum
            )
    elif running_mean is None or running_var is None:
        raise ValueError("running_mean and running_var are needed unless training=True")
    else:
        will_be_saved = needs_gradient((features, weight, bias))
        mean, variance = fixed_moments(running_mean, running_var, wide, will_be_saved)

    def compute(backend: str, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
        if training and group is not None:
            settings = synchronized.PooledSettings(
                mean, variance, eps, negative_slope, all_rows, BACKENDS[backend], group
            )
            return _normalize_together(x, weight, bias, settings)
        norm = Norm(mean, variance, weight, bias, eps, negative_slope)
        return normalize(x, None, norm, training, backend)

    weight = None if weight is None else cast(weight, wide)
    return run("batch_norm", compute, features, weight, None if bias is None else cast(bias, wide))


def tracked_moments(features: Tensor, running: Running, backend: str) -> tuple[Tensor, Tensor]:
    """The mean and biased variance of at least two rows, with `running` updated by them."""
    # On a GPU, the update's four tiny operators would take longer than the moments. The kernel
    # writes behind torch's back, so it does that only if nothing traces or watches.
    if backend == "cuda" and not is_watched_by_torch():
        moments = cuda.moments(features, running)
        torch.autograd.graph.increment_version(running[:3])
        return moments
    mean, variance = batch_moments(features.detach(), backend)
    running.update(mean, variance, features.shape[0])
    return mean, variance


def fixed_moments(
    running_mean: Tensor, running_var: Tensor, dtype: torch.dtype, will_be_saved: bool
) -> tuple[Tensor, Tensor]:
    """The running statistics, as an operator takes them."""
    if needs_gradient((running_mean, running_var)):
        raise UnsupportedTransform("a gradient for batch norm's running statistics")
    mean, variance = cast(running_mean, dtype), cast(running_var, dtype)
    # A training pass may update them before this pass's backward.
    return (mean.clone(), variance.clone()) if will_be_saved else (mean, variance)


_pooled_moments = eager(synchronized.pooled_moments)
_normalize_together = eager(synchronized.normalize)


def _check_parameters(features: Tensor, **parameters: Tensor | None) -> None:
    for name, tensor in parameters.items():
        if tensor is None:
            continue
        require_tensor(name, tensor)
        if tensor.shape != features.shape[1:]:
            raise ValueError(
                f"{name} has shape {list(tensor.shape)}, "
                f"but the input has {features.shape[1]} channels"
            )
        if tensor.device != features.device:
            raise ValueError(f"{name} is on {tensor.device}, but the input on {features.device}")
        if tensor.dtype not in (features.dtype, wide_type(features.dtype)):
            raise TypeError(f"the features are {features.dtype}, but {name} is {tensor.dtype}")


def _fake_moments(features: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    mean = features.new_empty(features.shape[1], dtype=wide_type(features.dtype))
    return mean, torch.empty_like(mean)


@custom_op(_fake_moments)
def batch_moments(features: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    if features.ndim != 2 or 0 in features.shape:
        raise ValueError(f"moments need rows and channels, got shape {list(features.shape)}")
    return BACKENDS[backend].moments(features)


def _fake(features: Tensor, *_: Any) -> Tensor:
    return features.new_empty(features.shape)


def _save(
    ctx: Any,
    output: Tensor,
    features: Tensor,
    residual: Tensor | None,
    norm: Norm,
    is_batch: bool,
    backend: str,
) -> None:
    # After a sum, only the output tells which side of the activation a value was on.
    activated = output if residual is not None and norm.negative_slope != 1 else None
    ctx.save_for_backward(activated, features, norm.mean, norm.variance, norm.weight, norm.bias)
    ctx.eps, ctx.slope, ctx.is_batch, ctx.backend = norm.eps, norm.negative_slope, is_batch, backend


def _backward(ctx: Any, wanted: Container[str], grad: Tensor) -> Grads:
    activated, features, mean, variance, weight, bias = ctx.saved_tensors
    slope = ctx.slope
    if activated is not None:
        grad, slope = activation_grad(grad, activated, slope), 1.0
    norm = Norm(mean, variance, weight, bias, ctx.eps, slope)
    features_grad, weight_grad, bias_grad = _normalize_grads(
        grad, features, norm, ctx.is_batch, ctx.backend
    )
    return {"features": features_grad, "residual": grad, "weight": weight_grad, "bias": bias_grad}


def activation_grad(grad: Tensor, output: Tensor, slope: float) -> Tensor:
    """The gradient before a leaky ReLU whose slope is not negative, from its output."""
    require_shape("an output", output, grad.shape)
    aten: Any = torch.ops.aten
    result: Tensor = (
        aten.threshold_backward(grad, output, 0)
        if slope == 0
        else aten.leaky_relu_backward(grad, output, slope, True)
    )
    return result


@custom_op(_fake, _backward, _save)
def normalize(
    features: Tensor, residual: Tensor | None, norm: Norm, is_batch: bool, backend: str
) -> Tensor:
    """`residual` is added before the activation.

    `is_batch` says that the statistics are those of these features, and so take a gradient.
    """
    check_norm(features, norm, residual)
    return fused_kernels.normalize_and_add(backend, features, norm, residual)


def fake_norm_grads(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _fake(features), *_fake_moments(features)


@custom_op(lambda grad, *_: fake_norm_grads(grad))
def _normalize_grads(
    grad: Tensor, features: Tensor, norm: Norm, is_batch: bool, backend: str
) -> tuple[Tensor, Tensor, Tensor]:
    check_norm(features, norm, grad)
    share = row_share(features, is_batch)
    return fused_kernels.normalize_grads(
        backend, grad.contiguous(), features, norm, share, owns_grad=False
    )


def row_share(features: Tensor, is_batch: bool) -> float:
    """Each row's share in the statistics."""
    return 1 / features.shape[0] if is_batch and features.shape[0] else 0.0
