"""The points of a LAS or LAZ file as rows of bytes, read and written a piece at a time."""

import multiprocessing
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sparselight.forks import was_forked

from ...core.errors import DataError
from ...core.samples import Array
from ..guards import broken, optional, reading
from . import laz_chunks
from .header import LASZIP, LasFile, blank_header, header_size, miscounted, open_las
from .laz_chunks import TABLE_OFFSET, holds_more

_PIECE_BYTES = 32 * 2**20
# So many points beyond the count prove it wrong. A stream's last bytes may decode to a few.
_SURELY_MORE = 1000

Fill = Callable[[Array], object]


def read_pieces(las: LasFile, most: int | None = None) -> Iterator[Array]:
    """Yield the points in pieces of `[n, point_size]` bytes.

    A LAZ file that claims too many points then fails at its true end, before memory runs out.

    Args:
        most: read only so many of the first points.
    """
    count, is_whole = min(las.point_count, most or las.point_count), most is None
    if not count:
        return
    if (
        is_whole
        and las.compression
        and holds_more(las.path, las.compression, count, las.point_size)
    ):
        raise miscounted(las.path, count)
    with las.path.open("rb") as file:
        file.seek(int(las.header["points_start"]))
        fill = _decompressor(las, file, is_whole) if las.is_compressed else _plain_reader(las, file)
        for rows in piece_slices(count, las.point_size):
            piece = np.zeros((rows.stop - rows.start, las.point_size), np.uint8)
            fill(piece.reshape(-1))
            yield piece
        if is_whole and las.compression and not (las.compression.chunks or las.extended_records):
            _check_end(las, fill)


def piece_slices(count: int, point_size: int) -> Iterator[slice]:
    step = _PIECE_BYTES // point_size
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def standard_part(las: LasFile, rows: Array) -> Any:
    """View the fields that the point format defines, as laspy's `PackedPointRecord`."""
    laspy = optional("laspy", las.path)
    array = rows[:, : las.point_format.size].view(las.point_format.dtype())[:, 0]
    return laspy.PackedPointRecord(array, las.point_format)


def check_decompressible(las: LasFile) -> None:
    if las.is_compressed and las.point_count:
        with las.path.open("rb") as file:
            file.seek(int(las.header["points_start"]))
            _decompressor(las, file)


def _plain_reader(las: LasFile, file: Any) -> Fill:
    def fill(piece: Array) -> None:
        if file.readinto(piece) < len(piece):
            raise broken(las.path, "it ends before its last point")

    return fill


def _decompressor(las: LasFile, file: BinaryIO, is_for_all: bool = False) -> Fill:
    assert las.compression is not None
    record, chunks, _ = las.compression
    if record is None:
        file.seek(0)
        unzip: Fill = optional("laszip", las.path).LasUnZipper(file).decompress_into
        return unzip
    lazrs = optional("lazrs", las.path)
    # Each thread holds a whole chunk.
    are_small = all(chunk.points * las.point_size <= _PIECE_BYTES for chunk in chunks)
    is_parallel = is_for_all and len(chunks) > 1 and are_small and _may_use_threads()
    decompressor = lazrs.ParLasZipDecompressor if is_parallel else lazrs.LasZipDecompressor
    fill: Fill = decompressor(file, record).decompress_many
    return fill


def _check_end(las: LasFile, fill: Fill) -> None:
    """Refuse a LAZ file without a table of chunks, if many more points can be decoded."""
    try:
        with reading(las.path):
            fill(np.zeros(_SURELY_MORE * las.point_size, np.uint8))
    except DataError:
        return
    raise miscounted(las.path, las.point_count)


def _may_use_threads() -> bool:
    """Whether lazrs may use threads: only in the main process.

    A forked process would wait for ever on the threads that lazrs started in its parent.
    """
    return not was_forked() and multiprocessing.parent_process() is None


def check_compressible(las: LasFile) -> None:
    optional("lazrs", las.path)
    if las.point_format.has_waveform_packet:
        optional("laszip", las.path)


def laszip_record(las: LasFile) -> bytes:
    return laz_chunks.laszip_record(las.path, las.point_format, las.point_size)


def write_compressed(file: BinaryIO, las: LasFile, pieces: Iterable[Array]) -> bytes:
    """Write the points where `file` stands, and give the LASzip record that decodes them."""
    # lazrs gives wave packets a version that LASzip rejects, and garbles those of several channels.
    if las.point_format.has_waveform_packet:
        return _write_with_laszip(file, las, pieces)
    lazrs = optional("lazrs", las.path)
    record = laszip_record(las)
    kind = lazrs.ParLasZipCompressor if _may_use_threads() else lazrs.LasZipCompressor
    compressor = kind(file, lazrs.LazVlr(record))
    compressor.reserve_offset_to_chunk_table()
    # Each thread takes whole chunks, so small pieces would leave some of them idle.
    waiting = bytearray()
    for piece in pieces:
        waiting += piece.reshape(-1).data
        if len(waiting) >= _PIECE_BYTES:
            compressor.compress_many(waiting)
            waiting.clear()
    compressor.compress_many(waiting)
    compressor.done()
    return record


def _write_with_laszip(file: BinaryIO, las: LasFile, pieces: Iterable[Array]) -> bytes:
    """Compress the points with LASzip, and return its record.

    LASzip writes only whole files, so the points are copied out of a temporary one.
    """
    laszip = optional("laszip", las.path)
    header = blank_header(las.point_format)
    header["point_size"], header["point_count"] = las.point_size, las.point_count
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "points.laz"
        with path.open("wb") as bare_file:
            zipper = laszip.LasZipper(bare_file, header.tobytes()[: header_size(4)])
            for piece in pieces:
                zipper.compress(piece.reshape(-1))
            zipper.done()
            del zipper  # it may touch its file until it is gone
        bare = open_las(path)
        with path.open("rb") as bare_file:
            shift = file.tell() - bare_file.seek(int(bare.header["points_start"]))
            (table_start,) = TABLE_OFFSET.unpack(bare_file.read(TABLE_OFFSET.size))
            file.write(TABLE_OFFSET.pack(table_start + shift))
            shutil.copyfileobj(bare_file, file)
        return bare.data_of(LASZIP)[0]
