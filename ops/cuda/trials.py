"""The self-check of each variant: small inputs that take it down each of its paths."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..common.finishing import Running, finish_in_place
from ..common.interface import Norm
from ..common.precision import wide_type
from ..reference.self_check import (
    CHECKS,
    Case,
    Check,
    Disagreement,
    compare,
    eighths,
    operands,
    windows,
)
from . import plan as plans
from .convolution import convolve_and_finish, weight_grad
from .library import load
from .packing import pack_together, prepare_packing
from .tiling import LayerSizes, convolution_tiling, layer_of, weight_grad_tiling
from .variants import Variant

_ENOUGH_BLOCKS = 10**6  # so that a product is split as finely as it can be
_PAIRS_IN_A_SAMPLE = 25  # at the least, at an offset of `windows`


def try_out(cuda: Any, variant: Variant, device: torch.device) -> None:
    """Raise a Disagreement unless `cuda`, running this variant, agrees with the reference."""
    family, dtype = variant.family, variant.dtype
    if family == "kernel_map":
        _check_tables(cuda, device)
    if variant.tile:
        _try_matrix_product(cuda, variant, device)
        return
    if family == "depthwise":
        checks = [_fused_convolution, CHECKS["weight_grad"], CHECKS["convolution"]]
    elif family == "normalization":
        checks = [CHECKS[family], _fused_norm]
    else:
        checks = [CHECKS[family]]
    channels = 3 * variant.vector
    for check in checks:
        compare(check, cuda, device, Case(dtype, channels, groups=channels))


def _try_matrix_product(cuda: Any, variant: Variant, device: torch.device) -> None:
    """Whole tiles in one part each, and then ragged ones in groups and in several parts."""
    whole = Case(variant.dtype, variant.tile)
    ragged = Case(variant.dtype, 2 * (variant.tile - 3), groups=2)
    runs: list[tuple[Check, Case, int]]
    if variant.family == "convolution":
        runs = [(_fused_convolution, whole, 1), (CHECKS["convolution"], ragged, _ENOUGH_BLOCKS)]
    else:
        samples = max(2 * variant.height // _PAIRS_IN_A_SAMPLE, ragged.samples)
        check = CHECKS["weight_grad"]
        runs = [(check, whole, 1), (check, ragged._replace(samples=samples), _ENOUGH_BLOCKS)]
    for check, case, blocks in runs:
        forced = SimpleNamespace(**vars(cuda))
        forced.convolve = forced.convolve_and_finish = partial(_convolve, variant, blocks)
        forced.weight_grad = partial(_weight_grad, variant, blocks)
        backend: Any = forced
        compare(check, backend, device, case)


def _layer(variant: Variant, weight: Tensor, groups: int, transposed: bool) -> LayerSizes:
    return layer_of(weight.shape, groups, transposed, variant.dtype, "")


def _convolve(variant: Variant, blocks: int, *arguments: Any) -> Tensor:
    _features, weight, _bias, _plan, rows, groups, transposed, _mirrored, *finish = arguments
    layer = _layer(variant, weight, groups, transposed)
    kernels, packed = load(variant, weight.device), None
    if finish and kernels:  # a fused step's weight is packed together with others
        packings = [
            prepare_packing(values, layer, transposed, variant.tile, variant.depth)
            for values in (-weight, weight)
        ]
        pack_together(kernels, packings)
        packed = packings[-1].packed
    tiling = convolution_tiling(variant, layer, rows, blocks)
    return partial(convolve_and_finish, packed=packed, tiling=tiling)(*arguments)


def _weight_grad(variant: Variant, blocks: int, *arguments: Any) -> Tensor:
    _features, grad, weight, _plan, groups, transposed = arguments
    layer = _layer(variant, weight, groups, transposed)
    tiling = weight_grad_tiling(variant, layer, len(grad), blocks)
    return partial(weight_grad, tiling=tiling)(*arguments)


def _fused_convolution(backend: Any, device: torch.device, case: Case) -> list[Tensor]:
    found = windows(backend, device)
    fine, residual, weight, bias = operands(found, device, case)
    arguments = (fine, weight, bias, found.plan, len(residual), case.groups, False, False)
    if backend is reference:
        return [finish_in_place(reference.convolve(*arguments), residual, 0.25)]
    return [backend.convolve_and_finish(*arguments, residual, 0.25)]


def _fused_norm(backend: Any, device: torch.device, case: Case) -> list[Tensor]:
    rows, wide = 300, wide_type(case.dtype)
    features, residual = eighths(device, case.dtype, *[(rows, case.channels)] * 2)
    mean, variance = eighths(device, wide, *[(case.channels,)] * 2)
    running = Running(mean, variance, torch.ones((), dtype=torch.int64, device=device), 0.25)
    norm = Norm(mean.clone(), variance.square(), None, None, 0.3, 0.0)
    if backend is reference:
        running.update(*reference.moments(features), rows)
        output = reference.normalize(features, norm._replace(negative_slope=1.0))
        finish_in_place(output, residual, norm.negative_slope)
    else:
        backend.moments(features, running)
        output = backend.normalize_and_add(features, norm, residual)
    return [output, running.mean, running.variance, running.batches]


def _check_tables(cuda: Any, device: torch.device) -> None:
    """Entry by entry, so that no other family takes the blame for a wrong table."""
    samples = 16  # enough for a line of several sections
    ours, theirs = windows(cuda, device, samples), windows(reference, torch.device("cpu"), samples)
    for table, pairs, rows in (
        (ours.plan, theirs.plan, theirs.coarse_rows),
        (ours.reverse, theirs.reverse, theirs.fine_rows),
    ):
        if not torch.equal(table.cpu(), plans.from_reference(pairs, rows, ours.volume)):
            raise Disagreement("a neighbour table differs from the reference backend's")
