"""The targets from which objects are learned and scored."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import DataError
from .grouped import number_rows, sums_by_number
from .samples import Array
from .targets import Instances, Target, Vectors

# The targets' names.
INSTANCE, TO_CENTRE, PLACE = "instance", "to_centre", "scan_place"


@dataclass(frozen=True)
class CentreOffsets(Vectors):
    """From each point to the centre of its whole object; NaN for a point of none."""


@dataclass(frozen=True)
class ScanPlaces(Target):
    """Each point's scan, its object's number there, and its position, as `[points, 2 + D]`.

    No batch or transform changes them, so an object can be scored whole from a scan's tiles.
    """

    per_point: bool = True

    missing = np.nan

    def as_rows(self) -> Array:
        return np.asarray(self.values, np.float64)

    def known(self) -> Any:
        return self.values == self.values


def object_targets(points: Any, numbers: Any) -> dict[str, Target]:
    """Make the `targets` of a `Sample` whose objects `task=instances` is to learn.

    Args:
        points: `[n, D]`, those of the whole sample.
        numbers: `[n]`, each point's object, as `Instances` takes them.

    >>> object_targets([[0.0], [2.0], [9.0]], [4, 4, 0])["to_centre"].values.ravel()
    array([ 1., -1., nan])
    """
    points, numbers = np.asarray(points, np.float64), Instances(numbers).as_rows()
    if points.ndim != 2 or len(points) != len(numbers):
        raise DataError(f"expected [{len(numbers)}, D] points, got shape {list(points.shape)}")
    firsts, objects = number_rows(numbers[:, None])
    centres = sums_by_number(objects, points, len(firsts)) / np.bincount(objects)[:, None]
    return targets_with_centres(points, numbers, centres[objects], points.tobytes())


def targets_with_centres(
    points: Array, numbers: Array, centres: Array, identity: bytes
) -> dict[str, Target]:
    """Make the targets of some points of a scan, which `identity` tells from the other scans."""
    scan = int.from_bytes(hashlib.sha256(identity).digest()[:6], "big")  # exact as a float
    return {
        INSTANCE: Instances(numbers),
        TO_CENTRE: CentreOffsets(np.where(numbers[:, None] > 0, centres - points, np.nan)),
        PLACE: ScanPlaces(np.column_stack([np.full(len(points), scan), numbers, points])),
    }
