"""Encoders put points on the grid: `place` before the transforms, and `encode` after them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sparselight.ops import SparseTensor, voxelize
from sparselight.ops.geometry import whole_number

from .errors import DataError
from .samples import Array, Points


class Encoder(Protocol):
    def place(self, points: Points) -> Points:
        """Centre each sample on the origin, in units of voxels."""

    def encode(self, points: Points) -> tuple[SparseTensor, Tensor | None]:
        """The network's input and, where points keep their identity, the site of each."""


@dataclass(frozen=True)
class StrokeEncoder:
    """Draws pen strokes, whose y points up, as lines with the features (dx, dy, 1).

    The grid's axes are an image's: rows downwards, then columns. Ink that a transform pushes
    over the edge stays on the edge.

    Attributes:
        size: the side of the grid.
        extent: the longer side of a drawing on it.
        stretch: give both sides that length.
    """

    size: int = 31
    extent: float = 24.0
    stretch: bool = False

    def __post_init__(self) -> None:
        _check_fit(self.size, self.extent)

    def place(self, points: Points) -> Points:
        if points.dim != 2:
            raise DataError(f"strokes have (x, y) points, got {points.dim} axes")
        return _fit(points, self.extent, self.stretch)

    def encode(self, points: Points) -> tuple[SparseTensor, None]:
        positions = np.clip(points.positions, -self.size / 2, self.size / 2)
        # Each point starts a segment, which has no length where the pen lifts.
        continues = (np.diff(points.sample) == 0) & (np.diff(points.strokes) == 0)
        steps = np.zeros_like(positions)
        steps[:-1] = np.diff(positions, axis=0) * continues[:, None]
        directions = steps / np.maximum(np.hypot(*steps.T), 1e-9)[:, None]
        ends = np.flatnonzero(continues & ~np.append(continues[1:], False)) + 1
        directions[ends] = directions[ends - 1]

        # At most one voxel apart along each axis, so that the line has no gap.
        dots = np.maximum(np.ceil(np.abs(steps).max(axis=1, initial=0)), 1).astype(np.int64)
        segment = np.repeat(np.arange(len(dots)), dots)
        progress = (np.arange(len(segment)) - (dots.cumsum() - dots)[segment]) / dots[segment]
        x, y = (positions[segment] + progress[:, None] * steps[segment]).T
        features = np.column_stack([directions, np.ones(len(directions))]).astype(np.float32)
        cells = np.column_stack([-y, x])
        return _on_grid(cells, features[segment], points.sample[segment], points.count, self.size)[
            0
        ], None


def _check_fit(size: int, extent: float) -> None:
    whole_number("size", size, 1, 65_536)
    if not 0 < extent <= size:
        raise DataError(f"extent must be above 0 and at most the size of {size}, got {extent}")


def _fit(points: Points, extent: float, stretch: bool) -> Points:
    low, high = points.bounds()
    sides = high - low if stretch else (high - low).max(axis=1, keepdims=True)
    scales = np.divide(extent, sides, out=np.ones_like(sides), where=sides > 1e-300)
    return points.moved(
        (points.positions - (low + (high - low) / 2)[points.sample]) * scales[points.sample]
    )


def _on_grid(
    centred: Array, features: Array, sample: Array, count: int, size: int
) -> tuple[SparseTensor, Tensor]:
    cells = torch.from_numpy(np.clip(centred + size / 2, 0, size - 0.5))
    batch = torch.from_numpy(sample)
    return voxelize(
        cells, torch.from_numpy(features), 1, batch, spatial_size=size, batch_size=count
    )
