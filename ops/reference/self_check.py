"""Small computations on which a backend must agree with the reference backend.

They call a backend directly, and leave torch's random state alone, so they can run in mid-training.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import reference
from ..common.box import Box, IndexedCoords
from ..common.geometry import Geometry
from ..common.int8_weight import Int8Weight
from ..common.interface import Backend, Norm, Response
from ..common.precision import TOLERANCES, wide_type

_CPU = torch.device("cpu")
_GEOMETRY = Geometry.of(2, (3, 2), stride=(1, 2), padding=(1, 0))


class Disagreement(RuntimeError):
    """A backend's result differs from the reference backend's."""


class Case(NamedTuple):
    dtype: torch.dtype
    channels: int
    groups: int = 1
    samples: int = 2  # in the weight gradient's check


class Windows(NamedTuple):
    plan: Tensor
    reverse: Tensor
    fine_rows: int
    coarse_rows: int
    volume: int
    sites: list[Tensor]  # what the backend worked out on the way


Check = Callable[[Backend, torch.device, Case], list[Tensor]]


def compare(check: Check, backend: Backend, device: torch.device, case: Case) -> None:
    """Raise a Disagreement if the backend's results differ from the reference's on the CPU."""
    with torch.no_grad():
        results = zip(check(backend, device, case), check(reference, _CPU, case), strict=True)
    for number, (actual, expected) in enumerate(results):
        what = f"result {number} of the {check.__name__.lstrip('_')} check in {case.dtype}"
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise Disagreement(f"{what} has the wrong shape or dtype")
        error = float((actual.cpu().double() - expected.double()).abs().max())
        if not error <= TOLERANCES.get(expected.dtype, 0) * float(expected.abs().max()):
            raise Disagreement(f"{what} differs from the reference backend's by {error:.3g}")


def windows(backend: Backend, device: torch.device, samples: int = 2) -> Windows:
    """A strided window over shuffled sites, enough for more than one of a GPU's tiles."""
    grid = Box((0, 0, 0), (samples - 1, 10, 9))
    cells = torch.randperm(110 * samples, generator=torch.Generator().manual_seed(0), device=_CPU)
    coords = grid.coords(cells[: 75 * samples]).to(device)
    keys, order = backend.sort_sites(coords, grid)
    coarse_box = grid.coarser(_GEOMETRY)
    coarse = backend.reach(coords, _GEOMETRY, False, coarse_box)
    box = grid.union(coarse_box.finer(_GEOMETRY))
    ends = IndexedCoords(coords, order, grid), IndexedCoords(coarse, None, coarse_box)
    plan = backend.window_plan(*ends, _GEOMETRY, box)
    sizes = (len(coords), len(coarse), _GEOMETRY.volume)
    sites = [
        backend.bounds(coords),
        keys,
        order,
        coarse,
        backend.reach(coarse, _GEOMETRY, True, box),
    ]
    return Windows(plan, backend.reverse_plan(plan, *sizes, order), *sizes, sites)


def eighths(device: torch.device, dtype: torch.dtype, *shapes: tuple[int, ...]) -> list[Tensor]:
    """Multiples of 1/8, which every dtype and TF32 hold exactly."""
    generator = torch.Generator().manual_seed(0)
    drawn = (torch.randint(-16, 17, shape, generator=generator, device=_CPU) for shape in shapes)
    return [values.to(device, dtype) / 8 for values in drawn]


def _kernel_map(backend: Backend, device: torch.device, case: Case) -> list[Tensor]:
    found = windows(backend, device)
    counts = [backend.count_pairs(found.plan), backend.count_pairs(found.reverse)]
    return [*found.sites, torch.tensor(counts, device=_CPU)]


def operands(found: Windows, device: torch.device, case: Case) -> list[Tensor]:
    """Fine and coarse features, a weight and a bias."""
    dtype, channels, groups, _samples = case
    features = eighths(device, dtype, (found.fine_rows, channels), (found.coarse_rows, channels))
    weight_shape = (channels, channels // groups, found.volume)
    return [*features, *eighths(device, wide_type(dtype), weight_shape, (channels,))]


def _convolution(backend: Backend, device: torch.device, case: Case) -> list[Tensor]:
    found, groups = windows(backend, device), case.groups
    fine, coarse, weight, bias = operands(found, device, case)
    return [
        backend.convolve(fine, weight, bias, found.plan, len(coarse), groups, False, False),
        backend.convolve(coarse, weight, None, found.reverse, len(fine), groups, True, True),
    ]


def _weight_grad(backend: Backend, device: torch.device, case: Case) -> list[Tensor]:
    found = windows(backend, device, case.samples)
    fine, coarse, weight, _ = operands(found, device, case)
    return [
        backend.weight_grad(fine, coarse, weight, found.plan, case.groups, False),
        backend.weight_grad(coarse, fine, weight, found.reverse, case.groups, True),
    ]


def _pooling(backend: Backend, device: torch.device, case: Case) -> list[Tensor]:
    found = windows(backend, device)
    fine, coarse, _, _ = operands(found, device, case)
    to_rows = backend.index_plan(torch.arange(len(fine), device=device) % 2, 2)
    to_samples = backend.reverse_plan(to_rows, 2, len(fine), 1, None)
    results = []
    for plan, reverse, grad in (
        (found.plan, found.reverse, coarse),
        (to_samples, to_rows, coarse[:2]),
    ):
        pooled, winners = backend.max_pool(fine, plan, len(grad), False)
        results += [
            pooled,
            winners,
            backend.sum_pool(fine, plan, len(grad)),
            backend.max_pool_grad(grad, winners, reverse, len(fine)),
            backend.max_pool_tied_grad(grad, fine, pooled, reverse),
        ]
    return results


def _normalization(backend: Backend, device: torch.device, case: Case) -> list[Tensor]:
    rows = 300
    features, grad = eighths(device, case.dtype, *[(rows, case.channels)] * 2)
    mean, root, weight, bias = eighths(device, wide_type(case.dtype), *[(case.channels,)] * 4)
    norm = Norm(mean, root.square(), weight, bias, 0.3, 0.25)
    sums = backend.normalize_affine_grads(grad, features, norm)
    input_grad = backend.normalize_input_grad(grad, features, norm, *sums, 1 / rows)
    return [*backend.moments(features), backend.normalize(features, norm), *sums, input_grad]


def _local_response(backend: Backend, device: torch.device, case: Case) -> list[Tensor]:
    x, grad = eighths(device, case.dtype, *[(9, case.channels, 5)] * 2)
    response = Response(2, 0.5, 0.75, 2.0)
    return [backend.local_response(x, response), backend.local_response_grad(grad, x, response)]


def int8_convolution(backend: Any, device: torch.device, case: Case) -> list[Tensor]:
    """A check for an `Int8Backend`, in float32 with one group. It is not among the `CHECKS`."""
    found = windows(backend, device)
    fine, coarse, weight, bias = operands(found, device, case)
    fine[::2].relu_()  # rows without negative values are rounded in another way
    rounded = Int8Weight(weight, transposed=False)
    arguments = (rounded.words, rounded.scales, bias, found.plan, len(coarse), False, coarse, 0.5)
    return [backend.convolve_int8(fine, *arguments)]


CHECKS: dict[str, Check] = {
    "kernel_map": _kernel_map,
    "convolution": _convolution,
    "weight_grad": _weight_grad,
    "pooling": _pooling,
    "normalization": _normalization,
    "local_response": _local_response,
}
