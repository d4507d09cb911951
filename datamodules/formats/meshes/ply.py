"""PLY. Read here because the common libraries are copyleft, or round text to float32."""

import json
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...core.samples import Array
from ..cloud import Cloud, Legends, check_numeric
from ..crs_files import crs_comments, crs_in_comments, with_crs
from ..field_names import distinct_columns, numbered_columns
from ..guards import broken
from ..remarks import passed_over, remark
from ..rows import Rows
from .ply_elements import TYPE_CODES, Element, read_elements
from .polygons import check_corners, polygon_triangles, strip_triangles

_FACE_ELEMENTS = ("face", "faces", "tristrips")


def read_ply(path: Path) -> Cloud:
    elements = read_elements(path)
    vertices = _vertex_element(path, elements)
    cloud = Cloud.of(path, _vertex_columns(path, vertices))
    triangles = [np.zeros((0, 3), np.int64)]
    for element in elements:
        if element is vertices:
            continue
        if element.name.lower() in _FACE_ELEMENTS and element.rows:
            triangles.append(_triangles(path, element, cloud.points))
        else:
            passed_over(path, element.rows, f"row(s) of the element {element.name}")
    faces = np.concatenate(triangles)
    return with_crs(replace(cloud, faces=faces if len(faces) else None), crs_in_comments(path))


def write_ply(file: BinaryIO, cloud: Cloud, *, path: Path, legends: Legends | None = None) -> None:
    check_numeric(path, cloud)
    columns = dict(zip("xyz", cloud.points.T, strict=False)) | cloud.fields
    names = {np.dtype(code): name for name, code in TYPE_CODES.items()}
    header = ["ply", "format binary_little_endian 1.0"]
    header += [f"comment legends {json.dumps(legends)}"] if legends else []
    header += crs_comments(cloud)
    header.append(f"element vertex {len(cloud.points)}")
    types = []
    for index, (name, values) in enumerate(columns.items()):
        kind = names.get(values.dtype.newbyteorder("="), "double")
        header.append(f"property {kind} {'_'.join(name.split())}")
        types.append((f"f{index}", "<" + TYPE_CODES[kind]))
    if cloud.faces is not None:
        header += [f"element face {len(cloud.faces)}", "property list uchar int vertex_indices"]
    file.write("\n".join([*header, "end_header\n"]).encode(errors="replace"))
    file.write(np.rec.fromarrays(list(columns.values()), dtype=np.dtype(types)).tobytes())
    if cloud.faces is not None:
        faces = np.empty(len(cloud.faces), [("length", "u1"), ("corners", "<i4", 3)])
        faces["length"], faces["corners"] = 3, cloud.faces
        file.write(faces.tobytes())


def _vertex_element(path: Path, elements: list[Element]) -> Element:
    """Find the element named vertex, or else the only one with coordinates."""
    placed = [e for e in elements if {"x", "y"} <= {p.name.lower() for p in e.properties}]
    filled = [element for element in placed if element.rows] or placed[:1]
    candidates = [element for element in filled if element.name.lower() == "vertex"] or filled
    if not candidates:
        got = "; ".join(f"{e.name}: {' '.join(p.name for p in e.properties)}" for e in elements)
        cause = f"expected an element with the columns x, y and z, got {got[:200] or 'none'}"
        raise broken(path, cause, elements[0].line if elements else None)
    if len(candidates) > 1:
        names = " and ".join(element.name for element in candidates)[:200]
        cause = f"the elements {names} all have coordinates; name only the points' one vertex"
        raise broken(path, cause, candidates[1].line)
    if candidates[0].name.lower() != "vertex":
        remark(path, f"its points are taken from the element {candidates[0].name}")
    return candidates[0]


def _vertex_columns(path: Path, element: Element) -> dict[str, Array]:
    columns = []
    for declared, values in zip(element.properties, element.columns, strict=True):
        if not isinstance(values, Rows):
            columns.append((declared.name, values))
        elif len(np.unique(values.lengths)) > 1:
            what = f"list(s) of unequal lengths, the property {declared.name},"
            passed_over(path, element.rows, what)
        elif len(values.values):
            columns += numbered_columns(declared.name, values.values.reshape(element.rows, -1))
    return distinct_columns(path, columns, element.line)


def _triangles(path: Path, element: Element, points: Array) -> Array:
    names = [declared.name for declared in element.properties]
    lists = [(n, v) for n, v in zip(names, element.columns, strict=True) if isinstance(v, Rows)]
    named = [pair for pair in lists if pair[0].lower() in ("vertex_indices", "vertex_index")]
    if len(named or lists) != 1:
        cause = f"expected one list vertex_indices in the element {element.name}"
        raise broken(path, cause, element.line)
    ((name, polygons),) = named or lists
    if not named:
        remark(path, f"the corners of its faces are taken from the list {name}")
    if others := [other for other in names if other != name]:
        passed_over(path, element.rows, f"value(s) each of the faces' {', '.join(others)[:200]}")
    if element.name.lower() != "tristrips":
        check_corners(path, polygons, len(points), element.lines)
        return polygon_triangles(path, points, polygons)
    is_end = polygons.values == -1  # of one strip, among several in a row
    without_ends = Rows(np.where(is_end, 0, polygons.values), polygons.lengths)
    check_corners(path, without_ends, len(points), element.lines)
    strip_numbers = is_end.cumsum() + np.repeat(np.arange(element.rows), polygons.lengths)
    _, lengths = np.unique(strip_numbers[~is_end], return_counts=True)
    return strip_triangles(path, Rows(polygons.values[~is_end], lengths))
