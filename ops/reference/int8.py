"""The twin of the int8 convolution. It rounds alike, and sums in float64."""

import torch
from torch import Tensor

from ..common.finishing import finish_in_place
from ..common.int8_weight import levels_of
from .convolution import convolve

_LEAST_RANGE = 2.0**-100  # keeps the scale of a row of zeros above zero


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
    levels = levels_of(words, features.shape[1], len(scales))
    weight = levels.permute(1, 2, 0) * scales.double()[:, None, None]
    output = convolve(_rounded_rows(features.float()), weight, bias, plan, rows, 1, False, mirrored)
    return finish_in_place(output.float(), residual, slope)


def _rounded_rows(features: Tensor) -> Tensor:
    """Round each row to 255 levels above zero, or to 127 on each side if it has negative values."""
    levels = torch.where((features < 0).any(1, keepdim=True), 127, 255)
    scales = features.abs().amax(1, keepdim=True).clamp(min=_LEAST_RANGE) / levels
    return (features / scales).round().double() * scales
