"""How far a network sees, and so how wide a margin the tiles of a scan need."""

import math
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from sparselight.datamodules import DataError, ScanEncoder
from sparselight.datamodules.core.samples import CodedSample
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.scans.tiles import LEAST_MARGIN

from ..nn.pooling import Pool
from ..utils import nested

_LINE = 1024  # sites
_DEVIATIONS = 2  # labels hardly change beyond this; see docs/reference/performance.md


def fit_tiles(data: Any, network: nn.Module, votes: int = 1) -> None:
    """Give scans the margin that a network needs, unless they have one. Other data stays as it is.

    Args:
        votes: how many transformed views of each tile the network will see.
    """
    if not isinstance(data, ScanData):
        return
    data.is_voted |= votes > 1
    if data.tile_margin is not None or data.tiling is None:
        return
    heights = data.encoder.heights if isinstance(data.encoder, ScanEncoder) else ()
    for dim in (3, 2):
        # An input that does not fit the network is reported when a real one is given.
        with suppress(DataError, ValueError, TypeError, RuntimeError):
            windows = _windows_on_a_line(network, _line(data, dim))
            data.tile_margin = max(_margin(windows) + 2 * max(heights, default=0), LEAST_MARGIN)
            return


def _margin(windows: list[tuple[int, float]]) -> int:
    """Work out how many voxels away an input still matters, from each window's taps and spacing.

    Few paths through a deep network lead to the edge of its reach. An input's influence falls off
    about as a bell curve, whose variance is the sum of the windows' variances.
    """
    reach = sum((taps - 1) / 2 * spacing for taps, spacing in windows)
    variance = sum((taps**2 - 1) / 12 * spacing**2 for taps, spacing in windows)
    # A tile's edge may cut through a voxel, which takes one more.
    return math.ceil(min(reach, _DEVIATIONS * math.sqrt(variance))) + 1


def _line(data: ScanData, dim: int) -> Any:
    """Make the network's input for a row of voxels along x."""
    assert data.tiling is not None
    cells = np.full((_LINE, dim), 0.5)
    cells[:, 0] += np.arange(_LINE)
    channels = data.coding.channels
    features, origin = np.zeros((_LINE, len(channels))), np.zeros(dim)
    line = CodedSample(
        cells * data.tiling.voxel_size, -1, features, channels=channels, origin=origin
    )
    return data.batch_maker()([line]).inputs


def _windows_on_a_line(network: nn.Module, line: Any) -> list[tuple[int, float]]:
    """Run the network, and list the taps of each convolution or pool and their spacing in voxels.

    The number of sites that are left of the line tells a layer's stride, whoever wrote the network.
    """
    windows = []

    def record(layer: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors = [getattr(value, "features", None) for value in (*inputs[:1], output)]
        finest = max((len(rows) for rows in tensors if rows is not None), default=0)
        taps, dilation = _kernel_of(layer, line.dim)
        if finest and taps > 1:
            windows.append((taps, dilation * _LINE / finest))

    like = next(network.parameters(), torch.zeros(0))
    with ExitStack() as undo, torch.no_grad():
        for layer in network.modules():
            undo.callback(setattr, layer, "training", layer.training)
            undo.enter_context(layer.register_forward_hook(record))
        network.eval()(nested.cast(line, like.dtype, like.device))
    return windows


def _kernel_of(layer: Any, dim: int) -> tuple[int, int]:
    """Read a layer's level kernel size and dilation, under our names or a stand-in's."""
    shape = getattr(layer, "geometry", None) or getattr(layer, "kernel_generator", layer)
    if isinstance(layer, Pool):
        shape = layer.windows(dim)[0].geometry
    dilation = getattr(shape, "dilation", getattr(shape, "kernel_dilation", None))
    sizes = (getattr(shape, "kernel_size", None), dilation)
    taps, step = (int(np.ravel(1 if size is None else size)[:2].max()) for size in sizes)
    return taps, step
