"""binvox: an occupancy grid, run-length encoded."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.samples import Array
from ..cloud import Cloud
from ..guards import broken, check_size, reading
from ..remarks import passed_over
from ..text import count, decode, number, numbered_lines

_MAX_CELLS = 1024**3


class _Voxels(NamedTuple):
    values: Array  # [x, y, z] uint8, which is 0 where a cell is empty
    corner: list[float]
    side: float  # the length of the whole grid along its longest axis


def read_binvox_grid(path: Path) -> Array:
    """Read which cells are occupied, as `[x, y, z]` bool."""
    with reading(path):
        return _read(path).values.astype(bool)


def read_binvox(path: Path) -> Cloud:
    """Read the centres of the occupied cells, in the coordinates of the voxelised model."""
    values, corner, side = _read(path)
    cells = np.argwhere(values)
    occupied = values[tuple(cells.T)]
    fields = {"value": occupied} if (occupied > 1).any() else {}  # version 2 labels its cells
    return Cloud((cells + 0.5) / max(values.shape) * side + corner, fields)


def _read(path: Path) -> _Voxels:
    check_size(path, path.stat().st_size)
    data = path.read_bytes()
    if not data.startswith(b"#binvox"):
        raise broken(path, "a binvox file starts with #binvox", 1)
    end = re.search(rb"\ndata[ \t]*\r?\n", data)
    if end is None:
        raise broken(path, "the header does not end with the line data")
    shape: list[int] = []
    corner, side = [0.0, 0.0, 0.0], 1.0
    for line, text in numbered_lines(decode(path, data[: end.end()])):
        match text.partition("#")[0].split():
            case ["dim", *words] if len(words) == 3:
                shape = [count(path, word, line) for word in words]
            case ["translate", *words] if len(words) == 3:
                corner = [number(path, word, line) for word in words]
            case ["scale", word]:
                side = number(path, word, line)
            case ["data"] | []:
                pass
            case _:
                raise broken(path, f"cannot read the header line {text[:60]!r}", line)
        if 0 in shape or not 0 < side < math.inf or not np.isfinite(corner).all():
            raise broken(path, f"{text[:60]!r} leaves the grid without a size or a place", line)
    if not shape:
        raise broken(path, "the header has no line dim")
    if math.prod(shape) > _MAX_CELLS:
        raise broken(path, f"the header claims {math.prod(shape):,} cells, but the limit is 1024³")
    values = _decode_runs(path, data[end.end() :], math.prod(shape))
    # In the file y runs fastest, then z, then x.
    return _Voxels(values.reshape(shape).transpose(0, 2, 1), corner, side)


def _decode_runs(path: Path, body: bytes, cells: int) -> Array:
    """Expand run-length pairs of bytes: a value, and how many cells in a row have it."""
    values, lengths = np.frombuffer(body, np.uint8, len(body) // 2 * 2).reshape(-1, 2).T
    ends = lengths.cumsum(dtype=np.int64)
    held = int(ends[-1]) if len(ends) else 0
    runs = int(np.searchsorted(ends, min(cells, held), "right"))
    left = body[2 * runs :]
    if held < cells or not runs or ends[runs - 1] != cells or len(left.strip()) > 1:
        raise broken(path, f"the header claims {cells:,} cells, but the data has {held:,}")
    passed_over(path, len(left.strip()), "byte(s) after the cells")
    return np.repeat(values[:runs], lengths[:runs])
