"""The LAS file that a cloud was read from, or the LAS files of its folder taken as one."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.samples import Array
from ..guards import reading
from ..remarks import collecting, remark
from .crs import CRS_KINDS
from .header import EXTRA_BYTES, LasFile, open_las
from .new_points import store_coordinates
from .reading import coordinates_of, read_rows

LAS_SUFFIXES = (".las", ".laz")


def is_las(path: Path) -> bool:
    return path.suffix.lower() in LAS_SUFFIXES and path.is_file()


def stored_points(path: Path, source: Path, points: Array) -> tuple[LasFile, Array] | None:
    """Return the header and `[N, point_size]` bytes of these points, if `source` is LAS.

    Args:
        path: the output, for remarks.
    """
    candidates = sorted(source.rglob("[!.]*")) if source.is_dir() else [source]
    files = [file for file in candidates if is_las(file)]
    if not files:
        return None
    with reading(source), collecting():  # its remarks were made when it was read
        parts = [open_las(file) for file in files]
        is_whole = sum(part.point_count for part in parts) == len(points)
        pieces = [read_rows(part) for part in parts] if is_whole and _are_alike(parts) else []
    if len(pieces) == 1:
        return parts[0], pieces[0]
    if pieces and np.array_equal(np.concatenate(list(map(coordinates_of, parts, pieces))), points):
        remark(path, "its header and its records are those of the first file in the source")
        return _joined(path, parts, np.concatenate(pieces), points)
    remark(path, "no one header fits all the source's points, so it has a new one")
    return None


def _are_alike(parts: list[LasFile]) -> bool:
    """Whether the files encode points in the same way, apart from scales and offsets."""

    def meaning(las: LasFile) -> Any:
        records = [las.data_of(kind) for kind in (EXTRA_BYTES, *CRS_KINDS)]
        header = [int(las.header[name]) for name in ("minor_version", "global_encoding")]
        return las.point_format.id, las.point_size, header, records

    if len(parts) > 1 and parts[0].point_format.has_waveform_packet:
        return False  # a wave packet holds an offset into its own file
    return all(meaning(part) == meaning(parts[0]) for part in parts[1:])


def _joined(path: Path, parts: list[LasFile], rows: Array, points: Array) -> tuple[LasFile, Array]:
    las = replace(parts[0], header=parts[0].header.copy(), point_count=len(rows))
    if not np.array_equal(coordinates_of(las, rows), points):  # the scales or offsets differ
        store_coordinates(path, las, rows, points)
    return las, rows
