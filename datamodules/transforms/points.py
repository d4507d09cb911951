"""Transforms for points of any kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator

from ..core.errors import DataError
from ..core.noise import check_distribution, sample_noise
from ..core.registries import register_transform
from ..core.samples import Array, Points

Transform = Callable[[Points, Generator], Points]


@register_transform("Rotate")
@dataclass(frozen=True)
class Rotate:
    """Turn each sample by a random angle in the plane of two axes: by default, about z.

    Attributes:
        degrees: the largest angle, either way.
        axes: the two axes of the plane.

    >>> from sparselight.datamodules import Points, Sample
    >>> turned = Rotate(90)(Points.of([Sample(np.array([[3.0, 4.0]]))]), np.random.default_rng(0))
    >>> float(np.hypot(*turned.positions[0]).round(6))
    5.0
    """

    degrees: float = 180.0
    axes: Sequence[int] = (0, 1)

    def __call__(self, points: Points, generator: Generator) -> Points:
        if len(set(_checked_axes(self.axes, points))) != 2:
            raise DataError(f"Rotate needs two different axes, got {list(self.axes)}")
        first, second = self.axes
        angles = np.radians(_uniform_up_to(self.degrees, generator, points.count))
        matrices = points.identities()
        matrices[:, first, first] = matrices[:, second, second] = np.cos(angles)
        matrices[:, second, first] = np.sin(angles)
        matrices[:, first, second] = -np.sin(angles)
        return points.transformed(matrices)


@register_transform("Orient")
@dataclass(frozen=True)
class Orient:
    """Give each sample an orientation in space that is uniformly random, as for molecules.

    Attributes:
        mirror: also reflect half of the samples.
    """

    mirror: bool = False

    def __call__(self, points: Points, generator: Generator) -> Points:
        # QR of a normal matrix is uniform over rotations and reflections, once R's signs are fixed.
        q, r = np.linalg.qr(generator.standard_normal((points.count, points.dim, points.dim)))
        matrices = q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]
        if not self.mirror:
            matrices[:, 0] *= np.sign(np.linalg.det(matrices))[:, None]
        return points.transformed(matrices)


@register_transform("Scale")
@dataclass(frozen=True)
class Scale:
    """Multiply each sample's positions by a random factor.

    Attributes:
        amount: the factor is within this of 1.
        per_axis: draw a factor for each axis.
    """

    amount: float = 0.1
    per_axis: bool = False

    def __call__(self, points: Points, generator: Generator) -> Points:
        shape = (points.count, points.dim if self.per_axis else 1)
        factors = 1 + _uniform_up_to(self.amount, generator, *shape)
        return points.transformed(points.identities() * factors[:, None])


@register_transform("Shear")
@dataclass(frozen=True)
class Shear:
    """Add a random multiple of each axis to every other one.

    Attributes:
        amount: the largest multiple, either way.
    """

    amount: float = 0.1

    def __call__(self, points: Points, generator: Generator) -> Points:
        slants = _uniform_up_to(self.amount, generator, points.count, points.dim, points.dim)
        return points.transformed(points.identities() + slants * (1 - np.eye(points.dim)))


@register_transform("Shift")
@dataclass(frozen=True)
class Shift:
    """Move each sample as a whole.

    Attributes:
        voxels: the largest move along each axis, either way.
    """

    voxels: float = 2.0

    def __call__(self, points: Points, generator: Generator) -> Points:
        shifts = _uniform_up_to(self.voxels, generator, points.count, points.dim)
        return points.transformed(shifts=shifts)


@register_transform("Jitter")
@dataclass(frozen=True)
class Jitter:
    """Move each point by normal noise.

    Attributes:
        voxels: the noise's deviation along each axis.
    """

    voxels: float = 0.5

    def __call__(self, points: Points, generator: Generator) -> Points:
        noise = generator.standard_normal(points.positions.shape)
        return points.moved(points.positions + self.voxels * noise)


@register_transform("Flip")
@dataclass(frozen=True)
class Flip:
    """Mirror samples.

    Attributes:
        axes: those that may be reversed, each by a draw of its own.
        probability: of reversing one.
    """

    axes: Sequence[int] = (0,)
    probability: float = 0.5

    def __call__(self, points: Points, generator: Generator) -> Points:
        signs = np.ones((points.count, points.dim))
        for axis in _checked_axes(self.axes, points):
            signs[generator.random(points.count) < self.probability, axis] = -1
        return points.transformed(points.identities() * signs[:, None])


@register_transform("DropPoints")
@dataclass(frozen=True)
class DropPoints:
    """Leave out points at random, with their features and targets.

    Attributes:
        probability: of leaving out one.
    """

    probability: float = 0.1

    def __call__(self, points: Points, generator: Generator) -> Points:
        return points.select(generator.random(len(points.sample)) >= self.probability)


@register_transform("AddNoise")
@dataclass(frozen=True)
class AddNoise:
    """Add noise to the features, and scatter stray points over each sample's bounding box.

    Attributes:
        scale: multiplies the features' noise.
        distribution: `normal`, or `uniform` from -1 to 1.
        strays: their number, as a share of the points. They have no label or target.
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
    targets = {n: t.blanked(is_stray) if t.per_point else t for n, t in points.targets.items()}
    return replace(points, targets=targets)


def always_applies(transform: object) -> bool:
    """Whether a transform, or its class, shapes the input in scoring and prediction too."""
    return getattr(transform, "always", False) is True


def _uniform_up_to(limit: float, generator: Generator, *shape: int) -> Array:
    return limit * generator.uniform(-1, 1, shape)


def _checked_axes(axes: Sequence[int], points: Points) -> Sequence[int]:
    if not all(isinstance(axis, int) and 0 <= axis < points.dim for axis in axes):
        raise DataError(f"expected axes from 0 to {points.dim - 1}, got {list(axes)}")
    return axes
