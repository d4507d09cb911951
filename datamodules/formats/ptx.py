"""PTX: the scans of a terrestrial scanner as text, each a grid with its own transform."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..core.samples import Array
from .cloud import Cloud
from .guards import broken
from .joining import joined, joined_scans
from .lines import LineReader, Lines
from .remarks import passed_over
from .rows import read_equal_rows, read_rows
from .text import count, open_text

_HEADER_LINES = 10
_COLUMNS = ("x", "y", "z", "intensity", "red", "green", "blue")
_WIDTHS = (3, 4, 7)


def read_ptx(path: Path) -> Cloud:
    scans: list[Cloud] = []
    with open_text(path) as file:
        reader = LineReader(path, file)
        while (header := reader.take(_HEADER_LINES)) or not scans:
            cells, transform = _parse_header(path, header)
            blocks = reader.blocks(cells, f"points in scan {len(scans)}")
            scans.append(_scan(path, blocks, transform))
    return joined_scans(scans)


def _parse_header(path: Path, lines: Lines) -> tuple[int, Array]:
    """Return a scan's number of grid cells, and the matrix that transforms its row vectors."""
    for line, text in lines[:2].pairs():
        if len(text.split()) > 1:
            cause = f"expected a scan's number of columns or of rows, got {text[:40]!r}"
            raise broken(path, cause, line)
    if len(lines) < _HEADER_LINES:
        last = lines.line(-1)[0] if lines else 1
        raise broken(path, f"the file ends within the {_HEADER_LINES} lines of a header", last)
    columns, rows = (count(path, text, line) for line, text in lines[:2].pairs())
    read_equal_rows(path, lines[2:6], 3)  # the scanner's place and axes; only the matrix applies
    transform = read_equal_rows(path, lines[6:], 4)
    is_affine = np.isclose(transform[:, 3], (0, 0, 0, 1)) & np.isfinite(transform).all(axis=1)
    cause = "expected a transform whose last row is the translation, and last column 0 0 0 1"
    lines[6:].require(path, is_affine, cause)
    return columns * rows, transform


def _scan(path: Path, blocks: Iterable[Lines], transform: Array) -> Cloud:
    parts = []
    width = misses = 0
    for lines in blocks:
        rows = read_rows(path, lines)
        cause = "expected x y z intensity, and perhaps red green blue"
        lines.require(path, np.isin(rows.lengths, _WIDTHS), cause)
        points = np.column_stack([rows.column(axis) for axis in range(3)])
        has_return = (points != 0).any(axis=1)
        misses += int((~has_return).sum())
        if not has_return.any():
            continue
        # Writers often leave the colour out where there is no return.
        width = width or int(rows.lengths[has_return.argmax()])
        cause = f"expected {width} numbers, as at the scan's first point"
        lines.require(path, (rows.lengths == width) | ~has_return, cause)
        fields = {_COLUMNS[index]: rows.column(index)[has_return] for index in range(3, width)}
        parts.append(Cloud(points[has_return] @ transform[:3, :3] + transform[3, :3], fields))
    passed_over(path, misses, "direction(s) with no return, written as 0 0 0,")
    return joined(parts) if parts else Cloud(np.zeros((0, 3)))
