"""All of a LAS file but its points: the header, and the records before and after the points.

These are kept as the bytes that they were. laspy's header would not do for that: it cannot write
LAS 1.0 or text outside ASCII, and it rewrites the records that it knows.
"""

import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ...core.errors import DataError
from ..guards import MAX_POINTS, broken, check_claim, optional, reading
from ..remarks import passed_over, remark
from .laz_chunks import Compression, read_compression

# Each version adds to the end of the one before.
HEADER = np.dtype(
    [
        ("signature", "S4"),
        ("file_source_id", "<u2"),
        ("global_encoding", "<u2"),
        ("project_id", "V16"),
        ("major_version", "u1"),
        ("minor_version", "u1"),
        ("system", "S32"),
        ("software", "S32"),
        ("day_of_year", "<u2"),
        ("year", "<u2"),
        ("header_size", "<u2"),
        ("points_start", "<u4"),
        ("record_count", "<u4"),
        ("point_format", "u1"),
        ("point_size", "<u2"),
        ("legacy_point_count", "<u4"),
        ("legacy_counts_by_return", "<u4", 5),
        ("scales", "<f8", 3),
        ("offsets", "<f8", 3),
        ("max_and_min", "<f8", (3, 2)),
        ("waveforms_start", "<u8"),  # from LAS 1.3
        ("extended_start", "<u8"),  # from LAS 1.4
        ("extended_count", "<u4"),
        ("point_count", "<u8"),
        ("counts_by_return", "<u8", 15),
        ("gps_time_range_and_offset", "V18"),  # from LAS 1.5
    ]
)
RECORD_HEADER = struct.Struct("<H16sHH32s")
EXTENDED_HEADER = struct.Struct("<H16sHQ32s")

# Bits of `global_encoding`, and of `point_format`.
STANDARD_GPS_TIME, EXTERNAL_WAVEFORMS, WKT = 1, 4, 16
COMPRESSED, FORMAT_NUMBER = 0x80, 0x3F

_EMPTY_LAZ_BYTES = 24  # an empty table of chunks, and its offset before and after it
# Bytes count as a point if their integer coordinates are this close to the previous point's.
# Random bytes pass once in two million times.
_NEAR_STEPS = 2**24


class Kind(NamedTuple):
    """The type of a record: the user ID of whoever defined it, and their record ID."""

    user: bytes
    number: int


EXTRA_BYTES = Kind(b"LASF_Spec", 4)
SUPERSEDED = Kind(b"LASF_Spec", 7)
LASZIP = Kind(b"laszip encoded", 22204)
_WAVEFORMS_NUMBER = 65535


@dataclass(frozen=True)
class VariableRecord:
    """A variable length record (VLR)."""

    kind: Kind
    data: bytes
    description: bytes = b""
    reserved: int = 0

    def __bytes__(self) -> bytes:
        start = RECORD_HEADER.pack(self.reserved, *self.kind, len(self.data), self.description)
        return start + self.data


@dataclass(frozen=True)
class ExtendedRecord:
    """The byte range of an EVLR and its header. Its data may be gigabytes, so is not loaded."""

    kind: Kind
    start: int
    end: int


@dataclass(frozen=True)
class LasFile:
    """A file whose header has been read and checked.

    Attributes:
        header: one item of type `HEADER`, with zeros for what its version lacks.
        point_format: laspy's `PointFormat`, without any extra bytes.
        after_header, after_records: bytes that the writer left there.
        point_count: the true count, also where the header counts too few.
        compression: how the points are compressed; None unless it is a LAZ file with points.
    """

    path: Path
    header: Any
    point_format: Any
    point_count: int = 0
    records: tuple[VariableRecord, ...] = ()
    extended_records: tuple[ExtendedRecord, ...] = ()
    after_header: bytes = b""
    after_records: bytes = b""
    compression: Compression | None = None

    @property
    def is_compressed(self) -> bool:
        return int(self.header["point_format"]) & ~FORMAT_NUMBER == COMPRESSED

    @property
    def point_size(self) -> int:
        return int(self.header["point_size"])

    def data_of(self, kind: Kind) -> list[bytes]:
        """Return the payload of each VLR and EVLR of this kind."""
        found = [record.data for record in self.records if record.kind == kind]
        for record in self.extended_records:
            if record.kind == kind:
                with self.path.open("rb") as file:
                    start = file.seek(record.start + EXTENDED_HEADER.size)
                    found.append(file.read(record.end - start))
        return found


def header_size(minor_version: int) -> int:
    return {0: 227, 1: 227, 2: 227, 3: 235, 4: 375}.get(minor_version, HEADER.itemsize)


def blank_header(point_format: Any) -> Any:
    """Make the header of a LAS 1.4 file without points."""
    header = np.zeros((), HEADER)
    header["signature"], header["major_version"], header["minor_version"] = b"LASF", 1, 4
    header["header_size"] = header["points_start"] = header_size(4)
    header["point_format"], header["point_size"] = point_format.id, point_format.size
    header["global_encoding"], header["scales"] = WKT, 1
    return header


def open_las(path: Path) -> LasFile:
    """Read a file's header and records, but no points. Refuse counts that it has no room for."""
    laspy = optional("laspy", path)
    size = path.stat().st_size
    with path.open("rb") as file:
        header, after_header = _read_header(path, file, size)
        records, after_records = _read_records(path, file, header)
        extended = _find_extended_records(path, file, header, size)
    number = int(header["point_format"]) & FORMAT_NUMBER
    if number not in laspy.supported_point_formats():
        raise broken(path, f"expected a point format from 0 to 10, got {number}")
    point_format, count = laspy.PointFormat(number), _point_count(path, header)
    las = LasFile(path, header, point_format, count, records, extended, after_header, after_records)
    if las.point_size < point_format.size:
        sizes = f"{point_format.size} bytes or more, got {las.point_size}"
        raise broken(path, f"a point of format {number} has {sizes}")
    las = _add_compression(las, size) if las.is_compressed else _add_uncounted_points(las, size)
    if las.point_count > count:
        remark(path, "its header counts too few points; all that it holds are read")
    scales, offsets = header["scales"], header["offsets"]
    with np.errstate(all="ignore"):
        is_sound = np.isfinite(np.abs(scales) * 2**31 + np.abs(offsets)) & (scales != 0)
    if las.point_count and not is_sound.all():
        numbers = f"the scales {scales.tolist()} and the offsets {offsets.tolist()}"
        raise broken(path, f"its header has {numbers}, which give no coordinates; export it again")
    return las


def miscounted(path: Path, count: int) -> DataError:
    cause = f"it holds more than the {count:,} points that its header counts, and no other count"
    return broken(path, f"{cause}. Its writer may have stopped early; export it again")


def _add_compression(las: LasFile, size: int) -> LasFile:
    """Add a LAZ file's compression, and use its chunks' point counts if they state any."""
    path, count, start = las.path, las.point_count, int(las.header["points_start"])
    check_claim(path, count, "points", MAX_POINTS)
    end = min((record.start for record in las.extended_records), default=size)
    if not count and end - start <= _EMPTY_LAZ_BYTES + las.point_size // 2:
        return las
    record = next(iter(las.data_of(LASZIP)), b"")
    with reading(path):
        compression = read_compression(path, start, record, las.point_format, las.point_size)
    if compression.chunks:
        room = sum(chunk.points for chunk in compression.chunks)
        check_claim(
            path, room if compression.is_counted and room > count else count, "points", room
        )
        count = room if compression.is_counted else count
    if not count and not compression.is_counted:
        raise miscounted(path, count)
    return replace(las, point_count=count, compression=compression)


def _add_uncounted_points(las: LasFile, size: int) -> LasFile:
    """Raise an uncompressed file's point count if more points follow the counted ones."""
    path, header, count, step = las.path, las.header, las.point_count, las.point_size
    start = int(header["points_start"])
    end = min((record.start for record in las.extended_records), default=size)
    check_claim(path, count, "points", (end - start) // step)
    counted_end = start + count * step
    # Waveforms and EVLRs that the header locates are not points, even if they are damaged.
    places = [header["waveforms_start"], header["extended_start"] * bool(header["extended_count"])]
    end = min([end, *(int(place) for place in places if place >= counted_end)])
    more, rest = divmod(end - counted_end, step)
    if not more:
        return las
    with path.open("rb") as file:

        def steps_of(number: int) -> Any:
            file.seek(start + number * step)
            return np.frombuffer(file.read(12), "<i4").astype(np.int64)

        first, last = steps_of(count), steps_of(count + more - 1)
        is_padding = not (first.any() or last.any())
        is_point = not count or np.abs(first - steps_of(count - 1)).max() < _NEAR_STEPS
    if is_padding or (rest and not is_point):
        passed_over(path, end - counted_end, "byte(s) after the points")
        return las
    if rest or not is_point or not last.any():
        raise miscounted(path, count)
    check_claim(path, count + more, "points", MAX_POINTS)
    return replace(las, point_count=count + more)


def _read_header(path: Path, file: BinaryIO, size: int) -> tuple[Any, bytes]:
    start = file.read(HEADER.itemsize)
    stated = _as_header(start)
    stated_size, points_start = int(stated["header_size"]), int(stated["points_start"])
    if stated["signature"] != b"LASF" or min(len(start), stated_size) < header_size(0):
        raise broken(path, "a LAS file starts with LASF and a header of 227 bytes or more")
    check_claim(path, points_start, "bytes before the points", size)
    check_claim(path, stated_size, "bytes of header", points_start)
    known_size = file.seek(min(stated_size, header_size(int(stated["minor_version"]))))
    header = _as_header(start[:known_size])
    check_claim(path, int(header["record_count"]), "header records", size // RECORD_HEADER.size)
    check_claim(
        path, int(header["extended_count"]), "extended records", size // EXTENDED_HEADER.size
    )
    return header, file.read(stated_size - known_size)


def _as_header(data: bytes) -> Any:
    return np.frombuffer(data.ljust(HEADER.itemsize, b"\0"), HEADER).reshape(())


def _point_count(path: Path, header: Any) -> int:
    """Return the header's point count. The legacy count wins, as LAS 1.4 specifies."""
    legacy, count = int(header["legacy_point_count"]), int(header["point_count"])
    if legacy and count and legacy != count:
        remark(path, "its header has two different counts of points; the legacy count is used")
    return legacy or count


def _read_records(
    path: Path, file: BinaryIO, header: Any
) -> tuple[tuple[VariableRecord, ...], bytes]:
    records: list[VariableRecord] = []
    count, end = int(header["record_count"]), int(header["points_start"])
    while len(records) < count and file.tell() + RECORD_HEADER.size <= end:
        reserved, user, number, length, description = RECORD_HEADER.unpack(
            file.read(RECORD_HEADER.size)
        )
        data = file.read(min(length, end - file.tell()))
        records.append(
            VariableRecord(Kind(user.partition(b"\0")[0], number), data, description, reserved)
        )
    passed_over(path, count - len(records), "VLR(s) that the header counts but the file lacks")
    return tuple(records), file.read(end - file.tell())


def _find_extended_records(
    path: Path, file: BinaryIO, header: Any, size: int
) -> tuple[ExtendedRecord, ...]:
    def record_at(start: int) -> ExtendedRecord | None:
        if not int(header["points_start"]) <= start <= size - EXTENDED_HEADER.size:
            return None
        file.seek(start)
        _, user, number, length, _ = EXTENDED_HEADER.unpack(file.read(EXTENDED_HEADER.size))
        end = file.tell() + length
        kind = Kind(user.partition(b"\0")[0], number)
        # A stale offset into the points finds no name, or an absurd length.
        has_name = len(kind.user) > 1 and kind.user.decode("latin-1").isprintable()
        return ExtendedRecord(kind, start, end) if end <= size and has_name else None

    records: list[ExtendedRecord] = []
    count, start = int(header["extended_count"]), int(header["extended_start"])
    while len(records) < count and (record := record_at(start)):
        records.append(record)
        start = record.end
    passed_over(path, count - len(records), "EVLR(s) that are missing or cut short")
    # LAS 1.3 counts no EVLRs, but may have one with waveforms.
    waveforms = record_at(int(header["waveforms_start"]))
    if waveforms and waveforms.kind.number == _WAVEFORMS_NUMBER and waveforms not in records:
        records.append(waveforms)
    return tuple(records)
