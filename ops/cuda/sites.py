import torch
from torch import Tensor

from .. import reference
from ..common.box import Box, fan_out_of
from ..common.geometry import MAX_DIM, Geometry
from .driver import Module
from .library import load
from .variants import Variant

KERNEL_MAP = Variant("kernel_map")

bounds = reference.bounds  # one reduction of torch's

_UNIT_WINDOW = (1, 1, 0, 1)


def space(box: Box, geometry: Geometry | None = None) -> list[int]:
    """The struct `Space` in kernel_map.cu."""
    columns = len(box.low)
    windows = [_UNIT_WINDOW] * columns
    if geometry is not None:
        windows[1:] = zip(*geometry, strict=True)
    axes = zip(windows, box.low, box.extents, box.steps, strict=True)
    values = [value for window, *limits in axes for value in (*window, *limits)]
    return [columns, *values, *[0] * (len(values) // columns * (1 + MAX_DIM - columns))]


def pack_keys(kernels: Module, coords: Tensor, order: Tensor | None, box: Box) -> Tensor:
    rows = coords.shape[0]
    keys = coords.new_empty(rows)
    kernels.launch_threads("pack_keys", rows, coords, order, rows, keys, *space(box))
    return keys


def sort_sites(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    kernels = load(KERNEL_MAP, coords.device)
    if kernels is None:
        return reference.sort_sites(coords, box)
    keys, order = pack_keys(kernels, coords, None, box).sort(stable=True)
    return keys, order


def reach(coords: Tensor, geometry: Geometry, transposed: bool, box: Box) -> Tensor:
    kernels = load(KERNEL_MAP, coords.device)
    if kernels is None:
        return reference.reach(coords, geometry, transposed, box)
    rows = coords.shape[0]
    count = rows * fan_out_of(geometry, transposed)
    keys = coords.new_empty(count + 1)
    kernels.launch_threads(
        "reach", count + 1, coords, rows, transposed, count, keys, *space(box, geometry)
    )
    # The first key is always -1. The one wait for the GPU is for the number of the others.
    keys = torch.unique(keys)
    reached = coords.new_empty(keys.shape[0] - 1, coords.shape[1])
    fields = (keys, reached.shape[0], reached, *space(box))
    kernels.launch_threads("unpack_keys", reached.numel(), *fields)
    return reached
