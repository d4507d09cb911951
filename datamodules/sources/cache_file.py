"""The file of one cache entry. It is written and read a piece at a time, whatever its size.

It holds each key's arrays end to end, then a description in JSON, then a footer in JSON with the
checksum of all that, and last the footer's length.
"""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..core.samples import Array
from ..core.spool import Spool

_LENGTH = struct.Struct("<I")
_SUMMED_BYTES = 2**22  # at a time


class Footer(NamedTuple):
    stamp: str  # of the files that were parsed; it is outside the checksum
    checksum: str
    description_start: int
    description_end: int


class Place(NamedTuple):
    """Where a key's arrays are. Their index has a row for each record: its start and its shape."""

    dtype: str
    index_start: int
    index_shape: Sequence[int]


def write_entry(
    file: BinaryIO,
    records: Sequence[Mapping[str, Array | Spool]],
    description: dict[str, Any],
    stamp: str,
) -> None:
    """`description` gains the `places` of the keys. A spool is stored as an array of bytes."""
    checksum = position = 0

    def write(data: Any) -> None:
        nonlocal checksum, position
        checksum = zlib.crc32(data, checksum)
        position += file.write(data)

    places = {}
    for key in records[0] if records else ():
        arrays = [record[key] for record in records]
        dtype = np.result_type(*{array.dtype for array in arrays}).newbyteorder("<")
        index = []
        for array in arrays:
            index.append([position, *array.shape])
            for data in _bytes_of(array, dtype):
                write(data)
        places[key] = Place(dtype.str, position, np.shape(index))
        write(np.array(index, "<i8").tobytes())
    start = position
    write(json.dumps(description | {"places": places}).encode())
    footer = json.dumps(Footer(stamp, f"{checksum:08x}", start, position)).encode()
    file.write(footer + _LENGTH.pack(len(footer)))


def _bytes_of(array: Array | Spool, dtype: np.dtype[Any]) -> Iterator[bytes]:
    if isinstance(array, Spool):
        return array.pieces()
    return iter([array.astype(dtype, copy=False).tobytes()])


def read_footer(file: BinaryIO) -> Footer:
    file.seek(-_LENGTH.size, os.SEEK_END)
    (length,) = _LENGTH.unpack(file.read())
    file.seek(-_LENGTH.size - length, os.SEEK_END)
    return Footer(*json.loads(file.read(length)))


def checksum_of(file: BinaryIO, footer: Footer) -> str:
    """Of the bytes that are there now."""
    checksum, end = 0, min(footer.description_end, file.seek(0, os.SEEK_END))
    file.seek(0)
    for start in range(0, end, _SUMMED_BYTES):
        checksum = zlib.crc32(file.read(min(_SUMMED_BYTES, end - start)), checksum)
    return f"{checksum:08x}"


def read_description(file: BinaryIO, footer: Footer) -> dict[str, Any]:
    file.seek(footer.description_start)
    description = json.loads(file.read(footer.description_end - footer.description_start))
    places = {key: Place(*place) for key, place in description["places"].items()}
    return dict(description, places=places)


class MappedEntry:
    """An entry's file, mapped into memory. All that it gives is a copy."""

    def __init__(self, file: BinaryIO) -> None:
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def array(self, place: Place, row: int) -> Array:
        start, *shape = self._index_row(place, row)
        array: Array = np.ndarray(shape, place.dtype, self._map, start).copy()
        return array

    def spans(self, place: Place, row: int, spans: Sequence[tuple[int, int]]) -> bytes:
        """Some ranges of an array's bytes, joined."""
        origin = self._index_row(place, row)[0]
        with memoryview(self._map) as whole:
            data = b"".join([whole[origin + start : origin + stop] for start, stop in spans])
        # Or the process would seem to grow by every page that it has ever read.
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        return data

    def _index_row(self, place: Place, row: int) -> list[int]:
        index = np.ndarray(place.index_shape, "<i8", self._map, place.index_start)
        return list(index[row].tolist())
