"""Features that mean the same whichever sensor made a scan, for `data.any_sensor`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.samples import Array
from ..reading.features import is_colour, is_intensity, is_of_returns, value_without_sensor

Curve = Callable[[Array], Array]

KNOTS = 64
MIDDLE_RANK = 0.5  # of a value that was not recorded


def is_ranked(name: str) -> bool:
    return is_intensity(name) or is_colour(name)


class Histogram(NamedTuple):
    """The distinct values of a field in rising order, and how many points have each."""

    values: Array
    counts: Array

    @staticmethod
    def of(values: Array) -> "Histogram":
        """Count the finite values."""
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        return Histogram(distinct.astype(np.float64), counts)

    @staticmethod
    def pooled(parts: Iterable["Histogram"]) -> "Histogram":
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, places = np.unique(values, return_inverse=True)
        return Histogram(distinct, np.bincount(places, counts, len(distinct)).astype(np.int64))

    def coarsened(self, bins: int) -> "Histogram":
        """Join rare values, so that at most so many are left. A rank moves by under `1 / bins`."""
        if len(self.values) <= bins:
            return self
        ranks = (self.counts.cumsum() - self.counts / 2) / self.counts.sum()
        _, starts, sizes = np.unique(
            (ranks * bins).astype(int), return_index=True, return_counts=True
        )
        return Histogram(self.values[starts + sizes // 2], np.add.reduceat(self.counts, starts))

    def distance(self, other: "Histogram") -> float:
        """The Kolmogorov-Smirnov distance: 0 for equal distributions, and 1 for disjoint ones."""
        values = np.append(self.values, other.values)
        return float(np.abs(self._share_up_to(values) - other._share_up_to(values)).max(initial=0))

    def _share_up_to(self, values: Array) -> Array:
        shares: Array = np.append(0, self.counts.cumsum()) / max(self.counts.sum(), 1)
        return shares.take(np.searchsorted(self.values, values, "right"))


def sensor_free_curve(name: str, histogram: Histogram) -> Curve | None:
    """Make the function from one sensor's values of a field to any sensor's; None if they can stay.

    Intensity and colours become their rank, from 0 to 1, which is the same for any scale, offset or
    gamma. A field that never varies was not recorded: its rank is 0.5, and returns read as
    "1 of 1". NaN has the rank 0.5 too.

    >>> sensor_free_curve("intensity", Histogram.of(np.array([10, 20, 900])))(np.array([20]))
    array([0.5])
    """
    values, counts = histogram
    if len(values) < 2 and (is_of_returns(name) or is_ranked(name)):
        blank = MIDDLE_RANK if is_ranked(name) else value_without_sensor(name)
        return partial(np.full_like, fill_value=blank, dtype=np.float64)
    if not is_ranked(name):
        return None
    ends = counts.cumsum()
    places = np.linspace(0, ends[-1] - 1, KNOTS).astype(np.int64)
    knots = np.unique(np.searchsorted(ends, places, "right"))
    # Equal values share the middle of their ranks.
    return partial(_ranks, values[knots], (ends - counts / 2)[knots] / ends[-1])


def _ranks(knots: Array, ranks: Array, values: Array) -> Array:
    if values.dtype.kind == "u" and 0 <= knots[-1] < len(values):  # a table is faster
        return np.interp(np.arange(knots[-1] + 1), knots, ranks).take(values, mode="clip")
    return np.where(np.isfinite(values), np.interp(values, knots, ranks), MIDDLE_RANK)
