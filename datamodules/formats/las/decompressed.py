"""The points of LAZ files that are read more than once, kept on the disk between the readings."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.samples import Array
from ...core.spool import Spool
from .header import LasFile
from .points import piece_slices, read_pieces

_MAX_BYTES = 2**31
_MAX_SHARE = 0.25  # of the temporary folder's free room, which the sorting needs too
_MAX_FILES = 64  # each is an open file


class _Copy(NamedTuple):
    state: tuple[int, int]
    points: Spool


class DecompressedFiles:
    """Reads as `read_pieces` does, but decompresses a wanted file only once while there is room.

    Two threads may read at once.
    """

    def __init__(self) -> None:
        self._wanted: set[Path] = set()
        self._copies: dict[Path, _Copy] = {}

    def want(self, paths: Iterable[Path]) -> None:
        self._wanted.update(paths)

    def forget(self, path: Path) -> None:
        self._wanted.discard(path)
        self._copies.pop(path, None)

    def pieces(self, las: LasFile) -> Iterator[Array]:
        state, copy = state_of(las.path), self._copies.get(las.path)
        if copy and copy.state == state:
            for rows in piece_slices(las.point_count, las.point_size):
                span = (rows.start * las.point_size, rows.stop * las.point_size)
                yield np.frombuffer(copy.points.spans([span]), np.uint8).reshape(-1, las.point_size)
        elif las.is_compressed and las.path in self._wanted and self._has_room_for(las):
            points = Spool()
            with ThreadPoolExecutor(1) as pool:  # writes while the caller works
                for piece in read_pieces(las):
                    written = pool.submit(points.append, piece.reshape(-1).data)
                    yield piece
                    written.result()
            self._copies[las.path] = _Copy(state, points)
        else:
            yield from read_pieces(las)

    def _has_room_for(self, las: LasFile) -> bool:
        used = sum(copy.points.size for copy in list(self._copies.values()))
        room = min(_MAX_BYTES, _MAX_SHARE * (used + shutil.disk_usage(tempfile.gettempdir()).free))
        return len(self._copies) < _MAX_FILES and used + las.point_count * las.point_size <= room


def state_of(path: Path) -> tuple[int, int]:
    """A file's size and time, which tell whether it has changed."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
