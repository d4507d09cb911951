"""Batch norm. The blocks share a matrix: one for each strip of channels and part of the rows."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .. import reference
from ..common.finishing import Running, finish_in_place
from ..common.interface import Norm
from ..common.precision import wide_type
from .driver import Field, multiprocessors
from .library import load
from .variants import THREADS, Variant, by_vector, divide_up, strips_of

_BLOCKS = 4  # for each multiprocessor
_FEWEST_ROWS = 2  # that a thread takes
_NOT_RUNNING = (None, None, None, 0.0)


class _Walk(NamedTuple):
    variant: Variant
    wide: torch.dtype
    sizes: tuple[int, int, int, int]  # of the struct `Matrix`
    strips: int
    parts: int
    blocks: int


def moments(features: Tensor, running: Running | None = None) -> tuple[Tensor, Tensor]:
    """With `running`, this also does its `update`."""
    walk = _walk(features.shape, features.dtype, features.device)
    kernels = load(walk.variant, features.device)
    if kernels is None:
        results = reference.moments(features.detach())
    else:
        part_sums, results = _for_sums(walk, features)
        updated: tuple[Field, ...] = _NOT_RUNNING
        if running is not None and _is_writable(running, features.device):
            updated, running = running, None
        fields = (features, *walk.sizes, *part_sums, *updated, *results)
        kernels.launch("moments", walk.blocks, *fields)
    if running is not None:  # no kernel has done it
        running.update(*results, features.shape[0])
    return results


def normalize_and_add(features: Tensor, norm: Norm, residual: Tensor | None = None) -> Tensor:
    walk = _walk(features.shape, features.dtype, features.device)
    kernels = load(walk.variant, features.device)
    last_slope = 1.0
    if residual is not None:
        norm, last_slope = norm._replace(negative_slope=1.0), norm.negative_slope
    if kernels is None:
        return finish_in_place(reference.normalize(features, norm), residual, last_slope)
    result = features.new_empty(features.shape)
    fields = (features, *walk.sizes, *norm, residual, last_slope, result)
    kernels.launch("normalize", walk.blocks, *fields)
    return result


normalize = normalize_and_add


def normalize_affine_grads(grad: Tensor, features: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    walk = _walk(features.shape, features.dtype, features.device)
    kernels = load(walk.variant, features.device)
    if kernels is None:
        return reference.normalize_affine_grads(grad, features, norm)
    part_sums, results = _for_sums(walk, features)
    fields = (features, *walk.sizes, *norm, grad, *part_sums, *results)
    kernels.launch("affine_grads", walk.blocks, *fields)
    return results


def normalize_input_grad(
    grad: Tensor,
    features: Tensor,
    norm: Norm,
    weight_grad: Tensor,
    bias_grad: Tensor,
    row_share: float,
    owns_grad: bool = False,
) -> Tensor:
    walk = _walk(features.shape, features.dtype, features.device)
    kernels = load(walk.variant, features.device)
    sums = (weight_grad, bias_grad, row_share)
    if kernels is None:
        return reference.normalize_input_grad(grad, features, norm, *sums)
    result = grad if owns_grad else features.new_empty(features.shape)
    kernels.launch("input_grad", walk.blocks, features, *walk.sizes, *norm, grad, *sums, result)
    return result


def normalize_grads(
    grad: Tensor, features: Tensor, norm: Norm, row_share: float, owns_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    sums = normalize_affine_grads(grad, features, norm)
    return normalize_input_grad(grad, features, norm, *sums, row_share, owns_grad), *sums


@lru_cache(maxsize=256)
def _walk(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> _Walk:
    rows, channels = shape
    variant = by_vector("normalization", dtype, channels)
    lanes, strips = strips_of(variant, channels)
    most_parts = divide_up(_BLOCKS * multiprocessors(device), strips)
    part_length = max(divide_up(rows, most_parts), _FEWEST_ROWS * THREADS // lanes)
    # Without rows there is still one part, which writes sums of zero.
    parts = max(divide_up(rows, part_length), 1)
    sizes = (rows, channels, lanes, part_length)
    return _Walk(variant, wide_type(dtype), sizes, strips, parts, strips * parts)


def _is_writable(running: Running, device: torch.device) -> bool:
    mean, variance, batches, _ = running
    is_here = mean.device == variance.device == batches.device == device
    is_plain = batches.dtype is torch.int64 and batches.shape == ()
    return is_here and is_plain and mean.is_contiguous() and variance.is_contiguous()


def _for_sums(walk: _Walk, features: Tensor) -> tuple[tuple[Field, ...], tuple[Tensor, Tensor]]:
    """The struct `PartSums`, and room for its two results."""
    channels, dtype = features.shape[1], walk.wide
    results = (features.new_empty(channels, dtype=dtype), features.new_empty(channels, dtype=dtype))
    if walk.parts == 1:
        return (None, 0, 1), results
    scratch = features.new_empty(walk.parts, 2, channels, dtype=torch.float64)
    return (scratch, walk.strips, walk.parts), results
