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
    return cast(normalize_and_add(widen(features), norm, None), features.dtype)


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


def normalize_grads_in_place(
    grad: Tensor, features: Tensor, norm: Norm, row_share: float
) -> tuple[Tensor, Tensor, Tensor]:
    channels = features.shape[1]
    sums = (features.new_empty(channels), features.new_empty(channels))
    shared = (features.itemsize, features, *features.shape, *norm, grad, *sums)
    call("normalize_affine_grads", *shared)
    call("normalize_input_grad", *shared, row_share, grad)
    return grad, *sums
