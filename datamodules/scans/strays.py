"""Points that lie far from the rest of a scan, as a failed measurement at (0, 0, 0) does."""

from pathlib import Path

import numpy as np

from ..errors import note
from ..samples import Array
from .scan import Scan

_FAR = 1000  # times the distance from the middle within which most points lie


def describe_strays(scan: Scan) -> str | None:
    """Words for the farthest point, if it is very far from most."""
    if len(scan) < 3:
        return None
    probe = scan.positions(scan.probe)
    middle = np.median(probe, axis=0)

    def distances(points: Array) -> Array:
        farthest: Array = np.abs(points - middle).max(axis=1)
        return farthest

    far = _FAR * np.quantile(distances(probe), 0.9, method="lower")
    cells = np.flatnonzero(np.maximum(distances(scan.lows), distances(scan.highs)) > far)
    if far == 0 or len(cells) == 0:
        return None
    rows = scan.cell_rows(cells)
    points = scan.positions(rows)
    count, worst = int((distances(points) > far).sum()), distances(points).argmax()
    number, position = rows["row"][worst] + 1, ", ".join(f"{x:.10g}" for x in points[worst])
    return f"{count:,} point(s) lie far from the rest, such as point {number:,} at ({position})"


def report_strays(files: list[tuple[Path, str | None]]) -> None:
    found = [(path, words) for path, words in files if words]
    for path, words in found[:5]:
        note(f"{path}: {words}")
    if len(found) > 5:
        note(f"{len(found) - 5:,} more file(s) have such points")
