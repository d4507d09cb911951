from typing import NamedTuple

import torch
from torch import Tensor

from .. import reference
from ..interface import Norm
from ..precision import wide_type, widen
from .driver import Field, Module, aligned
from .library import load
from .variants import THREADS, by_vector, divide_up, strip_lanes

_MOST_PARTS = 1024
_FEWEST_ROWS = 8  # that a thread takes


class _Walk(NamedTuple):
    """The blocks that share a matrix: one for each strip of channels and part of the rows."""

    kernels: Module
    features: Tensor
    matrix: tuple[Field, ...]  # the struct `Matrix`
    strips: int
    parts: int

    def launch(self, name: str, *fields: Field) -> None:
        self.kernels.launch(name, self.strips * self.parts, *self.matrix, *fields)

    def reduce(self, name: str, *fields: Field, as_moments: bool) -> tuple[Tensor, Tensor]:
        features, channels = self.features, self.features.shape[1]
        sums = (features.new_empty(self.parts, 2, channels, dtype=torch.float64), self.parts)
        first = features.new_empty(channels, dtype=wide_type(features.dtype))
        second = torch.empty_like(first)
        self.launch(name, *fields, *sums)
        self.kernels.launch("add_parts", channels, *self.matrix, *sums, as_moments, first, second)
        return first, second


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    walk = _walk(features)
    if walk is None:
        return reference.moments(features)
    return walk.reduce("sum_moments", as_moments=True)


def normalize(features: Tensor, norm: Norm) -> Tensor:
    walk = _walk(features)
    if walk is None:
        return reference.normalize(features, norm)
    result = features.new_empty(features.shape)
    walk.launch("normalize", *_fields(norm), result)
    return result


def normalize_affine_grads(grad: Tensor, features: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    walk = _walk(features)
    if walk is None:
        return reference.normalize_affine_grads(grad, features, norm)
    return walk.reduce("sum_affine_grads", *_fields(norm), aligned(grad), as_moments=False)


def normalize_input_grad(
    grad: Tensor,
    features: Tensor,
    norm: Norm,
    weight_grad: Tensor,
    bias_grad: Tensor,
    row_share: float,
) -> Tensor:
    walk = _walk(features)
    if walk is None:
        return reference.normalize_input_grad(
            grad, features, norm, weight_grad, bias_grad, row_share
        )
    result = features.new_empty(features.shape)
    grads = map(aligned, (grad, widen(weight_grad), widen(bias_grad)))
    walk.launch("input_grad", *_fields(norm), *grads, float(row_share), result)
    return result


def _walk(features: Tensor) -> _Walk | None:
    rows, channels = features.shape
    variant = by_vector("normalization", features.dtype, channels)
    kernels = load(variant, features.device)
    if kernels is None:
        return None
    lanes = strip_lanes(variant, channels)
    part_length = max(divide_up(rows, _MOST_PARTS), _FEWEST_ROWS * THREADS // lanes)
    matrix = (aligned(features), rows, channels, lanes, part_length)
    strips = divide_up(channels, lanes * variant.vector)
    return _Walk(kernels, features, matrix, strips, divide_up(rows, part_length))


def _fields(norm: Norm) -> tuple[Field, ...]:
    """The struct `Norm`."""
    vectors = (norm.mean, norm.variance, norm.weight, norm.bias)
    return *(widen(vector) for vector in vectors), float(norm.eps), float(norm.negative_slope)
