"""Encoders put points on the grid: `place` before the transforms, and `encode` after them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparselight.ops import SparseTensor, voxelize
from sparselight.ops.common.geometry import whole_number

from ..core.errors import DataError
from ..core.registries import register_encoder
from ..core.samples import Array, Points
from .gaps import close_gaps
from .size_feature import SizeFeature


class Encoder:
    """Turns a batch's points into the network's input. Any class with these two methods will do."""

    def place(self, points: Points) -> Points:
        """Centre each sample on the origin, in units of voxels, by `points.placed`.

        Args:
            points: in the data's own units.
        """
        raise NotImplementedError

    def encode(self, points: Points) -> tuple[SparseTensor | Tensor, Tensor | None]:
        """The network's input and, where points keep their identity, each one's site: `[P]` rows.

        Args:
            points: placed and transformed.
        """
        raise NotImplementedError


@register_encoder("StrokeEncoder")
@dataclass(frozen=True)
class StrokeEncoder(SizeFeature, Encoder):
    """Draws pen strokes, whose y points up, as lines with the features (dx, dy, 1).

    The grid's axes are an image's: rows downwards, then columns. Ink that a transform pushes
    over the edge stays on the edge.

    Attributes:
        size: the side of the grid.
        extent: the longer side of a drawing on it.
        stretch: give both sides that length.
        size_feature: as for `ShapeEncoder`.
    """

    size: int = 31
    extent: float = 24.0
    stretch: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_fit(self.size, self.extent)

    def place(self, points: Points) -> Points:
        if points.dim != 2:
            raise DataError(f"strokes have (x, y) points, got {points.dim} axes")
        return self._with_size(points).placed(*_fit(points, self.extent, self.stretch))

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
        if self.size_scale is not None:
            features = np.column_stack([features, points.features[:, -1]])
        cells = np.column_stack([-y, x])
        x, _ = _on_grid(cells, features[segment], points.sample[segment], points.count, self.size)
        return x, None


@register_encoder("ShapeEncoder")
@dataclass(frozen=True)
class ShapeEncoder(SizeFeature, Encoder):
    """Fits each shape into a cubic grid. A site's features are 1, then its points' mean features.

    Attributes:
        size: the side of the grid.
        extent: the longest side of a shape on it. An occupancy grid that fits keeps its cells.
        size_feature: add the logarithm of the shape's longest side as the last feature, since
            fitting removes the size. `auto` does so for data with real targets. It is standardised
            as in the training data, or by a given `[mean, deviation]`.
    """

    size: int = 32
    extent: float = 28.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_fit(self.size, self.extent)

    def place(self, points: Points) -> Points:
        is_framed = points.frames[:, :1] > 0
        in_frames, fitted = _centre_frames(points, self.size), _fit(points, self.extent, False)
        positions = np.where(is_framed[points.sample], in_frames.positions, fitted.positions)
        scales = np.where(is_framed, in_frames.scales, fitted.scales)
        return self._with_size(points).placed(positions, scales)

    def encode(self, points: Points) -> tuple[SparseTensor, Tensor]:
        return _on_grid(points.positions, _with_one(points), points.sample, points.count, self.size)


@register_encoder("VoxelEncoder")
@dataclass(frozen=True)
class VoxelEncoder(Encoder):
    """Keeps the data's scale, on an unbounded grid. The features are those of `ShapeEncoder`.

    Attributes:
        voxel_size: the side of a voxel in the data's units, or one for each axis. Scans find one
            from their density if it is `auto`.

    >>> from sparselight.datamodules import Points, Sample
    >>> encoder, points = VoxelEncoder(2.0), Points.of([Sample(np.array([[0.0], [0.1], [9.0]]))])
    >>> x, inverse = encoder.encode(encoder.place(points))
    >>> len(x.coords), inverse
    (2, tensor([0, 0, 1]))
    """

    voxel_size: float | Sequence[float] | str = 0.5

    def __post_init__(self) -> None:
        if not is_auto(self.voxel_size) and not all(
            isinstance(side, int | float) and side > 0
            for side in np.ravel(self.voxel_size).tolist()
        ):
            raise DataError(f"voxel_size must be numbers above 0, got {self.voxel_size!r}")

    def place(self, points: Points) -> Points:
        if is_auto(self.voxel_size):
            raise DataError("voxel_size=auto is for data=scans, which finds it in training")
        size, centres = np.asarray(self.voxel_size), np.zeros((points.count, points.dim))
        if len(points.origins) < points.count:
            low, high = points.bounds()
            centres = (low + high) / 2
            for sample in np.flatnonzero(is_too_wide_to_centre(high - low, size)):
                centres[sample] = np.median(points.positions[points.sample == sample], axis=0)
        for tile, origin in points.origins.items():
            centres[tile] = origin
        placed = points.positions - (centres if points.count == 1 else points.each_point(centres))
        placed /= size
        return points.placed(placed, 1 / size)

    def encode(self, points: Points) -> tuple[SparseTensor, Tensor]:
        return site_means(points)


@register_encoder("SplatEncoder")
@dataclass(frozen=True)
class SplatEncoder(VoxelEncoder):
    """Shares each point among the `2 ** D` corners of its voxel, by how near it is to each.

    A site holds the weighted sums of 1 and of the points' features. That keeps exact positions
    and counts, which matters for few and precise points such as atoms, and costs more sites.
    Outputs for a point are read at its nearest corner.

    >>> from sparselight.datamodules import Points, Sample
    >>> x, _ = SplatEncoder(1.0).encode(Points.of([Sample(np.array([[0.25]]))]))
    >>> x.features
    tensor([[0.7500],
            [0.2500]])
    """

    def encode(self, points: Points) -> tuple[SparseTensor, Tensor]:
        corners = np.array(list(np.ndindex((2,) * points.dim)))
        fractions = points.positions % 1
        weights = np.where(corners, fractions[:, None], 1 - fractions[:, None]).prod(axis=2)
        cells = np.floor(close_gaps(points.positions, points.count))[:, None] + corners
        features = weights[:, :, None].astype(np.float32) * _with_one(points)[:, None]
        x, rows = voxelize(
            torch.from_numpy(cells).flatten(0, 1),
            torch.from_numpy(features).flatten(0, 1),
            1,
            torch.from_numpy(points.sample.repeat(len(corners))),
            reduce="sum",
            batch_size=points.count,
        )
        nearest = np.arange(len(weights)) * len(corners) + weights.argmax(axis=1)
        return x, rows[torch.from_numpy(nearest)]


@dataclass(frozen=True)
class PixelEncoder(Encoder):
    """Puts an image's pixels back on its grid. Those that a transform moved off it are cut."""

    size: int
    dense: bool = False

    def place(self, points: Points) -> Points:
        return points.placed(*_centre_frames(points, self.size))

    def encode(self, points: Points) -> tuple[SparseTensor | Tensor, None]:
        inside = np.abs(points.positions) < self.size / 2
        points = points.select(inside[:, 0] & inside[:, 1])
        cells = points.positions[:, ::-1] * (-1, 1)
        x, _ = _on_grid(cells, points.features, points.sample, points.count, self.size)
        return x.to_dense() if self.dense else x, None


def is_auto(setting: object) -> bool:
    """Whether a setting is to be found from the data."""
    return isinstance(setting, str) and setting == "auto"


def is_too_wide_to_centre(extents: Array, voxel_size: Array) -> Array:
    """Measured from halfway to a point such as 1e38, all the others would be one."""
    is_too_wide: Array = extents.max(axis=-1) > 2**40 * voxel_size.min()
    return is_too_wide


def site_means(points: Points, *more: Array) -> tuple[SparseTensor, Tensor]:
    """Voxelize on an unbounded grid. The features are 1, the points' own, and `more` columns."""
    arrays = (close_gaps(points.positions, points.count), _with_one(points, *more), points.sample)
    positions, features, sample = map(torch.from_numpy, arrays)
    return voxelize(positions, features, 1, sample, batch_size=points.count)


def _with_one(points: Points, *more: Array) -> Array:
    ones = np.ones(len(points.features), np.float32)
    return np.array([ones, *points.features.T, *more]).T


class _Placing(NamedTuple):
    positions: Array
    scales: Array


def _centre_frames(points: Points, size: int) -> _Placing:
    """Centre each sample's frame to the nearest cell, and shrink it if it is too large."""
    scales = size / np.maximum(points.frames.max(axis=1, keepdims=True), size)
    corners = (size - points.frames * scales) // 2 - size / 2
    centres = (points.positions + 0.5) * scales[points.sample] + corners[points.sample]
    return _Placing(centres, scales)


def _check_fit(size: int, extent: float) -> None:
    whole_number("size", size, 1, 65_536)
    if not 0 < extent <= size:
        raise DataError(f"extent must be above 0 and at most the size of {size}, got {extent}")


def _fit(points: Points, extent: float, stretch: bool) -> _Placing:
    """Centre each sample, and scale it so that its longest side, or each side, is `extent`."""
    low, high = points.bounds()
    sides = high - low if stretch else (high - low).max(axis=1, keepdims=True)
    scales = np.divide(extent, sides, out=np.ones_like(sides), where=sides > 1e-300)
    centred = points.positions - (low + (high - low) / 2)[points.sample]
    return _Placing(centred * scales[points.sample], scales)


def _on_grid(
    centred: Array, features: Array, sample: Array, count: int, size: int
) -> tuple[SparseTensor, Tensor]:
    cells = torch.from_numpy(np.clip(centred + size / 2, 0, size - 0.5))
    batch = torch.from_numpy(sample)
    return voxelize(
        cells, torch.from_numpy(features), 1, batch, spatial_size=size, batch_size=count
    )
