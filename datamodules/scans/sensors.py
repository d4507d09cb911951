"""Features that mean the same whichever sensor made a scan, for `data.any_sensor`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..features import is_colour, is_intensity, is_of_returns, value_without_sensor
from ..samples import Array

Curve = Callable[[Array], Array]

KNOTS = 64


def is_ranked(name: str) -> bool:
    return is_intensity(name) or is_colour(name)


def sensor_free_curve(name: str, probe: Array) -> Curve | None:
    """From a field's values in one scan to those of any sensor; None if they can stay.

    Intensity and colours become their rank in the scan, from 0 to 1, which is the same for any
    scale, offset or gamma. A field that never varies was not recorded: its rank is 0.5, and returns
    read as "1 of 1".

    >>> sensor_free_curve("intensity", np.array([10, 20, 900]))(np.array([20]))
    array([0.5])
    """
    if is_of_returns(name) and probe.min() == probe.max():
        return partial(np.full_like, fill_value=value_without_sensor(name))
    if not is_ranked(name):
        return None
    ordered = np.sort(probe)
    knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, KNOTS).astype(int)])
    # Equal values share the middle of their ranks.
    ends = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
    curve: Curve = partial(_interpolated, knots, ends / (2 * len(ordered)))
    if probe.dtype.kind == "u":  # looking up is several times as fast
        curve = partial(_looked_up, curve(np.arange(int(knots[-1]) + 1)))
    return curve


def _interpolated(knots: Array, ranks: Array, values: Array) -> Array:
    return np.asarray(np.interp(values, knots, ranks))


def _looked_up(table: Array, values: Array) -> Array:
    return table.take(values, mode="clip")
