"""Wavefront OBJ. Read here because mesh libraries drop and reorder vertices."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from ...core.samples import Array
from ..cloud import Cloud
from ..field_names import NORMALS
from ..guards import broken
from ..lines import Lines
from ..remarks import passed_over, remark
from ..rows import Rows, is_whole_below, read_rows
from ..text import read_text, without_comments
from .polygons import mesh_of

# Statements whose content is left out, and what a count calls them.
_COUNTED = {
    "vn": "normal(s) of face corners",
    "vt": "texture coordinate(s)",
    "l": "polyline(s), whose vertices are kept,",
    **dict.fromkeys(["curv", "curv2", "surf"], "free-form curve(s) or surface(s)"),
    **dict.fromkeys(["call", "csh"], "statement(s) that call on other files"),
}
# Statements skipped in silence: names, materials, and details of what is counted above.
# `p` marks vertices as points, and all vertices are kept anyway.
_WITHOUT_GEOMETRY = {
    *("p", "o", "g", "s", "mg", "usemtl", "mtllib", "usemap", "maplib", "bevel", "lod"),
    *("c_interp", "d_interp", "shadow_obj", "trace_obj", "ctech", "stech", "vp", "cstype"),
    *("deg", "bmat", "step", "parm", "trim", "hole", "scrv", "sp", "end", "con"),
}
_KEYWORDS = {"v", "f", *_COUNTED, *_WITHOUT_GEOMETRY}
_NONE = Lines.of("")


def read_obj(path: Path) -> Cloud:
    statements = _statements(_join_continued_lines(Lines.of(without_comments(read_text(path)))))
    vertices, faces = statements.pop("v", _NONE), statements.pop("f", _NONE)
    unknown = [lines for keyword, lines in statements.items() if keyword not in _KEYWORDS]
    if unknown and not vertices:
        raise broken(path, "expected OBJ statements, such as v 1 2 3", unknown[0].line(0)[0])
    columns = _vertex_columns(path, vertices)
    if vertices and not faces and len(statements.get("vn", _NONE)) == len(vertices):
        # No face pairs normals with vertices, so they go by their order, as in a scanned cloud.
        normals = read_rows(path, statements.pop("vn"))
        columns |= {name: normals.column(index) for index, name in enumerate(NORMALS)}
    polygons = _polygons(path, faces, vertices)
    for keyword, what in _COUNTED.items():
        passed_over(path, len(statements.get(keyword, _NONE)), what)
    passed_over(path, sum(map(len, unknown)), "line(s) with no OBJ statement")
    return mesh_of(path, columns, polygons)


def _join_continued_lines(lines: Lines) -> Lines:
    """Join each line that ends in a backslash with the next."""
    open_rows = [row for row, text in enumerate(lines.texts) if text[-1] == "\\"]
    if not open_rows:
        return lines
    texts, is_kept = list(lines.texts), np.ones(len(lines), bool)
    for row in reversed(open_rows):
        texts[row] = texts[row][:-1]
        following = texts[row + 1].split(None, 1) if row + 1 < len(texts) else []
        # A Windows folder's name ends in a backslash too, and must not swallow a vertex.
        if following and following[0].lower() not in _KEYWORDS:
            texts[row] += " " + texts[row + 1]
            is_kept[row + 1] = False
        is_kept[row] = bool(texts[row].strip())
    return Lines(texts, lines.numbers)[np.flatnonzero(is_kept)]


def _statements(lines: Lines) -> dict[str, Lines]:
    """Group lines by their keyword, keeping the text that follows it."""
    rows: dict[str, list[int]] = defaultdict(list)
    arguments = []
    for row, text in enumerate(lines.texts):
        words = text.split(None, 1)
        rows[words[0].lower()].append(row)
        arguments.append(words[1] if len(words) > 1 else "")
    without_keywords = Lines(arguments, lines.numbers)
    return {keyword: without_keywords[np.array(own)] for keyword, own in rows.items()}


def _vertex_columns(path: Path, lines: Lines) -> dict[str, Array]:
    rows = read_rows(path, lines)
    lines.require(path, rows.lengths >= 3, "expected 3 numbers after v")
    columns = {axis: rows.column(index) for index, axis in enumerate("xyz")}
    has_weight, has_alpha = rows.lengths == 4, rows.lengths == 7
    has_colour = (rows.lengths == 6) | has_alpha
    # The format's w weighs a control point of a curve. It does not divide the coordinates.
    weights = np.where(has_weight, rows.column(3), 1.0)
    if (weights != 1).any():
        columns["w"] = weights
    if has_colour.any():
        for index, name in enumerate(["red", "green", "blue"], 3):
            columns[name] = rows.column(index, among=has_colour)
    if has_alpha.any():
        remark(path, "a vertex of seven numbers is taken for x y z red green blue alpha")
        columns["alpha"] = rows.column(6, among=has_alpha)
    unnamed = (rows.lengths - 3)[~has_weight & ~has_colour].sum()
    passed_over(path, unnamed, "value(s) of vertices that are neither a weight nor a colour")
    return columns


def _polygons(path: Path, faces: Lines, vertices: Lines) -> Rows:
    # A corner is vertex/texture/normal. One that lacks its vertex stays, to be refused.
    texts = re.sub(r"/(?<=\d/)\S*", "", "\n".join(faces.texts)).split("\n") if faces else []
    written = read_rows(path, Lines(texts, faces.numbers))
    # Negative numbers count back from the last vertex before the face's line.
    vertices_before = np.repeat(np.searchsorted(vertices.numbers, faces.numbers), written.lengths)
    corners = np.where(written.values < 0, written.values + vertices_before, written.values - 1)
    polygons = Rows(corners, written.lengths)
    cause = f"expected vertex numbers from 1 to {len(vertices)}, or back from -1 to the first"
    faces.require(path, polygons.all(is_whole_below(corners, len(vertices))), cause)
    return polygons
