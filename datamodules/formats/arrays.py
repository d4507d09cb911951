"""NumPy, HDF5 and IDX arrays. Nothing is unpickled."""

import gzip
import math
import struct
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..core.samples import Array
from .cloud import Cloud, column_names
from .guards import broken, check_size
from .hdf5 import HDF5_SUFFIXES, read_hdf5
from .remarks import passed_over

ARRAY_SUFFIXES = (".npy", ".npz", *HDF5_SUFFIXES)

_MAX_DEFLATE_EXPANSION = 1040
_POINT_KEYS = ("points", "xyz", "coords", "coord", "pos", "positions", "vertices")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_arrays(path: Path) -> dict[str, Array]:
    """Read the arrays of an `.npz` or HDF5 file by name. That of an `.npy` is named ''."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        return read_hdf5(path)
    size = path.stat().st_size
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return {"": _read_npy(path, file, size)}
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            with archive.open(member) as stream:
                room = min(member.file_size, size * _MAX_DEFLATE_EXPANSION)
                arrays[member.filename.removesuffix(".npy")] = _read_npy(path, stream, room)
    return arrays


def read_array_cloud(path: Path, columns: Sequence[str] | None = None) -> Cloud:
    arrays = read_arrays(path)
    key = points_key(arrays)
    if key is not None and is_stack_of_clouds(arrays[key]):
        return _stack_as_cloud(path, arrays, key, columns)
    return cloud_of_arrays(path, arrays, columns)


def points_key(arrays: Mapping[str, Array]) -> str | None:
    """Return the name of the array of points; None if x, y and z each have their own."""
    keys = [key for key in arrays if key.lower() in _POINT_KEYS or len(arrays) == 1]
    if not keys and "x" not in arrays:
        keys = [key for key in arrays if key.lower() == "data"]
    return keys[0] if keys else None


def is_stack_of_clouds(array: Array) -> bool:
    """Whether an array is `[samples, points, columns]`, and not an occupancy grid."""
    is_narrow = array.ndim == 3 and array.shape[2] <= 9 and array.dtype.kind in "biuf"
    return is_narrow and not np.isin(array, (0, 1, 255)).all()


def columns_of(name: str, values: Array) -> dict[str, Array]:
    """Split `[N, k]` values into fields `name_0` and so on; `[N]` or `[N, 1]` is `name`."""
    parts = values.T if values.ndim == 2 and len(values) else [values.ravel()]
    return {name if len(parts) == 1 else f"{name}_{i}": part for i, part in enumerate(parts)}


def cloud_of_arrays(path: Path, arrays: dict[str, Array], columns: Sequence[str] | None) -> Cloud:
    named: dict[str, Array] = {}
    arrays = dict(arrays)
    if (key := points_key(arrays)) is not None:
        main = arrays.pop(key)
        if main.dtype.names and main.ndim == 1:
            named = {name: main[name] for name in main.dtype.names}
        elif main.ndim == 2 and 2 <= main.shape[1] <= 4096:
            named = dict(zip(column_names(path, main.shape[1], columns), main.T, strict=True))
        else:
            raise broken(path, f"expected points of shape [N, 3 or more], got {list(main.shape)}")
    faces = arrays.pop("faces", None)
    rows = len(named["x"] if "x" in named else arrays.get("x", ()))
    for key, values in arrays.items():
        if values.shape[:1] == (rows,) and values.ndim <= 2:
            named |= columns_of(key, values)
        else:
            passed_over(path, 1, f"array(s) named {key} without a row for each point")
    if faces is not None and (faces.shape[1:] != (3,) or faces.dtype.kind not in "iu"):
        raise broken(path, f"expected faces of three vertex numbers, got {list(faces.shape)}")
    return Cloud.of(path, named, faces)


def _stack_as_cloud(
    path: Path, arrays: dict[str, Array], key: str, columns: Sequence[str] | None
) -> Cloud:
    """Concatenate a stack's samples into one cloud, repeating per-sample values per point."""
    samples, points = arrays[key].shape[:2]
    flat = {"sample": np.arange(samples).repeat(points)}
    for name, values in arrays.items():
        if values.shape[:2] == (samples, points):
            flat["points" if name == key else name] = values.reshape(-1, *values.shape[2:])
        elif values.shape in ((samples,), (samples, 1)):
            flat[f"sample_{name}"] = values.repeat(points)
        else:
            flat[name] = values
    return replace(cloud_of_arrays(path, flat, columns), group="sample")


def read_idx(path: Path) -> Array:
    with path.open("rb") as raw:
        is_packed = raw.read(2) == b"\x1f\x8b"
    with gzip.open(path) if is_packed else path.open("rb") as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero or code not in _IDX_TYPES:
            raise broken(path, "it does not start as an IDX file does")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
        dtype = np.dtype(_IDX_TYPES[code])
        room = path.stat().st_size * (_MAX_DEFLATE_EXPANSION if is_packed else 1)
        data = file.read(_claimed_bytes(path, shape, dtype.itemsize, room))
        _claimed_bytes(path, shape, dtype.itemsize, len(data))
    return np.frombuffer(data, dtype).reshape(shape)


def _read_npy(path: Path, file: IO[bytes], room: int) -> Array:
    major, _ = npy.read_magic(file)
    shape, _, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise broken(path, "it holds pickled objects, which are never loaded; save plain arrays")
    _claimed_bytes(path, shape, dtype.itemsize, room)
    file.seek(0)
    array: Array = npy.read_array(file, allow_pickle=False)
    return array


def _claimed_bytes(path: Path, shape: tuple[int, ...], item_bytes: int, room: int) -> int:
    size = math.prod(shape) * item_bytes
    if size > room or max(shape, default=0) > max(room, 2**20):
        raise broken(path, f"the header claims the shape {list(shape)}, more than the file holds")
    check_size(path, size)
    return size
