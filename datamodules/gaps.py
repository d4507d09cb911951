"""Keeping the grid small enough to number, though some points lie very far from the rest."""

import math

import numpy as np

from sparselight.ops.box import MAX_COORDINATE

from .samples import Array

_MOST_CELLS = 2**58  # leaves the kernels room to reach beyond the box
_GAP = 2**12  # voxels; beyond any network's reach, and a multiple of its strides of 2


def close_gaps(positions: Array, samples: int) -> Array:
    """Shorten the empty stretches of each axis, if the box would have too many cells to number.

    Points on two sides of such a stretch meet in no window, before or after.
    """
    if len(positions) == 0:
        return positions
    extents = [float(np.ptp(column)) + 2 for column in positions.T]
    if samples * math.prod(extents) <= _MOST_CELLS and max(extents) <= MAX_COORDINATE:
        return positions
    cells = np.floor(positions)
    for column in cells.T:
        values, places = np.unique(column, return_inverse=True)
        steps = np.diff(values)
        steps = np.where(steps > 2 * _GAP, _GAP + steps % _GAP, steps)
        column[:] = np.cumsum([values[0] % _GAP, *steps])[places]
    closed: Array = cells
    return closed
