"""Convolution with an `Int8Weight`, for inference.

Each row of the input is rounded to bytes by a scale of its own, as it comes. So no calibration is
needed, and no sample has a say in how another is rounded.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from . import cpu, reference
from .common.checks import require_matrix, require_shape
from .common.int8_weight import Int8Weight
from .common.interface import Int8Backend
from .common.precision import cast
from .core.routes import Route
from .core.tensor import SparseTensor, on_sites
from .core.traced.maps import WindowMap
from .runtime.custom_op import custom_op
from .runtime.dispatch import run

_BACKENDS: dict[str, Int8Backend] = {"reference": reference, "cpu": cpu}


class _Operands(NamedTuple):
    features: Tensor
    words: Tensor
    scales: Tensor
    bias: Tensor | None
    plan: Tensor
    rows: int  # of the output
    mirrored: bool
    residual: Tensor | None
    slope: float


def convolve_int8(
    x: SparseTensor, route: Route, weight: Int8Weight, bias: Tensor | None
) -> SparseTensor:
    """Convolve along a route, as one call that compare mode and the counters see."""
    if type(route.kernel_map) is WindowMap:
        raise ValueError("an int8 model cannot be exported; export the model that it was made from")

    def compute(backend: str, features: Tensor, *_: Tensor) -> Tensor:
        return int8_along(route, features, weight, bias, backend)

    # Observers read the shape of the second tensor, to count the multiply-adds.
    shaped = torch.empty((), dtype=torch.int8).expand(weight.shape[:2])
    output = run("int8 convolution", compute, x.features, shaped, pairs=route.kernel_map.pairs)
    return on_sites(output, route.sites, route.parent)


def int8_along(
    route: Route,
    features: Tensor,
    weight: Int8Weight,
    bias: Tensor | None,
    backend: str,
    residual: Tensor | None = None,
    slope: float = 1.0,
) -> Tensor:
    """Compute `leaky_relu(convolution(features) + residual, slope)` with a route's plan."""
    if features.shape[1] != weight.in_channels:
        raise ValueError(f"expected {weight.in_channels} input channels, got {features.shape[1]}")
    kernel_map, reverse = route.kernel_map, route.reverse
    plan, rows = kernel_map.plan(backend, reverse), kernel_map.rows(reverse)
    mirrored = reverse and kernel_map.is_own_reverse
    operands = _Operands(
        features, weight.words, weight.scales, bias, plan, rows, mirrored, residual, slope
    )
    return _int8_convolution(operands, backend)


@custom_op(
    lambda operands, backend: operands.features.new_empty(operands.rows, len(operands.scales))
)
def _int8_convolution(operands: _Operands, backend: str) -> Tensor:
    features, scales = operands.features, operands.scales
    if backend not in _BACKENDS:
        raise ValueError(f"int8 runs on the CPU, but the input is on {features.device}")
    require_matrix("features", features)
    require_shape("scales", scales, (scales.numel(),))
    if features.dtype is torch.float64 or scales.dtype is not torch.float32:
        raise TypeError(f"int8 needs float32, got {features.dtype} and a model in {scales.dtype}")
    require_shape("a bias", operands.bias, scales.shape)
    require_shape("a residual", operands.residual, (operands.rows, len(scales)))
    return cast(_BACKENDS[backend].convolve_int8(*operands), features.dtype)
