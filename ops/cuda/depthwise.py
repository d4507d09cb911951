"""Convolution with one channel in each group."""

from torch import Tensor

from . import plan as plans
from .driver import Module
from .variants import Variant, by_vector, divide_up, strips_of

# A weight gradient is split into about this many blocks, but into no part shorter than this.
_GRAD_BLOCKS = 1024
_SHORTEST_PART = 256


def variant_for(features: Tensor) -> Variant:
    return by_vector("depthwise", features.dtype, features.shape[1])


def convolve(
    kernels: Module,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Tensor,
    rows: int,
    mirrored: bool,
    residual: Tensor | None,
    slope: float,
) -> Tensor:
    channels = features.shape[1]
    result = features.new_empty(rows, channels)
    kernels.launch_threads(
        "convolve",
        rows * channels // variant_for(features).vector,
        *(*plans.fields(plan, rows), features, weight.flatten(1).T, bias, residual, slope),
        *(result, channels, mirrored),
    )
    return result


def weight_grad(
    kernels: Module, features: Tensor, grad: Tensor, plan: Tensor, most_pairs: int, result: Tensor
) -> None:
    """Only the device knows an offset's pairs, so there are blocks for the most it can have."""
    rows, channels = grad.shape
    lanes, strips = strips_of(variant_for(features), channels)
    blocks = result.shape[2:].numel() * strips
    part_length = max(divide_up(most_pairs, divide_up(_GRAD_BLOCKS, blocks)), _SHORTEST_PART)
    parts = divide_up(most_pairs, part_length)
    sums = result.new_empty(parts, result.numel())
    table, sizes = plans.fields(plan, rows), (part_length, channels, lanes)
    kernels.launch("sum_part", parts * blocks, *table, grad, features, sums, None, *sizes)
    kernels.launch_threads("add_parts", result.numel(), *table, None, None, sums, result, *sizes)
