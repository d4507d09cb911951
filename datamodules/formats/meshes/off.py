"""OFF, as Geomview's manual defines it."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.samples import Array
from ..cloud import Cloud
from ..field_names import NORMALS
from ..guards import broken, check_claim, check_size
from ..lines import Lines
from ..remarks import passed_over
from ..rows import Rows, is_whole_below, read_rows
from ..text import count, decode, without_comments
from .polygons import check_corners, mesh_of

# ModelNet has files whose counts are glued to the keyword: OFF3514 3546 0
_KEYWORD = re.compile(r"((?:ST|C|N)*?)(4?)((?-i:n(?=OFF))?)OFF(.*)", re.IGNORECASE)


class _Header(NamedTuple):
    letters: str  # what follows a vertex's coordinates: N a normal, C a colour, ST a texture's
    is_homogeneous: bool
    dimensions: int
    vertices: int
    faces: int


def read_off(path: Path) -> Cloud:
    check_size(path, path.stat().st_size)
    data = path.read_bytes()
    if re.match(rb"(?:\s|#[^\n]*\n)*\w*OFF[ \t]+BINARY", data, re.IGNORECASE):
        raise broken(path, "binary OFF is not read; save it as text OFF or as PLY")
    header, body = _header(path, Lines.of(without_comments(decode(path, data))))
    rows = header.vertices + header.faces
    check_claim(path, rows, "vertices and faces", len(body))
    if len(body) > rows:
        raise broken(path, "there are more rows than the header counts", body.line(rows)[0])
    columns = _vertex_columns(path, body[: header.vertices], header)
    polygons = _polygons(path, body[header.vertices :], header.vertices)
    return mesh_of(path, columns, polygons)


def _header(path: Path, lines: Lines) -> tuple[_Header, Lines]:
    line, text = lines.line(0) if lines else (1, "")
    keyword = _KEYWORD.fullmatch(text)
    if keyword is None and not re.fullmatch(r"\d+\s+\d+(\s+\d+)?", text):
        cause = "an OFF file starts with the word OFF, or with the numbers of vertices and faces"
        raise broken(path, cause, line)
    letters, homogeneous, any_dimension, rest = keyword.groups() if keyword else ("", "", "", text)
    words, used = rest.split(), 1

    def take_line() -> None:
        nonlocal line, words, used
        if not words and used < len(lines):
            line, words, used = lines.line(used)[0], lines.texts[used].split(), used + 1

    take_line()
    dimensions = count(path, words.pop(0), line) if any_dimension and words else 3
    if dimensions not in (2, 3):
        raise broken(path, f"expected vertices of 2 or 3 dimensions, got {dimensions}", line)
    take_line()
    if len(words) < 2:
        raise broken(path, "expected the numbers of vertices and faces", line)
    vertices, faces = (count(path, word, line) for word in words[:2])
    return _Header(letters.upper(), bool(homogeneous), dimensions, vertices, faces), lines[used:]


def _vertex_columns(path: Path, lines: Lines, header: _Header) -> dict[str, Array]:
    rows = read_rows(path, lines)
    coordinates = header.dimensions + header.is_homogeneous
    lines.require(path, rows.lengths >= coordinates, f"expected {coordinates} numbers")
    columns = {axis: rows.column(index) for index, axis in enumerate("xyz"[: header.dimensions])}
    if header.is_homogeneous:
        weights = rows.column(header.dimensions)
        lines.require(path, weights != 0, "the vertex is at infinity: its last coordinate is 0")
        columns = {axis: values / weights for axis, values in columns.items()}
    unnamed = rows.lengths - coordinates
    for names in _vertex_layouts(header):
        fits = rows.lengths == coordinates + len(names)
        unnamed[fits] = 0
        for index, name in enumerate(names if fits.any() else [], coordinates):
            columns[name] = np.where(fits, rows.column(index), columns.get(name, np.nan))
    passed_over(path, unnamed.sum(), "value(s) of vertices that the OFF keyword does not explain")
    return columns


def _vertex_layouts(header: _Header) -> list[list[str]]:
    """List the possible sequences of names for the values after a vertex's coordinates."""
    if not re.fullmatch("(ST)?C?N?", header.letters):
        return []  # writers that reorder the letters do not agree on the order of the values
    normal = list(NORMALS[: header.dimensions]) if "N" in header.letters else []
    texture = ["s", "t"] if "ST" in header.letters else []
    rgb = ["red", "green", "blue"]
    colours = [[*rgb, "alpha"], rgb] if "C" in header.letters else [[]]
    return [normal + colour + texture for colour in colours]


def _polygons(path: Path, lines: Lines, vertices: int) -> Rows:
    rows = read_rows(path, lines)
    corners = rows.column(0)
    cause = "expected a face: its number of corners, then as many vertex numbers"
    lines.require(path, is_whole_below(corners, rows.lengths), cause)
    polygons = rows.parts(1, corners.astype(np.int64))
    check_corners(path, polygons, vertices, lines)
    passed_over(path, int((rows.lengths > corners + 1).sum()), "colour(s) of faces")
    return polygons
