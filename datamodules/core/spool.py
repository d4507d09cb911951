"""Scratch space for more rows than fit in memory. No file of it outlives the process."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparselight.utils.files import WriteError

from .samples import Array

_IN_MEMORY = 2**20  # bytes; more than that go to an unnamed file in the system's temporary folder
_PIECE_BYTES = 2**23
_PAGE_BYTES = 2**15


class Spool:
    """Bytes that are appended, and read back in any order."""

    dtype = np.dtype(np.uint8)

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (closed below)
        weakref.finalize(self, self._file.close)
        self._reading = threading.Lock()
        self.size = 0

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    def append(self, data: bytes | memoryview) -> int:
        """Add bytes at the end, and give the place of their start."""
        start = self.size
        self.write(start, data)
        return start

    def write(self, start: int, data: bytes | memoryview) -> None:
        try:
            self._file.seek(start)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise WriteError(
                f"cannot write scratch data to {tempfile.tempdir or 'a temporary folder'}: "
                f"{error.strerror}. The variable TMPDIR names another folder"
            ) from error
        self.size = max(self.size, start + len(data))

    def spans(self, spans: Sequence[tuple[int, int]]) -> bytes:
        """Some ranges of the bytes, joined. Once all are written, several threads may read."""
        parts = []
        with self._reading:
            for start, stop in spans:
                self._file.seek(start)
                parts.append(self._file.read(stop - start))
        return b"".join(parts)

    def pieces(self) -> Iterator[bytes]:
        for start in range(0, self.size, _PIECE_BYTES):
            yield self.spans([(start, start + _PIECE_BYTES)])


class Shelf:
    """Keeps any number of byte strings in one scratch file, and reuses the room of freed ones."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._free: list[int] = []

    @property
    def used(self) -> int:
        """The bytes that are not free."""
        return self._spool.size - len(self._free) * _PAGE_BYTES

    def put(self, pieces: Iterable[bytes]) -> list[int]:
        """Store the joined pieces, and give the places of the pages that hold them."""
        pages, rest = [], b""
        for piece in pieces:
            rest += piece
            whole = len(rest) - len(rest) % _PAGE_BYTES
            pages += [self._store(rest[n : n + _PAGE_BYTES]) for n in range(0, whole, _PAGE_BYTES)]
            rest = rest[whole:]
        return [*pages, self._store(rest.ljust(_PAGE_BYTES))] if rest else pages

    def spans(self, pages: Sequence[int], spans: Sequence[tuple[int, int]]) -> bytes:
        """Read some ranges of one byte string, joined."""
        ranges = []
        for start, stop in spans:
            for first in range(start - start % _PAGE_BYTES, stop, _PAGE_BYTES):
                shift = pages[first // _PAGE_BYTES] - first
                ranges.append((max(start, first) + shift, min(stop, first + _PAGE_BYTES) + shift))
        return self._spool.spans(ranges)

    def free(self, pages: Sequence[int]) -> None:
        self._free += pages

    def _store(self, page: bytes) -> int:
        place = self._free.pop() if self._free else self._spool.size
        self._spool.write(place, page)
        return place


class _Run(NamedTuple):
    """Rows that were added together, in the order of their buckets."""

    dtype: np.dtype[Any]
    edges: Array  # the place in the spool of each bucket's start, and of the last one's end


class Buckets:
    """Sorts rows on the disk: they come in any order, and are read back a bucket at a time."""

    def __init__(self, count: int, spool: Spool | None = None) -> None:
        self.count = count
        self._spool = spool or Spool()
        self._runs: list[_Run] = []

    def add(self, rows: Array, buckets: Array) -> None:
        """`buckets` has each row's number. Rows may have wider types than the earlier ones."""
        narrow = buckets.astype(np.min_scalar_type(self.count))  # NumPy then sorts by radix
        start = self._spool.append(bytes_of(rows.take(np.argsort(narrow, kind="stable"))).data)
        ends = np.bincount(buckets, minlength=self.count).cumsum() * rows.itemsize
        self._runs.append(_Run(rows.dtype, start + np.append(0, ends)))

    def read(self, bucket: int) -> Array:
        """Its rows, in the order in which they were added. There must have been a call of `add`."""
        widest = np.result_type(*{run.dtype for run in self._runs})
        parts = []
        for dtype, edges in self._runs:
            data = self._spool.spans([(int(edges[bucket]), int(edges[bucket + 1]))])
            parts.append(np.frombuffer(data, dtype).astype(widest, copy=False))
        return np.frombuffer(b"".join(bytes_of(part).data for part in parts), widest)


def bytes_of(rows: Array) -> Array:
    """View rows as bytes, without a copy if they lie in one piece."""
    return np.ascontiguousarray(rows).view(np.uint8)


def rows_of(columns: dict[str, Array]) -> Array:
    """One structured array from columns of equal length."""
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    rows = np.empty(len(next(iter(columns.values()))), dtype)
    for name, values in columns.items():
        rows[name] = values
    return rows
