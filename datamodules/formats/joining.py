"""One cloud from several: the scans or the meshes of a file, or the files of a folder."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.samples import Array
from .cloud import Cloud, merged_fields


def joined(parts: Sequence[Cloud]) -> Cloud:
    """Concatenate clouds, converting them to the unit of the first that states one.

    A field is missing at the points of a part that lacks it.
    """
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part.fields)
    fields = {name: _joined_field(parts, name) for name in names}
    stating = [part for part in parts if part.metres or part.crs]
    metres = stating[0].metres if stating else None
    crs = next((part.crs for part in stating if part.crs and part.metres == metres), None)
    points = np.concatenate([_points_in(metres, part) for part in parts])
    faces, first = [], 0
    withheld = np.zeros(len(points), bool)
    for part in parts:
        if part.faces is not None:
            faces.append(part.faces + first)
        if part.withheld is not None:
            withheld[first : first + len(part.points)] = part.withheld
        first += len(part.points)
    all_faces = np.concatenate(faces) if faces else None
    return Cloud(points, fields, all_faces, withheld if withheld.any() else None, metres, crs=crs)


def joined_scans(scans: Sequence[Cloud]) -> Cloud:
    """Concatenate scans. If there are several, add the field `scan`, numbered from 0."""
    cloud = joined(scans)
    if len(scans) == 1:
        return cloud
    numbers = np.repeat(np.arange(len(scans), dtype=np.int32), [len(s.points) for s in scans])
    return replace(cloud, fields=merged_fields(cloud.fields, {"scan": numbers}))


def _joined_field(parts: Sequence[Cloud], name: str) -> Array:
    is_text = any(part.fields[name].dtype.kind in "US" for part in parts if name in part.fields)
    missing = "" if is_text else np.nan
    pieces = [
        part.fields[name] if name in part.fields else np.full(len(part.points), missing)
        for part in parts
    ]
    return np.concatenate(pieces)


def _points_in(metres: tuple[float, float, float] | None, part: Cloud) -> Array:
    if metres is None or part.metres is None or part.metres == metres:
        return part.points
    points: Array = part.points * np.divide(part.metres, metres)[: part.points.shape[1]]
    return points
