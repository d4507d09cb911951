"""NumPy and IDX arrays. Nothing is unpickled."""

import gzip
import math
import struct
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..samples import Array
from .guards import broken, check_size

_DEFLATE_MOST_EXPANSION = 1040
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an `.npz` by name, or that of an `.npy` under the name ''."""
    size = path.stat().st_size
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return {"": _read_npy(path, file, size)}
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            with archive.open(member) as stream:
                room = min(member.file_size, size * _DEFLATE_MOST_EXPANSION)
                arrays[member.filename.removesuffix(".npy")] = _read_npy(path, stream, room)
    return arrays


def read_idx(path: Path) -> Array:
    with path.open("rb") as raw:
        is_packed = raw.read(2) == b"\x1f\x8b"
    with gzip.open(path) if is_packed else path.open("rb") as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero or code not in _IDX_TYPES:
            raise broken(path, "it does not start as an IDX file does")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
        dtype = np.dtype(_IDX_TYPES[code])
        room = path.stat().st_size * (_DEFLATE_MOST_EXPANSION if is_packed else 1)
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
