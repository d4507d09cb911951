"""The encoders of `datamodules` for one sample, in operators that a graph can hold.

Each does its encoder's arithmetic in the same order and in float64, since a point on the border of
a cell must fall to the same side. Numbers are made tensors, which the ONNX exporter does not round.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sparselight.datamodules import (
    ScanEncoder,
    ShapeEncoder,
    SplatEncoder,
    StrokeEncoder,
    VoxelEncoder,
)
from sparselight.ops import SparseTensor, max_pool, voxelize
from sparselight.ops.core.traced.keys import bounds, row_numbers, take, true_rows

Encoded = tuple[SparseTensor, Tensor]  # the network's input, and each point's site


def draw_strokes(encoder: StrokeEncoder, points: Tensor, strokes: Tensor) -> Encoded:
    """Here the second result has each dot's site."""
    half = encoder.size / 2
    positions = _fitted(points, encoder.extent, encoder.stretch).clamp(-half, half)
    rows = row_numbers(points)
    after, before = (rows + 1).where(rows + 1 < rows.shape[0], rows), (rows - 1).clamp(min=0)
    continues = (strokes.index_select(0, after) == strokes) & (after != rows)
    is_continued = continues.index_select(0, before) & (before != rows)
    steps = (take(positions, after) - positions) * continues[:, None]
    lengths = (steps * steps).sum(1, keepdim=True).sqrt()
    directions = steps / lengths.maximum(points.new_tensor(1e-9))
    directions = take(directions, before.where(is_continued & ~continues, rows))

    # No segment is longer than the grid, so its dots are the first few of that many.
    dots = steps.abs().amax(1, keepdim=True).ceil().clamp(min=1)
    is_dot = (torch.arange(encoder.size) < dots).flatten()
    numbers = true_rows(is_dot)
    segment = numbers // encoder.size
    progress = (numbers % encoder.size)[:, None] / take(dots, segment)
    x, y = (take(positions, segment) + progress * take(steps, segment)).unbind(1)
    features = functional.pad(take(directions, segment).float(), (0, 1), value=1)
    cells = torch.stack([-y, x], dim=1)
    return _on_grid(cells, _with_size(encoder, points, features), encoder.size)


def _shape(encoder: ShapeEncoder, points: Tensor, features: Tensor) -> Encoded:
    features = _with_size(encoder, points, _with_one(features))
    return _on_grid(_fitted(points, encoder.extent, False), features, encoder.size)


def _voxels(encoder: VoxelEncoder, points: Tensor, features: Tensor) -> Encoded:
    return voxelize(_centred(encoder, points), _with_one(features), 1)


def _splats(encoder: SplatEncoder, points: Tensor, features: Tensor) -> Encoded:
    positions = _centred(encoder, points)[:, None]
    corners = points.new_tensor(list(itertools.product((0, 1), repeat=points.shape[1])))
    fractions = positions - positions.floor()
    first, *others = fractions.where(corners > 0, 1 - fractions).unbind(2)
    weights = math.prod(others, start=first)
    shares = weights[:, :, None].float() * _with_one(features)[:, None]
    cells = positions.floor() + corners
    x, rows = voxelize(cells.flatten(0, 1), shares.flatten(0, 1), 1, reduce="sum")
    return x, rows.index_select(0, row_numbers(points) * len(corners) + weights.argmax(1))


def _scan(encoder: ScanEncoder, points: Tensor, features: Tensor) -> Encoded:
    positions, dim = _centred(encoder, points), points.shape[1]
    fractions = (positions - positions.floor()).float()
    x, inverse = voxelize(positions, torch.cat([_with_one(features), fractions], dim=1), 1)
    features, within = x.features[:, :-dim], x.features[:, -dim:]
    columns = [features, 2 * within - 1] if encoder.offsets else [features]
    elevation = x.coords[:, -1:] + within[:, -1:].double()
    for side in encoder.heights:
        depths, square_of = voxelize(x.coords[:, 1:-1], -elevation, side, reduce="max")
        deepest_nearby = max_pool(depths, 3, stride=1, padding=1, target=depths).features
        columns.append((elevation + take(deepest_nearby, square_of)).float().log1p() / 2)
    return x.with_features(torch.cat(columns, dim=1)), inverse


# By exact class, since a subclass may do anything.
POINT_ENCODERS: dict[type, Callable[[Any, Tensor, Tensor], Encoded]] = {
    ShapeEncoder: _shape,
    VoxelEncoder: _voxels,
    SplatEncoder: _splats,
    ScanEncoder: _scan,
}


def _centred(encoder: VoxelEncoder, points: Tensor) -> Tensor:
    low, high = bounds(points, math.inf)
    return (points - (low + high) / 2) / points.new_tensor(encoder.voxel_size)


def _fitted(points: Tensor, extent: float, stretch: bool) -> Tensor:
    low, high = bounds(points, math.inf)
    sides = high - low if stretch else (high - low).amax(0, keepdim=True)
    scales = (points.new_tensor(extent) / sides).where(sides > points.new_tensor(1e-300), 1)
    return (points - (low + (high - low) / 2)) * scales


def _with_size(encoder: ShapeEncoder | StrokeEncoder, points: Tensor, features: Tensor) -> Tensor:
    if encoder.size_scale is None:
        return features
    mean, deviation = map(points.new_tensor, encoder.size_scale)
    low, high = bounds(points, math.inf)
    side = (high - low).amax(0, keepdim=True)
    size = ((side.log() - mean) / deviation).where(side > 0, 0).float()
    return torch.cat([features, size * features.new_ones(features.shape[0], 1)], dim=1)


def _with_one(features: Tensor) -> Tensor:
    return torch.cat([features.new_ones(features.shape[0], 1), features], dim=1)


def _on_grid(centred: Tensor, features: Tensor, size: int) -> Encoded:
    return voxelize((centred + size / 2).clamp(0, size - 0.5), features, 1, spatial_size=size)
