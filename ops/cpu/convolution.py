from typing import Any

from torch import Tensor

from ..interface import NO_NORM, Norm
from ..precision import cast, widen
from ..torch_internals import version_of
from . import library
from .library import call, call_for_result
from .memory import new_result

# Beyond this many rows, packing a weight again costs too little to be worth the memory of a copy.
_MOST_ROWS_FOR_CACHE = 1024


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
    cache: dict[str, Any] | None = None,
) -> Tensor:
    shape = weight.shape
    source_rows, inputs = features.shape
    outputs = shape[1] * groups if transposed else shape[0]
    volume, packed_size = shape[2:].numel(), 0
    if cache is not None and rows <= _MOST_ROWS_FOR_CACHE:
        weight = _packed(weight, cache, inputs, outputs, volume, groups, transposed)
        packed_size = weight.shape[0]
    output = new_result(features, rows, outputs)
    call(
        "convolve",
        *(features.itemsize, plan, features, source_rows, inputs, weight, packed_size, volume),
        *(bias, residual, slope, output, rows, outputs, groups, transposed, mirrored),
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
    result = features.new_empty(weight.shape)
    call(
        "weight_grad",
        *(features.itemsize, plan, features, *features.shape, grad, *grad.shape),
        *(result, weight.shape[2:].numel(), *settings, *(grad_norm or NO_NORM)),
    )
    return result


def _packed(weight: Tensor, cache: dict[str, Any], *layout: int) -> Tensor:
    """The weight as the kernels read it, packed again only if torch has changed or moved it."""
    key = (library.active_isa(), weight.data_ptr(), version_of(weight), layout)
    entry = cache.get("cpu")
    if entry is None or entry[0] != key:
        wide = widen(weight)
        packed: Tensor = call_for_result("pack_weight", wide.dtype, wide.itemsize, wide, *layout)
        # Holding the weight's memory keeps another tensor from taking its address.
        entry = cache["cpu"] = (key, packed, weight.detach())
    packed = entry[1]
    return packed
