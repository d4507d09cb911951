"""The faces of a mesh file as triangles."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.samples import Array
from ..cloud import Cloud
from ..guards import broken
from ..lines import Lines
from ..remarks import passed_over, remark
from ..rows import Rows, is_whole_below, ranges

_MAX_CONCAVE_CORNERS = 500  # ear clipping takes quadratic time or more


def mesh_of(path: Path, columns: dict[str, Array], polygons: Rows) -> Cloud:
    """Build a mesh by triangulating polygons, whose corners the caller has checked."""
    cloud = Cloud.of(path, columns)
    triangles = polygon_triangles(path, cloud.points, polygons)
    return replace(cloud, faces=triangles if len(triangles) else None)


def check_corners(path: Path, polygons: Rows, vertices: int, lines: Lines | None) -> None:
    """Refuse a face that names no vertex of the file. A binary file has no `lines`."""
    is_right = polygons.all(is_whole_below(polygons.values, vertices))
    if not is_right.all():
        row = int(is_right.argmin())
        cause = f"expected {polygons.lengths[row]} vertex numbers below {vertices}"
        if lines is None:
            raise broken(path, f"{cause} in face {row + 1:,}")
        raise broken(path, cause, lines.line(row)[0])


def polygon_triangles(path: Path, points: Array, polygons: Rows) -> Array:
    """Cut polygons into `[F, 3]` triangles: as fans, or by ear clipping if a fan would not fit."""
    triangles = fan_triangles(path, polygons)
    if polygons.lengths.max(initial=0) <= 3:
        return triangles
    points = np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
    counts = np.maximum(polygons.lengths - 2, 0)
    owners = np.repeat(np.arange(len(counts)), counts)
    starts, firsts = polygons.starts, counts.cumsum() - counts
    with np.errstate(all="ignore"):
        a, b, c = (points[corner] for corner in triangles.T)
        facings = np.cross(b - a, c - a)
        normals = np.zeros((len(counts), 3))
        np.add.at(normals, owners, facings)
        # Rounding may turn over a triangle that has next to no area.
        is_turned = (facings * normals[owners]).sum(1) < -1e-6 * (normals**2).sum(1)[owners]
        for row in np.unique(owners[is_turned]):
            corners = polygons.values[starts[row] :][: polygons.lengths[row]].astype(np.int64)
            ears = _clip_ears(points[corners], normals[row])
            if ears is None:
                remark(
                    path, "faces that cross themselves, or are concave and huge, are cut as fans"
                )
            else:
                triangles[firsts[row] : firsts[row] + counts[row]] = corners[ears]
    return triangles


def fan_triangles(path: Path, polygons: Rows) -> Array:
    """Cut each polygon into `[F, 3]` triangles that fan out from its first corner.

    >>> fan_triangles(Path("a"), Rows(np.array([4, 5, 6, 7]), np.array([4]))).tolist()
    [[4, 5, 6], [4, 6, 7]]
    """
    counts = _triangle_counts(path, polygons)
    first, second = np.repeat(polygons.starts, counts), ranges(polygons.starts + 1, counts)
    triangles: Array = polygons.values[np.column_stack([first, second, second + 1])]
    return triangles.astype(np.int64)


def strip_triangles(path: Path, strips: Rows) -> Array:
    """Cut strips into `[F, 3]` triangles, one from every three consecutive corners.

    >>> strip_triangles(Path("a"), Rows(np.array([4, 5, 6, 7]), np.array([4]))).tolist()
    [[4, 5, 6], [6, 5, 7]]
    """
    counts = _triangle_counts(path, strips)
    first = ranges(strips.starts, counts)
    is_odd = (first - np.repeat(strips.starts, counts)) % 2  # these wind the other way
    corners = np.column_stack([first + is_odd, first + 1 - is_odd, first + 2])
    triangles: Array = strips.values[corners]
    return triangles.astype(np.int64)


def _clip_ears(points: Array, normal: Array) -> Array | None:
    """Triangulate a polygon by ear clipping. Return None if it is too large or crosses itself."""
    if len(points) > _MAX_CONCAVE_CORNERS:
        return None
    along = int(np.abs(normal).argmax())
    flat = points[:, (along + 1) % 3] + 1j * np.sign(normal[along]) * points[:, (along + 2) % 3]
    left, ears = list(range(len(points))), []
    place = tried = 0
    while len(left) > 3 and tried < len(left):
        place = (place + 1) % len(left)
        ear = [left[place - 2], left[place - 1], left[place]]
        tried += 1
        if _is_ear(flat[ear], flat[left]):
            ears.append(ear)
            del left[place - 1]
            tried = 0
    return np.array([*ears, left]) if len(left) == 3 else None


def _is_ear(triangle: Array, others: Array) -> bool:
    """Whether a triangle turns left and holds no other corner. Points are complex numbers."""
    edges = triangle[[1, 2, 0]] - triangle
    if (edges[0].conj() * edges[1]).imag < 0:
        return False
    offsets = others[:, None] - triangle
    is_within = ((edges.conj() * offsets).imag >= 0).all(axis=1) & offsets.all(axis=1)
    return not is_within.any()


def _triangle_counts(path: Path, polygons: Rows) -> Array:
    passed_over(path, int((polygons.lengths < 3).sum()), "face(s) with fewer than three corners")
    counts: Array = np.maximum(polygons.lengths - 2, 0)
    return counts
