"""Writing LAS and LAZ. A LAS source is copied byte for byte, with more bytes after each point."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from sparselight.utils.errors import ConfigError

from ...core.samples import Array
from ..cloud import Cloud, Legends, check_numeric, field_key, merged_fields, renamed_fields
from ..guards import broken, optional, reading
from ..remarks import collecting, remark
from .crs import GEO_KEYS, WKT_RECORD
from .extra_bytes import (
    DESCRIPTOR,
    LONGEST_NAME,
    ExtraField,
    extra_fields,
    standard_names,
    total_size,
)
from .header import (
    COMPRESSED,
    EXTERNAL_WAVEFORMS,
    EXTRA_BYTES,
    LASZIP,
    SUPERSEDED,
    WKT,
    Kind,
    LasFile,
    VariableRecord,
    header_size,
    open_las,
)
from .legend import CODED_FIELDS, check_codes, store_codes, stored_codes, with_legends
from .new_points import choose_steps, new_las
from .points import (
    check_compressible,
    check_decompressible,
    laszip_record,
    piece_slices,
    standard_part,
    write_compressed,
)
from .reading import fields_of
from .sources import LAS_SUFFIXES as LAS_SUFFIXES
from .sources import is_las, stored_points

_LARGEST_SIZE = 2**16 - 1  # in bytes, of a point and of a VLR
_MAX_EXTRA_FIELDS = _LARGEST_SIZE // DESCRIPTOR.itemsize
_COPY_BYTES = 2**24


class Piece(NamedTuple):
    rows: Array  # [n, point_size] bytes
    added: Mapping[str, Array]  # [n] for each new field


def check_las_target(path: Path, source: Path, added: Collection[str], legends: Legends) -> None:
    """Refuse what the source's header shows cannot be written to `path` with these fields."""
    optional("laspy", path)
    if _is_laz(path):
        optional("lazrs", path)
    old: list[ExtraField] = []
    if is_las(source):
        with reading(source), collecting():  # its remarks are made when it is read
            las = open_las(source)
            old = extra_fields(las)
            check_decompressible(las)
        check_codes(source, las, legends)
        if _is_laz(path):
            check_compressible(las)
    _check_field_count(path, len(old) + len(added))


def check_las_cloud(path: Path, source: Path, cloud: Cloud, added: Collection[str]) -> None:
    """Refuse a cloud that LAS cannot hold, for reasons that its header does not show."""
    check_numeric(path, cloud)
    if not np.isfinite(cloud.points).all() and not is_las(source):
        raise ConfigError(f"{path}: LAS cannot hold non-finite points; write a .ply file instead")
    if len(cloud.points) and not (is_las(source) or source.is_dir()):
        choose_steps(path, cloud.points[:, :3])
    if len(cloud.fields) + len(added) > _MAX_EXTRA_FIELDS:  # some may be standard fields
        with collecting():
            las, _, others = _base_points(path, source, cloud)
            old = extra_fields(las)
        _check_field_count(path, len(old) + len(others) + len(added))


def write_las(
    file: BinaryIO,
    cloud: Cloud,
    *,
    path: Path,
    source: Path,
    source_fields: Mapping[str, Array],
    added: Mapping[str, Array],
    legends: Legends | None = None,
) -> None:
    """Write the points of `cloud`, with the fields that were read for it and those `added`."""
    check_numeric(path, cloud)
    cloud = replace(cloud, fields=dict(source_fields))
    check_las_cloud(path, source, cloud, added)
    las, rows, others = _base_points(path, source, cloud)
    coded = {field_key(name): name for name in legends or ()}  # the source may spell it otherwise
    columns = merged_fields(others, {coded.get(field_key(n), n): v for n, v in added.items()})
    size = las.point_size + sum(values.itemsize for values in columns.values())
    parts = list(piece_slices(len(rows), size)) or [slice(0)]
    pieces = (Piece(rows[part], {n: v[part] for n, v in columns.items()}) for part in parts)
    write_pieces(file, path, las, pieces, legends or {})


def write_pieces(
    file: BinaryIO, path: Path, las: LasFile, pieces: Iterator[Piece], legends: Legends
) -> None:
    """Write at least one piece, under the header and the records of `las`.

    A standard field that has a legend takes its new values, and `source_NAME` keeps the old ones.
    """
    check_codes(path, las, legends)
    pieces = (_apply_codes(las, piece, legends) for piece in pieces)
    first = next(pieces)
    with collecting():
        old = extra_fields(las)
    fields = _named_fields(path, las, old, first.added)
    _check_field_count(path, len(fields))
    if las.header["global_encoding"] & EXTERNAL_WAVEFORMS:
        remark(path, "its waveforms stay in the source's .wdp file; copy that beside it")
    if path.name.lower().endswith(".copc.laz"):
        remark(path, "it is plain LAZ, though some programs will take it for COPC by its name")
    output = with_legends(_output_header(path, las, fields), legends)
    filled = (piece for piece in itertools.chain([first], pieces) if len(piece.rows))
    rows = (_append_fields(piece, fields[len(old) :]) for piece in filled)
    _write(file, output, rows, compress=_is_laz(path))


def _apply_codes(las: LasFile, piece: Piece, legends: Legends) -> Piece:
    rows, added = piece.rows, dict(piece.added)
    for name in filter(legends.__contains__, CODED_FIELDS):
        rows, codes = rows.copy(), added.pop(name)
        added = merged_fields(added, {f"source_{name}": stored_codes(las, rows, name)})
        store_codes(las, rows, name, codes)
    return Piece(rows, added)


def _is_laz(path: Path) -> bool:
    return path.suffix.lower() == ".laz"


def _check_field_count(path: Path, count: int) -> None:
    if count > _MAX_EXTRA_FIELDS:
        raise ConfigError(
            f"{path}: LAS holds {_MAX_EXTRA_FIELDS} extra fields at most, got {count}; "
            "write a .ply file instead"
        )


def _base_points(path: Path, source: Path, cloud: Cloud) -> tuple[LasFile, Array, dict[str, Array]]:
    """Return a header, its points as bytes, and the cloud's fields that those bytes lack."""
    found = stored_points(path, source, cloud.points)
    if found is None:
        las, rows, others = new_las(path, cloud)
        return las, rows, renamed_fields(others, standard_names(las))
    las, rows = found
    with collecting():
        stored = fields_of(las, rows)

    def is_stored(name: str, values: Array) -> bool:
        # A field from a file beside the source puts `source_` before the one whose name it takes.
        stored_name = name if name in stored else name.removeprefix("source_")
        return stored_name in stored and np.array_equal(values, stored[stored_name], equal_nan=True)

    others = {name: values for name, values in cloud.fields.items() if not is_stored(name, values)}
    return las, rows, others


def _named_fields(
    path: Path, las: LasFile, old: Sequence[ExtraField], columns: Mapping[str, Array]
) -> list[ExtraField]:
    """List the old extra fields and then the new, with unique names that fit LAS's limit."""
    standard = standard_names(las)
    taken = standard | set(columns)
    taken.update(name for field in old for name in [field.name, *field.column_names])

    def free_name(wanted: str) -> str:
        endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        names = (_shortened(wanted, LONGEST_NAME - len(ending)) + ending for ending in endings)
        name = next(name for name in names if name not in taken)
        taken.add(name)
        return name

    fields = []
    for field in old:
        name = field.name
        if field.clashes(columns):
            name = free_name(f"source_{name}")
        elif name != _shortened(name, LONGEST_NAME):
            name = free_name(name)
        fields.append(field.renamed(name))
    for wanted, values in columns.items():
        name = wanted
        if wanted in standard or wanted != _shortened(wanted, LONGEST_NAME):
            name = free_name(f"extra_{wanted}" if wanted in standard else wanted)
            remark(path, f"LAS cannot give a new field the name {wanted}; it is written as {name}")
        fields.append(ExtraField.of(name, values.dtype))
    return fields


def _shortened(name: str, size: int) -> str:
    return name.encode(errors="replace")[:size].decode(errors="ignore")


def _output_header(path: Path, las: LasFile, fields: Sequence[ExtraField]) -> LasFile:
    """Adapt the source's header to the longer points, and replace its outdated records."""
    header = las.header.copy()
    size = las.point_format.size + total_size(fields)
    if size > _LARGEST_SIZE:
        raise broken(path, f"a LAS point holds {_LARGEST_SIZE:,} bytes at most, got {size:,}")
    header["point_size"] = size
    number = las.point_format.id
    first_version = 4 if number >= 6 else 3 if number >= 4 else 2 if number >= 2 else 0
    header["minor_version"] = max(int(header["minor_version"]), first_version)
    # Formats from 6 on must set the WKT bit, but that would hide a CRS held only in GeoTIFF keys.
    if number >= 6 and (las.data_of(WKT_RECORD) or not las.data_of(GEO_KEYS)):
        header["global_encoding"] |= np.uint16(WKT)

    records = [record for record in las.records if not _is_stale(record.kind)]
    with collecting():
        in_use = b"".join(field.descriptor.tobytes() for field in extra_fields(las))
    old_records = [record for record in las.records if record.kind == EXTRA_BYTES]
    records += [replace(old, kind=SUPERSEDED) for old in old_records if old.data not in in_use]
    if fields:  # in one record, as most readers look at no other
        data = b"".join(field.descriptor.tobytes() for field in fields)
        description = old_records[0].description if old_records else b"Extra bytes"
        records.append(VariableRecord(EXTRA_BYTES, data, description))
    extended = tuple(record for record in las.extended_records if not _is_stale(record.kind))
    return replace(las, header=header, records=tuple(records), extended_records=extended)


def _is_stale(kind: Kind) -> bool:
    """Whether a source's record must not be copied to the output.

    The LASzip and extra-bytes records are written anew, and COPC's index only the source's chunks.
    """
    return kind in (LASZIP, EXTRA_BYTES) or kind.user == b"copc"


def _append_fields(piece: Piece, fields: Sequence[ExtraField]) -> Array:
    pairs = zip(fields, piece.added.values(), strict=True)
    columns = [values.astype(field.dtype)[:, None] for field, values in pairs]
    return np.hstack([piece.rows, *(column.view(np.uint8) for column in columns)])


def _write(file: BinaryIO, las: LasFile, pieces: Iterable[Array], compress: bool) -> None:
    """Write header, points and EVLRs, then rewrite the header with its counts and offsets."""
    header = las.header
    header["point_format"] = las.point_format.id | (COMPRESSED if compress else 0)
    pieces = _tally_points(las, pieces)
    file.write(_before_points(las, laszip_record(las) if compress else None))
    compression = None
    if compress:
        compression = write_compressed(file, las, pieces)
    else:
        file.writelines(piece.data for piece in pieces)
    file.seek(0, os.SEEK_END)
    _copy_extended_records(file, las)
    file.seek(0)
    file.write(_before_points(las, compression))


def _before_points(las: LasFile, compression: bytes | None) -> bytes:
    records = list(las.records)
    if compression is not None:
        records.append(VariableRecord(LASZIP, compression, b"LASzip compression"))
    after_header = b"".join(map(bytes, records)) + las.after_records
    header: Any = las.header
    size = header_size(int(header["minor_version"]))
    header["record_count"], header["header_size"] = len(records), size + len(las.after_header)
    header["points_start"] = size + len(las.after_header) + len(after_header)
    return bytes(header.tobytes()[:size]) + las.after_header + after_header


def _tally_points(las: LasFile, pieces: Iterable[Array]) -> Iterator[Array]:
    """Yield the pieces, and then store their point counts and bounds in the header."""
    header, by_return, corners = las.header, np.zeros(16, np.int64), []
    for piece in pieces:
        points = standard_part(las, piece)
        by_return += np.bincount(np.asarray(points["return_number"]), minlength=len(by_return))
        corners.append([points[axis].min() for axis in "XYZ"])
        corners.append([points[axis].max() for axis in "XYZ"])
        yield piece
    header["max_and_min"] = 0
    if corners:
        bounds = np.array(corners) * header["scales"] + header["offsets"]
        header["max_and_min"] = np.column_stack([bounds.max(axis=0), bounds.min(axis=0)])
    header["point_count"], header["counts_by_return"] = by_return.sum(), by_return[1:]
    has_legacy_counts = las.point_format.id < 6
    header["legacy_point_count"] = by_return.sum() if has_legacy_counts else 0
    header["legacy_counts_by_return"] = by_return[1:6] if has_legacy_counts else 0


def _copy_extended_records(file: BinaryIO, las: LasFile) -> None:
    header, records = las.header, las.extended_records
    old_waveforms_start = int(header["waveforms_start"])
    header["waveforms_start"], header["extended_count"] = 0, len(records)
    header["extended_start"] = file.tell() if records else 0
    for record in records:
        if record.start == old_waveforms_start:
            header["waveforms_start"] = file.tell()
        with las.path.open("rb") as source:
            source.seek(record.start)
            for start in range(record.start, record.end, _COPY_BYTES):
                file.write(source.read(min(_COPY_BYTES, record.end - start)))
