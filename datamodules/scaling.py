"""The mean and deviation of features, gathered file by file."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from .errors import DataError
from .samples import Array


class Moments(TypedDict):
    """Of one file's rows. Plain sums of squares would lose a small spread around a large mean."""

    count: int
    mean: list[float]
    variance: list[float]


def moments_of(features: Array) -> Moments:
    if len(features) == 0:
        features, count = np.zeros((1, features.shape[1])), 0
    else:
        count = len(features)
    offsets = features - features[0]  # so that a constant has a variance of exactly 0
    mean = features[0] + offsets.mean(axis=0)
    return {"count": count, "mean": mean.tolist(), "variance": offsets.var(axis=0).tolist()}


def pooled(files: Sequence[Moments]) -> tuple[Array, Array]:
    """Each feature's mean and deviation over all rows. A constant gets the deviation 1."""
    counts = np.array([file["count"] for file in files])
    shares = counts / max(counts.sum(), 1)
    means = np.array([file["mean"] for file in files])
    origin = means[counts.argmax()]
    mean = origin + shares @ (means - origin)
    std = np.sqrt(shares @ (np.array([file["variance"] for file in files]) + (means - mean) ** 2))
    return mean, np.where(std > 1e-9, std, 1.0)


def given_values(name: str, values: Any, features: Sequence[str]) -> Array | None:
    """A setting with one number, or one for each feature, as an array."""
    if values is None or not features:
        return None
    try:
        array: Array = np.broadcast_to(np.asarray(values, np.float64), len(features))
    except (ValueError, TypeError):
        array = np.array([np.nan])
    if not np.isfinite(array).all() or (name == "feature_std" and (array <= 0).any()):
        kind = "a number above 0" if name == "feature_std" else "a finite number"
        raise DataError(f"{name} needs {kind} for each of {', '.join(features)}; got {values!r}")
    return array
