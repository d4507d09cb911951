"""Any point or mesh file, by its extension."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import DataError
from ..samples import Array
from .arrays import read_arrays
from .cloud import Cloud, column_names
from .guards import broken, check_claim, reading
from .meshes import read_obj, read_off, read_stl
from .ply import read_ply
from .scanners import read_kitti, read_las, read_pcd
from .table import Table, read_table
from .text import numbered_lines, read_text

_NAMED = {".las": read_las, ".laz": read_las, ".ply": read_ply, ".pcd": read_pcd}
_NAMED |= {".off": read_off, ".obj": read_obj, ".stl": read_stl}
_TABLES = (".xyz", ".pts", ".csv", ".tsv", ".txt", ".asc")
_POINT_KEYS = ("points", "xyz", "coords", "coord", "pos", "positions", "vertices")
_PTS_COLUMNS = {
    4: "x y z intensity",
    6: "x y z red green blue",
    7: "x y z intensity red green blue",
}

SUFFIXES = (*_NAMED, *_TABLES, ".npy", ".npz", ".bin")


def read_cloud(path: str | Path, columns: Sequence[str] | None = None) -> Cloud:
    """The points, per-point fields and triangles of a file. `columns` names a plain table's."""
    path = Path(path)
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in _NAMED:
            return _NAMED[suffix](path)
        if suffix in _TABLES:
            return _read_points_table(path, columns)
        if suffix == ".bin":
            return read_kitti(path, columns)
        if suffix in (".npy", ".npz"):
            return cloud_of_arrays(path, read_arrays(path), columns)
    raise broken(path, f"expected one of the extensions {' '.join(SUFFIXES)}")


def cloud_of_arrays(path: Path, arrays: dict[str, Array], columns: Sequence[str] | None) -> Cloud:
    named: dict[str, Array] = {}
    keys = [key for key in arrays if key.lower() in _POINT_KEYS or len(arrays) == 1]
    if keys:
        arrays = dict(arrays)
        main = arrays.pop(keys[0])
        if main.dtype.names and main.ndim == 1:
            named = {name: main[name] for name in main.dtype.names}
        elif main.ndim == 2 and 2 <= main.shape[1] <= 4096:
            named = dict(zip(column_names(path, main.shape[1], columns), main.T, strict=True))
        else:
            raise broken(path, f"expected points of shape [N, 3 or more], got {list(main.shape)}")
    faces = arrays.get("faces")
    rows = len(named["x"] if "x" in named else arrays.get("x", ()))
    for key, values in arrays.items():
        if values is not faces and values.shape[:1] == (rows,) and values.ndim <= 2:
            parts = values.reshape(rows, -1).T if rows else [values.ravel()]
            named.update({key if len(parts) == 1 else f"{key}_{i}": v for i, v in enumerate(parts)})
    if faces is not None and (faces.shape[1:] != (3,) or faces.dtype.kind not in "iu"):
        raise broken(path, f"expected faces of three vertex numbers, got {list(faces.shape)}")
    return Cloud.of(path, named, faces)


def _read_points_table(path: Path, columns: Sequence[str] | None) -> Cloud:
    lines = list(numbered_lines(read_text(path)))
    is_pts = path.suffix.lower() == ".pts"
    counts = [int(text) for _, text in lines if is_pts and text.strip().isdecimal()]
    table = read_table(
        path, [line for line in lines if not (counts and line[1].strip().isdecimal())]
    )
    check_claim(path, sum(counts), "points", len(table.lines))
    if columns is None and table.header is None and is_pts and len(table.columns) in _PTS_COLUMNS:
        columns = _PTS_COLUMNS[len(table.columns)].split()
    names = table.header if columns is None else None
    names = names or column_names(path, len(table.columns), columns)
    names = [name or f"column{index}" for index, name in enumerate(names, 1)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise broken(path, f"two columns are named {repeated[0]}")
    return Cloud.of(path, {name: _column(table, i, name) for i, name in enumerate(names)})


def _column(table: Table, index: int, name: str) -> Array:
    """Numbers; or text, such as class names, if most of the column is text."""
    try:
        return table.numbers(index)
    except DataError:
        cells = table.columns[index]
        numeric = sum(cell[-1:].isdigit() and not cell[:1].isalpha() for cell in cells)
        if name in ("x", "y", "z") or (2 * numeric > len(cells) and all(cells)):
            raise
        return np.array(cells)
