import torch
from torch import Tensor
from torch.nn import functional

from ..common.interface import Norm
from ..common.precision import widen


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(widen(features), dim=0, correction=0)
    return mean, variance


def normalize(features: Tensor, norm: Norm) -> Tensor:
    return functional.leaky_relu(_affine(features, norm), norm.negative_slope).to(features.dtype)


def normalize_affine_grads(grad: Tensor, features: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    inner = _inner_grad(grad, features, norm)
    return (inner * _standardized(features, norm)).sum(0), inner.sum(0)


def normalize_input_grad(
    grad: Tensor,
    features: Tensor,
    norm: Norm,
    weight_grad: Tensor,
    bias_grad: Tensor,
    row_share: float,
) -> Tensor:
    inner = _inner_grad(grad, features, norm)
    if row_share:
        inner = inner - (bias_grad + _standardized(features, norm) * weight_grad) * row_share
    return (inner * _scale(norm)).to(features.dtype)


def _standardized(features: Tensor, norm: Norm) -> Tensor:
    return (widen(features) - norm.mean) * (norm.variance + norm.eps).rsqrt()


def _scale(norm: Norm) -> Tensor:
    weight = torch.ones_like(norm.variance) if norm.weight is None else norm.weight
    widest = torch.float32 if weight.is_mps else torch.float64
    return (weight / (norm.variance.to(widest) + norm.eps).sqrt()).to(norm.variance.dtype)


def _affine(features: Tensor, norm: Norm) -> Tensor:
    return (widen(features) - norm.mean) * _scale(norm) + (0 if norm.bias is None else norm.bias)


def _inner_grad(grad: Tensor, features: Tensor, norm: Norm) -> Tensor:
    scaled = (widen(features) - norm.mean) * _scale(norm)
    threshold = 0 if norm.bias is None else -norm.bias
    # As in torch, NaN counts as above zero for a ReLU, and as below for a leaky one.
    if norm.negative_slope == 0:
        return widen(grad).masked_fill(scaled <= threshold, 0)
    return widen(grad).where(scaled > threshold, widen(grad) * norm.negative_slope)
