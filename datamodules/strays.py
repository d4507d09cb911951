"""Points that lie far from the rest of a scan, as a failed measurement at (0, 0, 0) does."""

import math
from pathlib import Path

import numpy as np

from sparselight.ops.box import MAX_COORDINATE

from .errors import note
from .samples import Array

_FAR = 1000  # times the distance from the middle within which most points lie
_MOST_CELLS = 2**58  # leaves the kernels room to reach beyond the box
_GAP = 2**12  # voxels; beyond any network's reach, and a multiple of its strides of 2


def describe_strays(points: Array, usable: Array) -> str | None:
    """Words for the farthest of the `usable` points, if it is very far from most."""
    rows = np.flatnonzero(usable)
    if len(rows) < 3:
        return None
    probes = points[rows[:: len(rows) // 5000 + 1]]
    middle = np.median(probes, axis=0)
    usual = np.quantile(np.abs(probes - middle).max(axis=1), 0.9, method="lower")
    distances = np.zeros(len(rows))
    for axis, centre in enumerate(middle):
        np.maximum(distances, np.abs(points[rows, axis] - centre), out=distances)
    count = int((distances > _FAR * usual).sum())
    if usual == 0 or count == 0:
        return None
    row = rows[distances.argmax()]
    position = ", ".join(f"{value:.10g}" for value in points[row])
    return f"{count:,} point(s) lie far from the rest, such as point {row + 1:,} at ({position})"


def report_strays(files: list[tuple[Path, str | None]]) -> None:
    found = [(path, words) for path, words in files if words]
    for path, words in found[:5]:
        note(f"{path}: {words}")
    if len(found) > 5:
        note(f"{len(found) - 5:,} more file(s) have such points")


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
