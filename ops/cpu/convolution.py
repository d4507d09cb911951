from torch import Tensor

from ..precision import cast, widen
from .library import call
from .memory import new_result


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
    output = new_result(x, rows, weight.shape[1] * groups if transposed else weight.shape[0])
    call(
        "convolve",
        *(x.itemsize, plan, x, *x.shape),
        *(widen(weight), weight.shape[2:].numel(), widen(bias)),
        *(output, *output.shape, groups, transposed, mirrored),
    )
    return cast(output, features.dtype)


def weight_grad(
    features: Tensor, grad: Tensor, weight: Tensor, plan: Tensor, groups: int, transposed: bool
) -> Tensor:
    x = widen(features)
    result = x.new_empty(weight.shape)
    call(
        "weight_grad",
        *(x.itemsize, plan, x, *x.shape, widen(grad), *grad.shape),
        *(result, weight.shape[2:].numel(), groups, transposed),
    )
    return cast(result, weight.dtype)
