"""Random changes that show a network other terrain and other sensors than its training scans have.

Those that take information away have `in_votes = False`: they help in training, but not in a vote.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from ..core.errors import DataError
from ..core.registries import register_transform
from ..core.samples import Array, Points
from ..core.targets import LABEL, SOURCE
from ..reading.features import is_colour, is_intensity, is_of_returns, is_same_field

_GROUPS: dict[str, Callable[[str], bool]] = {
    "colour": is_colour,
    "intensity": is_intensity,
    "returns": is_of_returns,
}
_WAVES = 6  # whose sum is an elastic distortion


@register_transform("MixScenes")
@dataclass(frozen=True)
class MixScenes:
    """Put two samples of a batch into one scene, so that objects appear out of their context.

    This is Mix3D (Nekrasov and others, 2021). The second sample of a mixed pair is left empty.

    Attributes:
        probability: of mixing a pair.
    """

    probability: float = 0.5
    in_votes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_shares(probability=self.probability)

    def __call__(self, points: Points, generator: Generator) -> Points:
        targets = {name: target for name, target in points.targets.items() if name != SOURCE}
        if len(targets) > 1 and not targets[LABEL].known().any():  # data without classes
            del targets[LABEL]
        if not all(target.per_point for target in targets.values()):
            raise DataError("MixScenes needs targets for each point, not for whole samples")
        scenes = np.arange(points.count)
        scenes[1::2] -= generator.random(points.count // 2) < self.probability
        return replace(points, sample=scenes[points.sample])


@register_transform("Elastic")
@dataclass(frozen=True)
class Elastic:
    """Bend each sample smoothly, by a sum of waves in random directions.

    Attributes:
        voxels: the deviation of a point's move along each axis.
        wavelength: in voxels. Each wave's is from half of this to twice this.
    """

    voxels: float = 0.5
    wavelength: float = 32.0

    def __post_init__(self) -> None:
        if not self.wavelength > 0:
            raise DataError(f"wavelength must be above 0, got {self.wavelength}")

    def __call__(self, points: Points, generator: Generator) -> Points:
        moved = points.positions.copy()
        for rows in points.slices():
            directions = generator.standard_normal((_WAVES, points.dim))
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            lengths = self.wavelength * 2 ** generator.uniform(-1, 1, (_WAVES, 1))
            frequencies = (2 * np.pi * directions / lengths).astype(np.float32)
            phases = generator.uniform(0, 2 * np.pi, (_WAVES, 1)).astype(np.float32)
            # A sine has the variance 1/2.
            amplitudes = (
                generator.normal(0, self.voxels, (points.dim, _WAVES)) / (_WAVES / 2) ** 0.5
            )
            positions = np.ascontiguousarray(moved[rows].T.clip(-1e30, 1e30), np.float32)
            waves = np.sin(np.einsum("wd,dp->wp", frequencies, positions) + phases)
            moved[rows] += np.einsum("dw,wp->dp", amplitudes.astype(np.float32), waves).T
        return points.moved(moved)


@register_transform("Tilt")
@dataclass(frozen=True)
class Tilt:
    """Put samples on a hillside: ground and roofs slope, while walls and trees stay upright.

    Attributes:
        slope: the steepest, in voxels up for each voxel along.
        probability: of tilting a sample.
    """

    slope: float = 0.5
    probability: float = 0.5
    in_votes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_shares(probability=self.probability)

    def __call__(self, points: Points, generator: Generator) -> Points:
        matrices = points.identities()
        for sample in np.flatnonzero(generator.random(points.count) < self.probability):
            uphill = generator.standard_normal(points.dim - 1)
            uphill *= generator.uniform(0, self.slope) / np.linalg.norm(uphill)
            matrices[sample, -1, :-1] = uphill
        return points.transformed(matrices)


@register_transform("Thin")
@dataclass(frozen=True)
class Thin:
    """Keep a random share of a sample's points, as a sparser survey would have.

    Attributes:
        least: the smallest share. It is drawn between this and 1, evenly in its logarithm.
        probability: of thinning a sample.
    """

    least: float = 0.2
    probability: float = 0.5
    in_votes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_shares(least=self.least, probability=self.probability)

    def __call__(self, points: Points, generator: Generator) -> Points:
        kept = np.ones(len(points.sample), bool)
        for rows in drawn_samples(points, self.probability, generator).values():
            share = self.least ** generator.random()
            kept[rows] = generator.random(rows.stop - rows.start, np.float32) < share
        return points if kept.all() else points.select(kept)


@register_transform("SingleReturns")
@dataclass(frozen=True)
class SingleReturns:
    """Make a sample look as if its sensor recorded one return for each pulse.

    The features that come from returns all say "1 of 1". If `several_returns` and `last_return`
    are among them, a third of these samples also lose the last of several returns, which is most of
    the ground under trees, and a third lose all of them. Data without returns stays as it is.

    Attributes:
        probability: of changing a sample.
    """

    probability: float = 0.2
    in_votes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_shares(probability=self.probability)

    def __call__(self, points: Points, generator: Generator) -> Points:
        columns = _columns(points, "returns")
        column_of = {points.channels[column].name: column for column in columns}
        several, last = column_of.get("several_returns"), column_of.get("last_return")
        blanks = np.array([channel.blank for channel in points.channels], np.float32)
        features, kept = points.features.copy(), np.ones(len(points.sample), bool)
        for rows in drawn_samples(points, self.probability, generator).values():
            if several is not None and last is not None:
                is_single = features[rows, several] == blanks[several]
                is_last = features[rows, last] == blanks[last]
                kept[rows] = (True, is_single | ~is_last, is_single)[generator.integers(3)]
            features[rows, columns] = blanks[columns]
        points = replace(points, features=features)
        return points if kept.all() else points.select(kept)


@register_transform("JitterFeatures")
@dataclass(frozen=True)
class JitterFeatures:
    """Change the contrast and the brightness of features such as colour and intensity.

    The amounts are in standard deviations of the feature.

    Attributes:
        features: names in `data.features`, or `colour` or `intensity`, which the data may lack.
            By default all.
        contrast: a sample's features are multiplied by one factor within this of 1.
        shift: the deviation of a move that is drawn for each sample and feature.
        noise: the deviation of a move that is drawn for each point and feature.
    """

    features: str | Sequence[str] | None = None
    contrast: float = 0.2
    shift: float = 0.2
    noise: float = 0.0
    in_votes: ClassVar[bool] = False

    def __call__(self, points: Points, generator: Generator) -> Points:
        features, columns = points.features.copy(), _columns(points, self.features)
        for rows in points.slices():
            factor = 1 + generator.uniform(-self.contrast, self.contrast)
            for column in columns:
                values = features[rows, column] * factor + generator.normal(0, self.shift)
                if self.noise:
                    values += self.noise * generator.standard_normal(len(values), np.float32)
                features[rows, column] = values
        return replace(points, features=features)


@register_transform("DropFeatures")
@dataclass(frozen=True)
class DropFeatures:
    """Blank out features for whole samples, so that the network can do without them.

    A blank is the training data's mean; for returns it is "1 of 1".

    Attributes:
        features: names in `data.features`, or `colour`, `intensity` or `returns`, which the data
            may lack. By default all. They are dropped together.
        probability: of dropping them from a sample.
    """

    features: str | Sequence[str] | None = None
    probability: float = 0.2
    in_votes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_shares(probability=self.probability)

    def __call__(self, points: Points, generator: Generator) -> Points:
        features, columns = points.features.copy(), _columns(points, self.features)
        blanks = [points.channels[column].blank if points.channels else 0 for column in columns]
        for rows in drawn_samples(points, self.probability, generator).values():
            features[rows, columns] = blanks
        return replace(points, features=features)


def drawn_samples(points: Points, probability: float, generator: Generator) -> dict[int, slice]:
    """Draw some of the samples that have points, and give the rows of each by its number."""
    is_chosen: Array = generator.random(points.count) < probability
    numbered = enumerate(points.slices())
    return {
        sample: rows for sample, rows in numbered if is_chosen[sample] and rows.stop > rows.start
    }


def _columns(points: Points, wanted: str | Sequence[str] | None) -> list[int]:
    if wanted is None:
        return list(range(points.features.shape[1]))
    names, columns = [channel.name for channel in points.channels], set[int]()
    for word in [wanted] if isinstance(wanted, str) else wanted:
        if word in _GROUPS:
            columns.update(column for column, name in enumerate(names) if _GROUPS[word](name))
        elif found := [column for column, name in enumerate(names) if is_same_field(name, word)]:
            columns.update(found)
        else:
            raise DataError(f"a transform names the feature {word!r}, but the data has {names}")
    return sorted(columns)


def check_shares(**shares: float) -> None:
    for name, share in shares.items():
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise DataError(f"{name} must be from 0 to 1, got {share!r}")
