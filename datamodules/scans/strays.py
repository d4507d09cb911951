"""Points that lie far from the rest of a scan, as a failed measurement at (0, 0, 0) does."""

from pathlib import Path

import numpy as np

from ..core.errors import note
from ..core.samples import Array
from .scan import Scan

_FAR = 1000  # times the width of the densest part of a scan
_DENSEST_SHARE = 0.2
_LEAST_SHARE = 0.02  # of the largest cluster's points, in a cluster that is not of strays


def main_bounds(scan: Scan, gap: float, farthest: float) -> Array:
    """Find the `[2, D]` bounds of a scan without its strays.

    Args:
        gap: a few points that lie farther than this from the rest are strays.
        farthest: and beyond this, all but the largest cluster are.
    """
    body = _without_strays(_without_strays(_distinct_probe(scan), farthest, 1), gap, _LEAST_SHARE)
    limits = np.array([body.min(axis=0) - gap, body.max(axis=0) + gap])
    is_whole = are_within(scan.lows, limits) & are_within(scan.highs, limits)
    corners = [scan.lows[is_whole], scan.highs[is_whole]]
    for cell in np.flatnonzero(~is_whole):
        points = scan.positions(scan.cell_rows([cell]))
        if len(points := points[are_within(points, limits)]):
            corners.append(np.array([points.min(axis=0), points.max(axis=0)]))
    joined = np.concatenate(corners)
    return np.array([joined.min(axis=0), joined.max(axis=0)])


def are_within(points: Array, bounds: Array) -> Array:
    is_inside: Array = np.asarray(((points >= bounds[0]) & (points <= bounds[1])).all(axis=1))
    return is_inside


def describe_strays(scan: Scan, bounds: Array | None = None) -> str | None:
    """Count the points outside some bounds, and name the farthest. By default the very far ones."""
    if bounds is None:
        if len(scan) < 3 or (gap := _FAR * _densest_width(_distinct_probe(scan))) == 0:
            return None
        if (scan.bounds[1] <= scan.bounds[0] + gap).all():
            return None
        bounds = main_bounds(scan, gap, gap)
    count, farthest, example = 0, 0.0, ""
    for cell in np.flatnonzero(~(are_within(scan.lows, bounds) & are_within(scan.highs, bounds))):
        points = scan.positions(rows := scan.cell_rows([cell]))
        distances = np.maximum(bounds[0] - points, points - bounds[1]).max(axis=1)
        count += int((distances > 0).sum())
        if distances[worst := distances.argmax()] > farthest:
            position = ", ".join(f"{x:.10g}" for x in points[worst])
            farthest, example = distances[worst], f"{rows['row'][worst] + 1:,} at ({position})"
    return f"{count:,} point(s) lie far from the rest, such as point {example}" if count else None


def report_strays(files: list[tuple[Path, str | None]]) -> None:
    found = [(path, words) for path, words in files if words]
    for path, words in found[:5]:
        note(f"{path}: {words}")
    if len(found) > 5:
        note(f"{len(found) - 5:,} more file(s) have such points")


def _distinct_probe(scan: Scan) -> Array:
    """List one point of the probe for each x and y, so that many failed records count as one."""
    points = scan.positions(scan.probe)
    points = points[np.lexsort(points.T[::-1])]
    distinct: Array = points[np.append(True, (points[1:, :2] != points[:-1, :2]).any(axis=1))]
    return distinct


def _densest_width(points: Array) -> float:
    """Measure the shortest range with a fifth of the points, on the axis where it is longest."""
    ordered, count = np.sort(points, axis=0), max(int(_DENSEST_SHARE * len(points)), 1)
    return float((ordered[count:] - ordered[:-count]).min(axis=0).max()) if len(points) > 2 else 0


def _without_strays(points: Array, gap: float, share: float) -> Array:
    """Cut each axis at its gaps, and keep the clusters with at least a share of the largest."""
    for axis in range(points.shape[1]):
        points = points[np.argsort(points[:, axis])]
        clusters = np.append(0, np.diff(points[:, axis]) > gap).cumsum()
        sizes = np.bincount(clusters)
        points = points[sizes[clusters] >= max(share * sizes.max(), min(sizes.max(), 3))]
    return points
