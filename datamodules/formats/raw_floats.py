"""Points as bare float32 values, as KITTI and nuScenes keep them. Nothing states their width."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.samples import Array
from .cloud import Cloud
from .guards import broken, check_size
from .remarks import remark

_NAMES = ("x", "y", "z", "intensity", "ring")
_WIDTHS = range(3, 10)
_PROBED_VALUES = 50_400  # divisible by each of those widths
# Chance gives an F statistic near 1, and above this in fewer than one file of a thousand.
_MIN_EVIDENCE = 8


def read_raw_floats(
    path: Path, columns: Sequence[str] | None = None, labelled_points: int | None = None
) -> Cloud:
    """Read bare float32 points, inferring the number of columns unless they are named.

    `labelled_points` is the number of labels in a file beside this one.
    """
    size = path.stat().st_size
    check_size(path, size)
    values = np.fromfile(path, "<f4")
    names = columns or _NAMES[: _width(path, values, labelled_points)]
    if size % (4 * len(names)):
        raise broken(path, f"its {size:,} bytes are not whole points of {len(names)} floats")
    if len(set(names)) < len(names):
        raise broken(path, "data.columns has a name twice")
    if columns is None:
        remark(path, f"its floats are taken for {', '.join(names)}; data.columns names others")
    return Cloud.of(path, dict(zip(names, values.reshape(-1, len(names)).T, strict=True)))


def _width(path: Path, values: Array, labelled_points: int | None) -> int:
    if path.name.lower().endswith(".pcd.bin"):  # nuScenes
        return 5
    possible = [width for width in _WIDTHS if len(values) % width == 0]
    if not possible or len(values) == 0:
        return 4
    by_labels = [width for width in possible if width * (labelled_points or 0) == len(values)]
    likely = by_labels or _evident_width(values[:_PROBED_VALUES], possible)
    if not likely and 4 in possible and path.absolute().parent.name == "velodyne":
        return 4
    # Without evidence, drop widths that are multiples of another: a row of 8 may be two of 4.
    likely = likely or [w for w in possible if not any(w % p == 0 for p in possible if p < w)]
    if likely in ([3], [4]):
        return likely[0]
    widths = " or ".join(map(str, likely))
    example = ",".join([*_NAMES, *(f"column{n}" for n in _WIDTHS[3:])][: likely[-1]])
    cause = f"it seems to hold {widths} floats a point; name them, as in data.columns=[{example}]"
    raise broken(path, cause)


def _evident_width(values: Array, possible: Sequence[int]) -> list[int]:
    """Return the row width whose columns differ most, as a list; empty if none stands out.

    Ranks stand in for the values, so that no column counts for more by its units.
    """
    with np.errstate(invalid="ignore"):
        ordered = np.sort(values)
        ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
    # Columns around one centre still differ in how far they reach from it.
    measures = (ranks, np.abs(ranks - ranks.mean()))
    evidence = {
        width: max(_f_statistic(measure.reshape(-1, width)) for measure in measures)
        for width in possible
        if len(values) > width
    }
    best = max(evidence, key=evidence.__getitem__, default=0)
    return [best] if evidence.get(best, 0) > _MIN_EVIDENCE else []


def _f_statistic(table: Array) -> float:
    between = len(table) * table.mean(axis=0).var(ddof=1)
    return float(between / max(table.var(axis=0, ddof=1).mean(), 1e-9))
