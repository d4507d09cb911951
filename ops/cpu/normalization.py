from typing import Any

from torch import Tensor

from ..interface import Norm
from ..precision import cast, widen
from .library import call
from .memory import new_result


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    x = widen(features)
    mean, variance = x.new_empty(x.shape[1]), x.new_empty(x.shape[1])
    call("moments", x.itemsize, x, *x.shape, mean, variance)
    return mean, variance


def normalize(features: Tensor, norm: Norm) -> Tensor:
    x = widen(features)
    output = new_result(x, *x.shape)
    call("normalize", *_arguments(x, norm), output)
    return cast(output, features.dtype)


def normalize_affine_grads(grad: Tensor, features: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    x = widen(features)
    weight_grad, bias_grad = x.new_empty(x.shape[1]), x.new_empty(x.shape[1])
    call("normalize_affine_grads", *_arguments(x, norm), widen(grad), weight_grad, bias_grad)
    return weight_grad, bias_grad


def normalize_input_grad(
    grad: Tensor,
    features: Tensor,
    norm: Norm,
    weight_grad: Tensor,
    bias_grad: Tensor,
    row_share: float,
) -> Tensor:
    x = widen(features)
    result = new_result(x, *x.shape)
    sums = (weight_grad, bias_grad, float(row_share))
    call("normalize_input_grad", *_arguments(x, norm), widen(grad), *sums, result)
    return cast(result, features.dtype)


def _arguments(x: Tensor, norm: Norm) -> tuple[Any, ...]:
    """SL_NORM_ARGUMENTS in normalization.cpp."""
    vectors = (widen(norm.mean), widen(norm.variance), widen(norm.weight), widen(norm.bias))
    return x.itemsize, x, *x.shape, *vectors, float(norm.eps), float(norm.negative_slope)
