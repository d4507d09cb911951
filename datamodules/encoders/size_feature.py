"""A sample's size as a feature, for the encoders that scale every sample to one extent."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.samples import Points, Sample
from ..core.targets import Values, typed

_MAX_MEASURED = 1000  # training samples
_LEAST_DEVIATION = 0.01  # so that shapes of one size do not show their rounding errors


@dataclass(frozen=True)
class SizeFeature:
    """The base of encoders that remove the size from the grid, and can give it as a feature."""

    size_feature: Sequence[float] | bool | str = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        given = self.size_feature
        if not (isinstance(given, bool) or given == "auto" or _is_mean_and_deviation(given)):
            raise DataError(
                f"size_feature must be auto, true, false or [mean, deviation], got {given!r}"
            )

    @property
    def size_scale(self) -> Sequence[float] | None:
        """The mean and deviation of the logarithm of the size; None without that feature."""
        if self.size_feature is True:
            raise DataError("size_feature=true needs training data; give [mean, deviation]")
        return None if isinstance(self.size_feature, bool | str) else self.size_feature

    def _with_size(self, points: Points) -> Points:
        """Append the standardised logarithm of each sample's longest side to its features."""
        if self.size_scale is None:
            return points
        (mean, deviation), (low, high) = self.size_scale, points.bounds()
        sides = (high - low).max(axis=1)
        logarithms = np.log(sides, out=np.full_like(sides, mean), where=sides > 0)
        column = points.each_point((logarithms - mean) / deviation).astype(np.float32)
        return replace(points, features=np.column_stack([points.features, column]))


def with_size_scale(encoder: Any, training: Sequence[Any]) -> Any:
    """The encoder with its `size_feature` of `auto` or True settled by the training samples."""
    if not isinstance(encoder, SizeFeature) or encoder.size_feature not in ("auto", True):
        return encoder
    if encoder.size_feature == "auto":
        if not type(encoder).__module__.startswith("sparselight."):
            return encoder  # a subclass may place or encode the points in its own way
        if len(training) == 0 or not _has_real_targets(training[0]):
            return replace(encoder, size_feature=False)
    rows = range(0, len(training), len(training) // _MAX_MEASURED + 1)
    clouds = (np.asarray(training[row].points, np.float64) for row in rows)
    sides = [np.ptp(points, axis=0).max() for points in clouds if len(points)]
    logarithms = np.log([side for side in sides if 0 < side < math.inf] or [1.0])
    scale = logarithms.mean(), max(logarithms.std(), _LEAST_DEVIATION)
    return replace(encoder, size_feature=[round(float(value), 4) for value in scale])


def with_recorded_size_scale(encoder: Any, encoding: Mapping[str, Any] | None) -> Any:
    """The encoder with the `size_feature` that a checkpoint's weights were trained with."""
    recorded = ((encoding or {}).get("settings") or {}).get("encoder") or {}
    if isinstance(encoder, SizeFeature) and recorded.get("size_feature", "auto") != "auto":
        return replace(encoder, size_feature=recorded["size_feature"])
    return encoder


def _has_real_targets(sample: Any) -> bool:
    targets = typed(sample.targets) if isinstance(sample, Sample) else {}
    return any(isinstance(target, Values) for target in targets.values())


def _is_mean_and_deviation(given: Any) -> bool:
    if not isinstance(given, Sequence) or len(given) != 2:
        return False
    return all(isinstance(v, int | float) and math.isfinite(v) for v in given) and given[1] > 0
