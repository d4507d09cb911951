import torch
from torch import Tensor

from ..common.interface import NO_NORM, Norm
from ..common.precision import cast, widen
from .library import call, multiplies_bfloat16
from .memory import new_result
from .weight_layout import volume_and_steps

_NOT_PACKED = 0
_FEWEST_BFLOAT16_INPUTS = 32  # with fewer, arranging the pairs takes longer than they save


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
    if _takes_bfloat16(features, groups):
        outputs = weight.shape[1 if transposed else 0]
        output = features.new_empty(rows, outputs)
        flat, steps, volume = _as_it_lies(weight)
        call(
            "convolve_bfloat16",
            *(plan, features, *features.shape, flat, steps, volume, bias),
            *(output, rows, outputs, transposed, mirrored),
        )
        return output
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
    weight, steps, volume = _as_it_lies(weight)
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
    if _takes_bfloat16(features, groups) and grad.dtype is features.dtype:
        result, steps, volume = _new_gradient(weight, torch.float32)
        arguments = (plan, features, *features.shape, grad, *grad.shape, result, steps, volume)
        call("weight_grad_bfloat16", *arguments, transposed)
    else:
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
    result, steps, volume = _new_gradient(weight, features.dtype)
    call(
        "weight_grad",
        *(features.itemsize, plan, features, *features.shape, grad, *grad.shape),
        *(result, steps, volume, *settings, *(grad_norm or NO_NORM)),
    )
    return result


def _takes_bfloat16(features: Tensor, groups: int) -> bool:
    """Whether to multiply these features as they are, and not widen them to float32."""
    if features.dtype is not torch.bfloat16 or groups > 1 or not multiplies_bfloat16():
        return False
    return features.shape[1] >= _FEWEST_BFLOAT16_INPUTS and features.shape[1] % 2 == 0


def _as_it_lies(weight: Tensor) -> tuple[Tensor, bytes | None, int]:
    """A weight's memory, its `steps` and its number of offsets, as the kernels take them."""
    volume, steps = volume_and_steps(weight.shape, weight.stride())
    return weight if steps is None else weight.as_strided((weight.numel(),), (1,)), steps, volume


def _new_gradient(weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, bytes | None, int]:
    """Likewise for a gradient. It has the weight's own order, so that autograd need not copy it."""
    volume, steps = volume_and_steps(weight.shape, weight.stride())
    if steps is None:
        return weight.new_empty(weight.shape, dtype=dtype), steps, volume
    return weight.new_empty_strided(weight.shape, weight.stride(), dtype=dtype), steps, volume
