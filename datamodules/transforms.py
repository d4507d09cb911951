"""Random changes to a batch's points, drawn anew for each sample.

A transform is any callable `(points, generator) -> points`. It sees each sample centred on the
origin and measured in voxels. The transforms of whole images are offered here too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator

from .errors import DataError
from .image_transforms import (
    CaffeDeprocess,
    CaffePreprocess,
    CenterCrop,
    MeanStd,
    NormalizeRange,
    RandomCrop,
)
from .noise import check_distribution, sample_noise
from .samples import Array, Points

__all__ = [
    "AddNoise",
    "CaffeDeprocess",
    "CaffePreprocess",
    "CenterCrop",
    "DropPoints",
    "Flip",
    "Jitter",
    "MeanStd",
    "NormalizeRange",
    "RandomCrop",
    "Rotate",
    "Scale",
    "Shear",
    "Shift",
]

Transform = Callable[[Points, Generator], Points]


@dataclass(frozen=True)
class Rotate:
    """Turn by up to `degrees` either way, in the plane of two axes: by default, about z."""

    degrees: float = 180.0
    axes: Sequence[int] = (0, 1)

    def __call__(self, points: Points, generator: Generator) -> Points:
        if len(set(_checked_axes(self.axes, points))) != 2:
            raise DataError(f"Rotate needs two different axes, got {list(self.axes)}")
        first, second = self.axes
        angles = np.radians(_within(self.degrees, generator, points.count))
        matrices = _identities(points)
        matrices[:, first, first] = matrices[:, second, second] = np.cos(angles)
        matrices[:, second, first] = np.sin(angles)
        matrices[:, first, second] = -np.sin(angles)
        return _multiply(points, matrices)


@dataclass(frozen=True)
class Scale:
    """Multiply by a factor within `amount` of 1; with `per_axis`, by one for each axis."""

    amount: float = 0.1
    per_axis: bool = False

    def __call__(self, points: Points, generator: Generator) -> Points:
        shape = (points.count, points.dim if self.per_axis else 1)
        factors = 1 + _within(self.amount, generator, *shape)
        return points.moved(points.positions * factors[points.sample])


@dataclass(frozen=True)
class Shear:
    """Add up to `amount` times each axis to every other one."""

    amount: float = 0.1

    def __call__(self, points: Points, generator: Generator) -> Points:
        slants = _within(self.amount, generator, points.count, points.dim, points.dim)
        return _multiply(points, _identities(points) + slants * (1 - np.eye(points.dim)))


@dataclass(frozen=True)
class Shift:
    """Move the whole sample by up to `voxels` along each axis."""

    voxels: float = 2.0

    def __call__(self, points: Points, generator: Generator) -> Points:
        shifts = _within(self.voxels, generator, points.count, points.dim)
        return points.moved(points.positions + shifts[points.sample])


@dataclass(frozen=True)
class Jitter:
    """Move each point by normal noise whose deviation is `voxels`."""

    voxels: float = 0.5

    def __call__(self, points: Points, generator: Generator) -> Points:
        noise = generator.standard_normal(points.positions.shape)
        return points.moved(points.positions + self.voxels * noise)


@dataclass(frozen=True)
class Flip:
    """Mirror along each of `axes` with this probability."""

    axes: Sequence[int] = (0,)
    probability: float = 0.5

    def __call__(self, points: Points, generator: Generator) -> Points:
        signs = np.ones((points.count, points.dim))
        for axis in _checked_axes(self.axes, points):
            signs[generator.random(points.count) < self.probability, axis] = -1
        return points.moved(points.positions * signs[points.sample])


@dataclass(frozen=True)
class DropPoints:
    """Leave out each point with this probability."""

    probability: float = 0.1

    def __call__(self, points: Points, generator: Generator) -> Points:
        return points.select(generator.random(len(points.sample)) >= self.probability)


@dataclass(frozen=True)
class AddNoise:
    """Add noise to the features, and scatter stray points over each sample's bounding box.

    Attributes:
        scale: multiplies the features' noise.
        distribution: `normal`, or `uniform` from -1 to 1.
        strays: their number, as a share of the points. They have no label.
    """

    scale: float = 0.1
    distribution: str = "normal"
    strays: float = 0.0

    def __post_init__(self) -> None:
        check_distribution(self.distribution)

    def __call__(self, points: Points, generator: Generator) -> Points:
        if points.features.shape[1] == 0 and not self.strays:
            raise DataError(
                "these points have no features to add noise to; set strays, or use Jitter"
            )
        if self.strays:
            points = _with_strays(points, self.strays, generator)
        seeded = torch.Generator().manual_seed(int(generator.integers(2**62)))
        noise = sample_noise(points.features.shape, self.distribution, seeded).numpy()
        return replace(points, features=points.features + np.float32(self.scale) * noise)


def _with_strays(points: Points, share: float, generator: Generator) -> Points:
    """Each stray copies a point's features, and is a stroke of its own at its sample's end."""
    count = len(points.sample)
    rows = np.concatenate([np.arange(count), np.flatnonzero(generator.random(count) < share)])
    order = np.argsort(points.sample[rows], kind="stable")
    low, high = points.bounds()
    points, is_stray = points.select(rows[order]), order >= count
    sample = points.sample[is_stray]
    points.positions[is_stray] = generator.uniform(low[sample], high[sample])
    points.strokes[is_stray] = -1 - np.arange(len(sample))
    if points.labels is not None:
        points.labels[is_stray] = -1
    return points


def _within(limit: float, generator: Generator, *shape: int) -> Array:
    return limit * generator.uniform(-1, 1, shape)


def _checked_axes(axes: Sequence[int], points: Points) -> Sequence[int]:
    if not all(isinstance(axis, int) and 0 <= axis < points.dim for axis in axes):
        raise DataError(f"expected axes from 0 to {points.dim - 1}, got {list(axes)}")
    return axes


def _identities(points: Points) -> Array:
    return np.tile(np.eye(points.dim), (points.count, 1, 1))


def _multiply(points: Points, matrices: Array) -> Points:
    return points.moved(np.einsum("pij,pj->pi", matrices[points.sample], points.positions))
