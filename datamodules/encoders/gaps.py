"""Keeping the grid small enough to number, though some points lie very far from the rest."""

import math

import numpy as np

from sparselight.ops.common.box import MAX_COORDINATE

from ..core.samples import Array

_MOST_CELLS = 2**58  # leaves the kernels room to reach beyond the box
# In voxels. The first is beyond any network's reach, and a multiple of its strides of 2. The others
# make room for thousands of strays, each of which has a gap of its own on every axis.
_GAPS = (2**12, 2**10, 2**8, 2**6)


def close_gaps(positions: Array, samples: int) -> Array:
    """Shorten the empty stretches of each axis, if the box would have too many cells to number.

    Points on two sides of such a stretch meet in no window, before or after.
    """
    if len(positions) == 0 or _fits(positions, samples):
        return positions
    for gap in _GAPS:
        cells: Array = np.floor(positions)
        for column in cells.T:
            values, places = np.unique(column, return_inverse=True)
            steps = np.diff(values)
            steps = np.where(steps > 2 * gap, gap + steps % gap, steps)
            column[:] = np.cumsum([values[0] % gap, *steps])[places]
        if _fits(cells, samples):
            break
    return cells


def _fits(positions: Array, samples: int) -> bool:
    extents = [float(np.ptp(column)) + 2 for column in positions.T]
    return samples * math.prod(extents) <= _MOST_CELLS and max(extents) <= MAX_COORDINATE
