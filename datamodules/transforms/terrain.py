"""Random changes that put a survey on other ground, and fly it at another density."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from ..core import relief
from ..core.errors import DataError
from ..core.registries import register_transform
from ..core.samples import Array, Points
from .scans import check_shares, drawn_samples

_MOST_STEPS = 3
_SQUARES = 16  # along each side of a sample, to measure the area that it covers


@register_transform("Terrain")
@dataclass(frozen=True)
class Terrain:
    """Lift samples onto made-up ground: a slope, hills, and winding banks, ditches and cliffs.

    Points move only along z, so walls and trees stay upright. Slopes are a rise over a run in the
    data's own proportions, whatever the shape of a voxel. Hills are 10 to 300 voxels apart.
    `Vectors` and normals follow the slope, but not the hills and steps.

    Attributes:
        slope: the steepest. 1 is 45 degrees.
        hills: about how steep their sides can be, on top of that.
        steps: the highest bank or cliff, in the width of a voxel. A sample gets up to three.
        probability: of changing a sample.
    """

    slope: float = 0.8
    hills: float = 0.5
    steps: float = 10.0
    probability: float = 0.5
    in_votes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_shares(probability=self.probability)
        for name in ("slope", "hills", "steps"):
            if not isinstance(value := getattr(self, name), int | float) or not 0 <= value < np.inf:
                raise DataError(f"{name} must be a number from 0 up, got {value!r}")

    def __call__(self, points: Points, generator: Generator) -> Points:
        if points.dim != 3:  # a map has no height to change
            return points
        matrices, lifts = points.identities(), np.zeros(len(points.sample))
        for sample, rows in drawn_samples(points, self.probability, generator).items():
            places = points.positions[rows, :2].clip(-1e6, 1e6).astype(np.float32)
            stretch = points.scales[sample, 2] / points.scales[sample, 0]
            # Gentle ground is the most common.
            slope, hills = generator.random(2) ** 2 * (self.slope, self.hills)
            matrices[sample, 2, :2] = relief.direction(generator) * slope * stretch
            heights = relief.hills(places, generator, float(hills))
            for _ in range(generator.integers(_MOST_STEPS + 1) if self.steps else 0):
                heights += relief.step(places, generator, float(places.std()), self.steps)
            lifts[rows] = heights * stretch
        tilted = points.transformed(matrices)
        return tilted.moved(tilted.positions + lifts[:, None] * (0, 0, 1))


@register_transform("Density")
@dataclass(frozen=True)
class Density:
    """Thin samples to a random number of points a square unit, whatever density they come with.

    The number is drawn evenly in its logarithm, from `least` up to `most` or the sample's own.

    Attributes:
        least, most: points a square unit of the data, which is usually a square metre.
        probability: of thinning a sample.
    """

    least: float = 0.1
    most: float = 50.0
    probability: float = 0.5
    in_votes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_shares(probability=self.probability)
        are_numbers = all(isinstance(limit, int | float) for limit in (self.least, self.most))
        if not (are_numbers and 0 < self.least <= self.most < np.inf):
            raise DataError(
                f"Density needs 0 < least <= most, got {self.least!r} and {self.most!r}"
            )

    def __call__(self, points: Points, generator: Generator) -> Points:
        kept = np.ones(len(points.sample), bool)
        for sample, rows in drawn_samples(points, self.probability, generator).items():
            own = _density(points.positions[rows, :2] / points.scales[sample, :2])
            if own > self.least:
                share = relief.log_uniform(generator, self.least, min(own, self.most)) / own
                kept[rows] = generator.random(rows.stop - rows.start, np.float32) < share
        return points if kept.all() else points.select(kept)


def _density(places: Array) -> float:
    """Count the points a square unit where there are any. 0 if they cover no area."""
    axes = np.ascontiguousarray(places.T)
    sides = np.ptp(axes, axis=1) / _SQUARES
    if len(axes) < 2 or not sides.all():
        return 0.0
    x, y = ((axes - axes.min(axis=1, keepdims=True)) / sides[:, None]).clip(max=_SQUARES - 1)
    counts = np.bincount(x.astype(int) * _SQUARES + y.astype(int))
    # The square of the typical point is whole, unlike those at a turned sample's edge.
    return float((counts * (counts - 1)).sum() / len(places) / sides.prod())
