"""Cutting a matrix product into blocks, by the rows of `tile_table.py`."""

from functools import cache, lru_cache
from typing import NamedTuple

import torch

from ..common.precision import uses_tf32, wide_type
from .tile_table import Tiles
from .variants import THREADS, Variant, chunk_length, divide_up

AMPERE = 80
WIDTHS = (128, 64, 32, 16)

_GATHER_COST = 32  # of loading a tile's rows once more, in channels
_MOST_PARTS = 16  # of a convolution's tile; one block adds them up
_FEWEST_STEPS = 2  # in a part; with fewer, no load would overlap a product
_USUAL_PART = 512  # pairs that make writing a large tile's partial sums worth it


class LayerSizes(NamedTuple):
    """A convolution's sizes, and what follows from them. The channels are those of one group."""

    dtype: torch.dtype
    wide: torch.dtype
    chunk: int  # channels in a 128-bit load
    arithmetic: str
    groups: int
    volume: int
    outputs: int
    inputs: int
    is_depthwise: bool  # and so no matrix product
    key: tuple[str, int]  # of its row in the table
    grad_key: tuple[str, int]  # likewise for the weight gradient


class Tiling(NamedTuple):
    """A launch of `tiles * parts` blocks."""

    variant: Variant
    tiles: int
    parts: int
    part_length: int = 0  # pairs, in a weight gradient


def arithmetic_of(dtype: torch.dtype, architecture: int) -> str:
    if dtype is torch.float16:
        return "half"
    if dtype is torch.float64:
        return "double"
    if architecture < AMPERE:
        return "float"
    return "half" if dtype is torch.bfloat16 else "tf32" if uses_tf32(dtype) else "float"


@cache
def layer_of(
    shape: torch.Size, groups: int, transposed: bool, dtype: torch.dtype, arithmetic: str
) -> LayerSizes:
    """Of a convolution whose weight has this shape."""
    first, second = shape[0] // groups, shape[1]
    outputs, inputs = (second, first) if transposed else (first, second)
    types = (dtype, wide_type(dtype), chunk_length(dtype), arithmetic)
    key, grad_key = ((arithmetic, _nearest_width(n)) for n in (outputs, min(outputs, inputs)))
    sizes = (groups, shape[2:].numel(), outputs, inputs)
    return LayerSizes(*types, *sizes, outputs * inputs == 1, key, grad_key)


def _nearest_width(channels: int) -> int:
    """The width in the table whose tiles cover `channels` most cheaply."""
    return min(WIDTHS, key=lambda width: divide_up(channels, width) * (width + _GATHER_COST))


def convolution_variant(dtype: torch.dtype, arithmetic: str, row: Tiles, height: int) -> Variant:
    tensor_cores = arithmetic in ("half", "tf32")
    return Variant("convolution", dtype, 1, row.columns, tensor_cores, height, row.depth)


def weight_grad_variant(dtype: torch.dtype, arithmetic: str, side: int) -> Variant:
    # A step is four chunks deep, or deeper if a thread would copy less than two of each side.
    chunk = chunk_length(dtype)
    pairs = max(4 * chunk, 2 * THREADS * chunk // side)
    return Variant("weight_grad", dtype, 1, side, arithmetic in ("half", "tf32"), pairs)


def convolution_tiling(
    variant: Variant, layer: LayerSizes, rows: int, wanted_blocks: int
) -> Tiling:
    tiles = divide_up(rows, variant.height) * layer.groups * divide_up(layer.outputs, variant.tile)
    steps = layer.volume * divide_up(layer.inputs, variant.depth * layer.chunk)
    parts = min(wanted_blocks // max(tiles, 1), steps // _FEWEST_STEPS, _MOST_PARTS)
    return Tiling(variant, tiles, max(parts, 1))


def weight_grad_tiling(
    variant: Variant, layer: LayerSizes, pairs: int, wanted_blocks: int
) -> Tiling:
    """Only the device knows an offset's pairs, so there are blocks for the most it can have."""
    squares = divide_up(layer.outputs, variant.tile) * divide_up(layer.inputs, variant.tile)
    tiles = layer.volume * layer.groups * squares
    steps = divide_up(pairs, variant.height * divide_up(wanted_blocks, tiles))
    part_length = max(steps, _FEWEST_STEPS) * variant.height
    return Tiling(variant, tiles, divide_up(pairs, part_length), part_length)


@lru_cache(maxsize=256)
def tile_convolution(row: Tiles, layer: LayerSizes, rows: int, multiprocessors: int) -> Tiling:
    """A lower tile comes before a split, which has partial sums to write and read."""
    wanted_blocks = row.blocks * multiprocessors
    for height in row.heights:
        variant = convolution_variant(layer.dtype, layer.arithmetic, row, height)
        tiling = convolution_tiling(variant, layer, rows, wanted_blocks)
        if tiling.tiles >= wanted_blocks:
            break
    return tiling


@lru_cache(maxsize=256)
def tile_weight_grad(row: Tiles, layer: LayerSizes, pairs: int, multiprocessors: int) -> Tiling:
    """`pairs` is the most that an offset can have, and at least 1."""
    for side in row.grad_sides:
        variant = weight_grad_variant(layer.dtype, layer.arithmetic, side)
        tiling = weight_grad_tiling(variant, layer, pairs, row.grad_blocks * multiprocessors)
        if tiling.part_length >= _USUAL_PART:
            break
    return tiling
