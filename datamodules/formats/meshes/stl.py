"""STL, binary or text. Each facet has vertices of its own."""

import re
import struct
from pathlib import Path

import numpy as np

from ...core.samples import Array
from ..cloud import Cloud
from ..guards import broken, check_claim, check_size
from ..lines import Lines
from ..remarks import passed_over
from ..rows import Rows, read_equal_rows
from ..text import decode
from .polygons import fan_triangles

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_BEFORE_KEYWORD = re.compile(r"\s(?=vertex|endloop|endfacet|endsolid)")


def read_stl(path: Path) -> Cloud:
    check_size(path, path.stat().st_size)
    data = path.read_bytes()
    claimed = struct.unpack_from("<I", data, 80)[0] if len(data) >= _HEADER_BYTES else 0
    room = (len(data) - _HEADER_BYTES) // _FACET.itemsize
    # Binary files may start with "solid" too. But text, read as a facet count, is far too large.
    has_keywords = re.search(rb"vertex|endsolid", data[:65_536].replace(b"\0", b"").lower())
    if claimed > room and has_keywords:
        vertices, faces = _text(path, Lines.of(decode(path, data).lower()))
    elif room < 0:
        raise broken(path, "it has neither the facets of text STL nor the header of binary STL")
    else:
        check_claim(path, claimed, "triangles", room)
        vertices = _binary(path, data, claimed)
        faces = np.arange(len(vertices)).reshape(-1, 3)
    if len(faces) == 0:
        raise broken(path, "found no triangles")
    return Cloud.of(path, dict(zip("xyz", vertices.T, strict=True)), faces)


def _binary(path: Path, data: bytes, claimed: int) -> Array:
    facets = np.frombuffer(data, _FACET, claimed, _HEADER_BYTES)
    left = len(data) - _HEADER_BYTES - facets.nbytes
    if left and not claimed:
        raise broken(path, f"the header counts no triangles, but {left:,} bytes follow it")
    passed_over(path, left, "byte(s) after the triangles that the header counts")
    passed_over(path, int(np.count_nonzero(facets["attribute"])), "colour(s) of faces")
    return facets["corners"].reshape(-1, 3)


def _text(path: Path, lines: Lines) -> tuple[Array, Array]:
    vertex_texts: list[str] = []
    vertex_lines: list[int] = []
    facet_ends, unknown, is_closed = [0], 0, False
    for line, text in zip(lines.numbers.tolist(), lines.texts, strict=True):
        # Line breaks are usual, but the format does not need them. A solid's name is no keyword.
        is_run_together = text.find("vertex", 1) > 0 and not text.startswith(("solid", "endsolid"))
        for statement in _BEFORE_KEYWORD.split(text) if is_run_together else (text,):
            if statement.startswith("vertex"):
                vertex_texts.append(statement.removeprefix("vertex").strip())
                vertex_lines.append(line)
                is_closed = False
            elif statement.startswith("end"):
                if len(vertex_texts) > facet_ends[-1]:
                    if len(vertex_texts) - facet_ends[-1] < 3:
                        raise broken(path, "the facet has fewer than three vertices", line)
                    facet_ends.append(len(vertex_texts))
                is_closed = "solid" in statement
            elif not statement.startswith(("facet", "outer", "solid", "#")):
                unknown += 1
    if not is_closed:
        raise broken(path, "the text ends before endsolid", lines.line(-1)[0])
    passed_over(path, unknown, "line(s) with no STL statement")
    vertices = read_equal_rows(path, Lines(vertex_texts, np.array(vertex_lines)), 3)
    return vertices, fan_triangles(path, Rows(np.arange(len(vertices)), np.diff(facet_ends)))
