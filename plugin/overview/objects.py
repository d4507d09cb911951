"""Recognising a field that numbers objects: the points of each number lie together."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from sparselight.datamodules import Cloud
from sparselight.datamodules.core.grouped import sums_by_number
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.formats.cloud import field_key
from sparselight.datamodules.reading.labels import is_label_name

from ..utils.point_drawing import near_middle

# Near points share these too, as a pulse's time or a part of a file does.
_NEVER = {"gpstime", "time", "timestamp", "pointsourceid", "part", "sample", "row", "column"}
_WIDEST = 0.35  # the spread of three in four objects, as a share of their scan's
_FEWEST_POINTS = 5  # in the median object
_FEWEST_OBJECTS = 3  # in all scans
_MOST_PROBED = 2_000_000  # points


class ObjectFields:
    """Looks at the fields of one cloud after another."""

    def __init__(self) -> None:
        self._counts: dict[str, list[int]] = defaultdict(list)  # objects in each cloud, or 0
        self._refused: set[str] = set()

    def add(self, cloud: Cloud) -> None:
        rows = np.flatnonzero(np.isfinite(cloud.points).all(axis=1))[:_MOST_PROBED]
        if len(rows) == 0:
            return
        rows = rows[near_middle(cloud.points[rows])]
        for name, values in cloud.fields.items():
            if field_key(name) in _NEVER or values.dtype.kind not in "iuf" or name in self._refused:
                continue
            numbers = np.nan_to_num(values[rows].astype(np.float64), posinf=0, neginf=0)
            if (numbers != np.floor(numbers)).any():
                self._refused.add(name)
            elif (numbers > 0).any():
                self._counts[name].append(_compact_objects(cloud.points[rows], numbers))

    def found(self) -> Mapping[str, int]:
        """Give the number of objects in each field that has them in most clouds, the best first."""
        totals = {
            name: sum(counts)
            for name, counts in self._counts.items()
            if name not in self._refused and 2 * np.count_nonzero(counts) > len(counts)
        }
        names = sorted(totals, key=lambda name: (is_label_name(name), -totals[name]))
        return {name: totals[name] for name in names if totals[name] >= _FEWEST_OBJECTS}


def _compact_objects(points: Array, numbers: Array) -> int:
    """Count the positive numbers if their points form objects, and otherwise give 0."""
    points = points - points.mean(axis=0)
    members = points[numbers > 0]
    places = np.unique(numbers[numbers > 0], return_inverse=True)[1]
    counts = np.bincount(places)
    sums = sums_by_number(places, np.hstack([members, members**2]), len(counts))
    means, squares = np.hsplit(sums / counts[:, None], 2)
    variances = (squares - means**2).sum(axis=1)[counts >= _FEWEST_POINTS]
    if 2 * len(variances) < len(counts):
        return 0
    return len(counts) * bool(np.quantile(variances, 0.75) < _WIDEST**2 * points.var(axis=0).sum())
