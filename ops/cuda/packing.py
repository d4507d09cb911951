"""Weights in the order in which the convolution kernel reads them: see `packed_weights.cuh`."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch import Tensor

from ..common.precision import cast
from .driver import Field, Module, architecture
from .library import load
from .signatures import MOST_WEIGHTS
from .tile_table import TABLE
from .tiling import LayerSizes, arithmetic_of, convolution_variant, layer_of
from .variants import THREADS, divide_up


class Packing(NamedTuple):
    packed: Tensor
    blocks: int
    fields: tuple[Field, ...]  # the struct `Packing`


@cache
def packed_layout(layer: LayerSizes, tile: int, depth: int) -> tuple[torch.Size, int]:
    """The shape of a packed weight, and the blocks that pack it, with a thread for each chunk."""
    tiles, slices = divide_up(layer.outputs, tile), divide_up(layer.inputs, depth * layer.chunk)
    chunks = torch.Size((layer.groups, layer.volume, tiles, slices, depth, tile))
    return torch.Size((*chunks, layer.chunk)), divide_up(chunks.numel(), THREADS)


def pack_weight(
    kernels: Module, weight: Tensor, layer: LayerSizes, transposed: bool, tile: int, depth: int
) -> Tensor:
    packing = prepare_packing(weight, layer, transposed, tile, depth)
    kernels.launch("pack_weight", packing.blocks, *packing.fields)
    return packing.packed


def pack_weights(
    weights: Sequence[tuple[Tensor, int, bool]], dtype: torch.dtype
) -> list[Tensor | None]:
    """Pack many weights at once, each with its `groups` and `transposed`, for features of `dtype`.

    A weight that needs no packing gets None, and so do all if the reference backend stands in.
    """
    device = weights[0][0].device
    arithmetic = arithmetic_of(dtype, architecture(device))
    kernels, packings = None, list[Packing | None]()
    for weight, groups, transposed in weights:
        layer = layer_of(weight.shape, groups, transposed, dtype, arithmetic)
        row = TABLE[layer.key]
        if not layer.is_depthwise and kernels is None:
            # Any variant of one arithmetic can pack for all the others.
            kernels = load(convolution_variant(dtype, arithmetic, row, row.heights[-1]), device)
        if layer.is_depthwise or kernels is None:
            packings.append(None)
        else:
            packings.append(prepare_packing(weight, layer, transposed, row.columns, row.depth))
    if kernels is not None:
        pack_together(kernels, [packing for packing in packings if packing])
    return [packing.packed if packing else None for packing in packings]


def pack_together(kernels: Module, packings: Sequence[Packing]) -> None:
    for first in range(0, len(packings), MOST_WEIGHTS):
        _, blocks, fields = zip(*packings[first : first + MOST_WEIGHTS], strict=True)
        unused = MOST_WEIGHTS - len(fields)
        nothing = (None, None, *[0] * (len(fields[0]) - 2))
        *first_blocks, total = accumulate(blocks, initial=0)
        structs = chain(*fields, *[nothing] * unused)
        kernels.launch("pack_weights", total, *structs, *first_blocks, *[total] * unused)


def prepare_packing(
    weight: Tensor, layer: LayerSizes, transposed: bool, tile: int, depth: int
) -> Packing:
    shape, blocks = packed_layout(layer, tile, depth)
    packed = weight.new_empty(shape, dtype=layer.dtype)
    is_wide = weight.dtype is not layer.dtype
    if is_wide:
        weight = cast(weight, layer.wide)
    sizes = (layer.groups, layer.volume, layer.outputs, layer.inputs, tile, depth)
    return Packing(packed, blocks, (weight, packed, is_wide, transposed, *sizes))
