"""Convolution and its weight gradient as matrix products."""

from torch import Tensor
from torch.nn import functional

from .. import reference
from ..common.finishing import finish_in_place
from ..common.precision import cast
from . import depthwise
from . import plan as plans
from .driver import Field, architecture, multiprocessors
from .library import load
from .packing import pack_weight, packed_layout
from .tile_table import TABLE
from .tiling import (
    LayerSizes,
    Tiling,
    arithmetic_of,
    layer_of,
    tile_convolution,
    tile_weight_grad,
)
from .variants import THREADS, WARP, Variant

_WIDEST_IN_A_WARP = 32  # mirrored in weight_grad.cu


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
    packed: Tensor | None = None,
    tiling: Tiling | None = None,
) -> Tensor:
    """`packed` is the weight from `pack_weights`. `tiling` overrules the table, for a trial."""
    dtype, device = features.dtype, features.device
    arithmetic = arithmetic_of(dtype, architecture(device))
    layer = layer_of(weight.shape, groups, transposed, dtype, arithmetic)
    if layer.is_depthwise:
        variant = depthwise.variant_for(features)
    else:
        row = TABLE[layer.key]
        tiling = tiling or tile_convolution(row, layer, rows, multiprocessors(device))
        variant = tiling.variant
    kernels = load(variant, device)
    if kernels is None:
        settings = (plans.to_reference(plan), rows, groups, transposed, mirrored)
        result = reference.convolve(features, weight, bias, *settings)
        return finish_in_place(result, residual, slope)
    if tiling is None:
        return depthwise.convolve(
            kernels, features, weight, bias, plan, rows, mirrored, residual, slope
        )
    shape, _ = packed_layout(layer, variant.tile, variant.depth)
    if packed is None or packed.shape != shape or packed.dtype is not dtype:
        packed = pack_weight(kernels, weight, layer, transposed, variant.tile, variant.depth)
    if layer.inputs % layer.chunk:
        features = _in_whole_chunks(features, layer)
    result = features.new_empty(rows, groups * layer.outputs)
    kernels.launch(
        "convolve",
        tiling.tiles * tiling.parts,
        *(*plans.fields(plan, rows), features, packed, bias, residual, slope, result),
        *_split_tiles(tiling, layer, result, variant.height * variant.tile),
        *(groups, features.shape[1] // groups, layer.outputs, mirrored),
    )
    return result


convolve = convolve_and_finish


def weight_grad(
    features: Tensor,
    grad: Tensor,
    weight: Tensor,
    plan: Tensor,
    groups: int,
    transposed: bool,
    tiling: Tiling | None = None,
) -> Tensor:
    """`tiling` overrules the table, for a trial."""
    dtype, device, rows = features.dtype, features.device, grad.shape[0]
    most_pairs = min(rows, features.shape[0])
    if most_pairs == 0:
        return weight.new_zeros(weight.shape)
    arithmetic = arithmetic_of(dtype, architecture(device))
    layer = layer_of(weight.shape, groups, transposed, dtype, arithmetic)
    if layer.is_depthwise:
        variant = depthwise.variant_for(features)
    else:
        row = TABLE[layer.grad_key]
        tiling = tiling or tile_weight_grad(row, layer, most_pairs, multiprocessors(device))
        variant = tiling.variant
    kernels = load(variant, device)
    if kernels is None:
        pairs = plans.to_reference(plan)
        return reference.weight_grad(features, grad, weight, pairs, groups, transposed)
    result = features.new_empty(weight.shape, dtype=layer.wide)
    if tiling is None:
        depthwise.weight_grad(kernels, features, grad, plan, most_pairs, result)
    else:
        if layer.outputs % layer.chunk or layer.inputs % layer.chunk:
            grad, features = _in_whole_chunks(grad, layer), _in_whole_chunks(features, layer)
        kernels.launch(
            "weight_grad",
            tiling.tiles * tiling.parts,
            *(*plans.fields(plan, rows), grad, features, result),
            *_split_tiles(tiling, layer, result, _held_sums(variant)),
            *(tiling.part_length, groups, layer.outputs, layer.inputs, transposed),
        )
    return cast(result, weight.dtype)


def _held_sums(variant: Variant) -> int:
    """Those in a weight gradient's block. Each warp holds the whole of a small tile."""
    copies = THREADS // WARP if variant.tensor_cores and variant.tile <= _WIDEST_IN_A_WARP else 1
    return copies * variant.tile**2


def _split_tiles(
    tiling: Tiling, layer: LayerSizes, like: Tensor, tile_size: int
) -> tuple[Field, ...]:
    """The struct `SplitTiles`."""
    if tiling.parts == 1:
        return None, 0, 1
    size = tiling.tiles * tiling.parts * tile_size
    return like.new_empty(size, dtype=layer.wide), tiling.tiles, tiling.parts


def _in_whole_chunks(matrix: Tensor, layer: LayerSizes) -> Tensor:
    """Pad each group's channels with zeros, so that any width gets 128-bit loads."""
    rows, groups, width = matrix.shape[0], layer.groups, matrix.shape[1] // layer.groups
    if missing := -width % layer.chunk:
        return functional.pad(matrix.reshape(rows, groups, width), (0, missing)).flatten(1)
    return matrix
