"""Reading LAS and LAZ, of versions 1.0 to 1.5. COPC is read as the LAZ that it is."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import point_progress
from ...core.samples import Array
from ..cloud import Cloud
from ..crs import metres_in_crs
from .crs import crs_of
from .extra_bytes import extra_fields
from .header import LasFile, open_las
from .points import read_pieces, standard_part

_CLOUD_POINTS = 250_000  # points decoded at once; as fields they take ten times their stored size

ReadPieces = Callable[[LasFile], Iterator[Array]]  # does what `read_pieces` does


class Steps(NamedTuple):
    """The scales and offsets of LAS: a coordinate is an integer times scale, plus offset."""

    scales: list[float]
    offsets: list[float]

    def counted(self, points: Array) -> Array:
        """Recover the stored integers of `[n, 3]` coordinates that were made with these steps."""
        counted: Array = np.rint((points - self.offsets) / self.scales).astype(np.int32)
        return counted


def steps_of(las: LasFile) -> Steps | None:
    """Return the file's scales and offsets, if the stored integers can be recovered exactly.

    A huge offset, for example, loses them to rounding.
    """
    scales, offsets = las.header["scales"], las.header["offsets"]
    with np.errstate(all="ignore"):
        is_exact = np.isfinite(scales * 2**32) & (np.abs(offsets) < np.abs(scales) * 2**48)
    return Steps(scales.tolist(), offsets.tolist()) if is_exact.all() else None


def read_las(path: Path) -> Cloud:
    las = open_las(path)
    return cloud_of(las, read_rows(las), crs_of(las))


def las_pieces(las: LasFile, read: ReadPieces = read_pieces) -> Iterator[Cloud]:
    """Yield the file as one or more clouds of bounded size, with a progress bar."""
    crs = crs_of(las)
    for rows in row_pieces(las, "Reading", read):
        yield cloud_of(las, rows, crs)


def row_pieces(las: LasFile, doing: str, read: ReadPieces = read_pieces) -> Iterator[Array]:
    """Yield one or more pieces of `[n, point_size]` bytes. `doing` labels the progress bar."""
    if las.point_count == 0:
        yield read_rows(las)
    with point_progress(f"{doing} {las.path.name}", las.point_count) as progress:
        for piece in read(las):
            for start in range(0, len(piece), _CLOUD_POINTS):
                yield (rows := piece[start : start + _CLOUD_POINTS])
                progress.update(len(rows))


def cloud_of(las: LasFile, rows: Array, crs: str | None) -> Cloud:
    fields = fields_of(las, rows)
    withheld = fields["withheld"].astype(bool)
    points = coordinates_of(las, rows)
    marked = withheld if withheld.any() else None
    return Cloud(points, fields, withheld=marked, metres=metres_in_crs(crs), crs=crs)


def first_points(las: LasFile, count: int) -> Cloud:
    """Read only the first `count` points, with the file's CRS."""
    rows = next(read_pieces(las, count), np.zeros((0, las.point_size), np.uint8))
    return cloud_of(las, rows, crs_of(las))


def read_rows(las: LasFile) -> Array:
    """Read all the points, as `[N, point_size]` bytes."""
    return np.concatenate([np.zeros((0, las.point_size), np.uint8), *read_pieces(las)])


def coordinates_of(las: LasFile, rows: Array) -> Array:
    """Decode the `[n, 3]` coordinates of `[n, point_size]` bytes, with each axis in one piece."""
    points = standard_part(las, rows)
    axes = np.array([points[axis] for axis in "XYZ"], np.float64)
    axes *= las.header["scales"][:, None]
    axes += las.header["offsets"][:, None]
    return axes.T


def has_plain_classes(las: LasFile) -> bool:
    """Whether the class takes its whole byte, as in LAS 1.0, which has no flags there."""
    return bool(las.header["minor_version"] == 0 and las.point_format.id < 2)


def fields_of(las: LasFile, rows: Array) -> dict[str, Array]:
    """Decode the standard and extra fields of `[n, point_size]` bytes, as `[n]` columns."""
    points = standard_part(las, rows)
    fields = {name: np.array(points[name]) for name in list(las.point_format.dimension_names)[3:]}
    if has_plain_classes(las):
        for bit, flag in enumerate(["synthetic", "key_point", "withheld"], start=5):
            fields["classification"] |= fields[flag] << bit
            fields[flag][:] = 0
    start = las.point_format.size
    for field in extra_fields(las):
        fields |= field.decode(las, rows[:, start : start + field.size])
        start += field.size
    return fields
