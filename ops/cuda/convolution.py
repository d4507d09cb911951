import torch
from torch import Tensor
from torch.nn import functional

from .. import reference
from ..precision import cast, wide_type, widen
from . import plan as plans
from .driver import aligned, architecture
from .library import load
from .variants import TILE_ROWS, Variant, by_tile, by_vector, chunk_length, divide_up, strip_lanes

# A weight gradient is split into about this many blocks, but into no part shorter than this.
_GRAD_BLOCKS = 1024
_SHORTEST_PART = 256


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
    outputs, inputs = _group_widths(weight, groups, transposed)
    variant = _variant("convolution", features, groups, inputs * outputs, outputs)
    kernels = load(variant, features.device)
    if kernels is None:
        pairs = plans.to_reference(plan)
        return reference.convolve(features, weight, bias, pairs, rows, groups, transposed, mirrored)
    table = plans.fields(plan, rows)
    bias = None if bias is None else aligned(widen(bias))
    result = features.new_empty(rows, groups * outputs)
    if variant.family == "depthwise":
        arguments = (aligned(features), aligned(widen(weight.flatten(1).T)), bias, result)
        threads = result.numel() // variant.vector
        kernels.launch_threads("convolve", threads, *table, *arguments, groups, mirrored)
        return result
    matrices = _pack_weight(weight, groups, transposed, features.dtype)
    kernels.launch(
        "convolve",
        divide_up(rows, TILE_ROWS) * groups * divide_up(outputs, variant.tile),
        *(*table, _in_whole_chunks(features, groups), matrices, bias, result),
        *(groups, matrices.shape[-1], outputs, mirrored),
    )
    return result


def weight_grad(
    features: Tensor, grad: Tensor, weight: Tensor, plan: Tensor, groups: int, transposed: bool
) -> Tensor:
    outputs, inputs = _group_widths(weight, groups, transposed)
    variant = _variant("weight_grad", features, groups, inputs * outputs, min(inputs, outputs))
    kernels = load(variant, features.device)
    if kernels is None:
        pairs = plans.to_reference(plan)
        return reference.weight_grad(features, grad, weight, pairs, groups, transposed)
    rows, volume = grad.shape[0], weight.shape[2:].numel()
    operands: tuple[Tensor | int, ...]
    if variant.family == "depthwise":
        lanes = strip_lanes(variant, groups)
        blocks = volume * divide_up(groups, lanes * variant.vector)
        operands = (aligned(grad), aligned(features), lanes)
    else:
        tiles = divide_up(outputs, variant.tile) * divide_up(inputs, variant.tile)
        blocks = volume * groups * tiles
        operands = (_in_whole_chunks(grad, groups), _in_whole_chunks(features, groups))
    # Only the device knows how many pairs an offset has, so there are blocks for the most it can.
    most_pairs = min(rows, features.shape[0])
    part_length = max(divide_up(most_pairs, divide_up(_GRAD_BLOCKS, blocks)), _SHORTEST_PART)
    parts = divide_up(most_pairs, part_length)
    result = features.new_empty(weight.shape, dtype=wide_type(features.dtype))
    sums = result.new_empty(parts, result.numel())
    arguments = (*plans.fields(plan, rows), sums, part_length, groups, outputs, inputs)
    kernels.launch("sum_part", parts * blocks, *arguments, *operands)
    kernels.launch_threads("add_parts", result.numel(), *arguments, transposed, result)
    return cast(result, weight.dtype)


def _group_widths(weight: Tensor, groups: int, transposed: bool) -> tuple[int, int]:
    """A group's output and input channels."""
    first, second = weight.shape[0] // groups, weight.shape[1]
    return (second, first) if transposed else (first, second)


def _variant(family: str, features: Tensor, groups: int, matrix_size: int, side: int) -> Variant:
    if matrix_size == 1:
        return by_vector("depthwise", features.dtype, groups)
    return by_tile(family, features.dtype, side, architecture(features.device))


def _in_whole_chunks(matrix: Tensor, groups: int) -> Tensor:
    """Pad each group's channels with zeros, so that any width gets 128-bit loads."""
    width = matrix.shape[1] // groups
    if missing := -width % chunk_length(matrix.dtype):
        matrix = functional.pad(matrix.reshape(len(matrix), groups, width), (0, missing))
    return aligned(matrix)


def _pack_weight(weight: Tensor, groups: int, transposed: bool, dtype: torch.dtype) -> Tensor:
    """`[group, offset, output, input]`, with the inputs in whole chunks."""
    grouped = weight.flatten(2).unflatten(0, (groups, -1))
    matrices = grouped.permute(0, 3, 2, 1) if transposed else grouped.permute(0, 3, 1, 2)
    *others, inputs = matrices.shape
    missing = -inputs % chunk_length(dtype)
    allocate = weight.new_zeros if missing else weight.new_empty
    packed = allocate((*others, inputs + missing), dtype=dtype)
    packed[..., :inputs] = matrices
    return packed
