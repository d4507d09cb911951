from torch import Tensor

from ..common.interface import NO_NORM, Norm
from ..common.precision import cast, widen
from .library import call
from .memory import new_result
from .weight_layout import volume_and_steps

_NOT_PACKED = 0


def convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Tensor,
    rows: int,
    groups: int,
    transposed: bool,
    mirrored: bool,
) -> Tensor:
    x = widen(features)
    output = convolve_and_finish(x, weight, bias, plan, rows, groups, transposed, mirrored)
    return cast(output, features.dtype)


def convolve_and_finish(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Tensor,
    rows: int,
    groups: int,
    transposed: bool,
    mirrored: bool,
    residual: Tensor | None = None,
    slope: float = 1.0,
) -> Tensor:
    shape = weight.shape
    source_rows, inputs = features.shape
    outputs = shape[1] * groups if transposed else shape[0]
    output = new_result(features, rows, outputs)
    volume, steps = volume_and_steps(shape, weight.stride())
    if steps is not None:
        weight = weight.as_strided((shape.numel(),), (1,))
    call(
        "convolve",
        *(features.itemsize, plan, features, source_rows, inputs, weight, steps, _NOT_PACKED),
        *(volume, bias, residual, slope, output, rows, outputs, groups, transposed, mirrored),
    )
    return output


def convolve_int8(
    features: Tensor,
    words: Tensor,
    scales: Tensor,
    bias: Tensor | None,
    plan: Tensor,
    rows: int,
    mirrored: bool,
    residual: Tensor | None,
    slope: float,
) -> Tensor:
    output = new_result(scales, rows, len(scales))
    call(
        "convolve_int8",
        *(plan, features, *features.shape, words, words.numel(), scales, bias, residual, slope),
        *(output, *output.shape, mirrored),
    )
    return output


def weight_grad(
    features: Tensor, grad: Tensor, weight: Tensor, plan: Tensor, groups: int, transposed: bool
) -> Tensor:
    result = _weight_grad(widen(features), grad, weight, plan, (groups, transposed, False))
    return cast(result, weight.dtype)


def weight_grad_by_source(
    features: Tensor,
    norm: Norm | None,
    grad: Tensor,
    weight: Tensor,
    reverse: Tensor,
    groups: int,
    transposed: bool,
    is_own_reverse: bool,
) -> Tensor:
    """The weight's gradient from the reversed plan, for features that go through `norm`."""
    # The weight gradient of the opposite convolution, whose output gradient is our features.
    settings = (groups, not transposed, is_own_reverse and not transposed)
    return _weight_grad(grad, features, weight, reverse, settings, norm)


def _weight_grad(
    features: Tensor,
    grad: Tensor,
    weight: Tensor,
    plan: Tensor,
    settings: tuple[int, bool, bool],
    grad_norm: Norm | None = None,
) -> Tensor:
    volume, steps = volume_and_steps(weight.shape, weight.stride())
    if steps is None:
        result = features.new_empty(weight.shape)
    else:  # in the weight's own order, so that autograd need not copy it either
        result = features.new_empty_strided(weight.shape, weight.stride())
    call(
        "weight_grad",
        *(features.itemsize, plan, features, *features.shape, grad, *grad.shape),
        *(result, steps, volume, *settings, *(grad_norm or NO_NORM)),
    )
    return result
