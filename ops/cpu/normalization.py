from torch import Tensor

from ..common.interface import Norm
from ..common.precision import WIDE_TYPES, cast, widen
from .library import call
from .memory import new_result


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    x = features if features.dtype in WIDE_TYPES else widen(features)
    mean, variance = x.new_empty(x.shape[1]), x.new_empty(x.shape[1])
    call("moments", x.itemsize, x, *x.shape, mean, variance)
    return mean, variance


def normalize(features: Tensor, norm: Norm) -> Tensor:
    if features.dtype in WIDE_TYPES:
        return normalize_and_add(features, norm, None)
    return normalize_and_add(widen(features), norm, None).to(features.dtype)


def normalize_and_add(features: Tensor, norm: Norm, residual: Tensor | None) -> Tensor:
    output = new_result(features, *features.shape)
    call("normalize", features.itemsize, features, *features.shape, *norm, residual, output)
    return output


def normalize_affine_grads(grad: Tensor, features: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    x = widen(features)
    weight_grad, bias_grad = x.new_empty(x.shape[1]), x.new_empty(x.shape[1])
    call("normalize_affine_grads", x.itemsize, x, *x.shape, *norm, grad, weight_grad, bias_grad)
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
    sums = (weight_grad, bias_grad, row_share)
    call("normalize_input_grad", x.itemsize, x, *x.shape, *norm, grad, *sums, result)
    return cast(result, features.dtype)


def normalize_grads(
    grad: Tensor, features: Tensor, norm: Norm, row_share: float, owns_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    rows, channels = features.shape
    sums = (features.new_empty(channels), features.new_empty(channels))
    result = grad if owns_grad else new_result(features, rows, channels)
    matrix = (features.itemsize, features, rows, channels)
    call("normalize_grads", *matrix, *norm, grad, *sums, row_share, result)
    return result, *sums
