"""The points of a LAS or LAZ file as rows of bytes, read and written a piece at a time."""

import multiprocessing
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..samples import Array
from .guards import broken, check_claim, optional
from .las_header import BEYOND_THE_COUNT, LASZIP, LasFile, blank_header, header_size, open_las
from .remarks import passed_over

_PIECE_BYTES = 32 * 2**20

# The LASzip record: its settings, and then the items that make up a point.
_SETTINGS = np.dtype(
    {
        "names": ["compressor", "chunk_size", "item_count"],
        "formats": ["<u2", "<u4", "<u2"],
        "offsets": [0, 12, 32],
        "itemsize": 34,
    }
)
_ITEM = np.dtype([("type", "<u2"), ("size", "<u2"), ("version", "<u2")])
_POINTWISE, _CHUNKED, _LAYERED = 1, 2, 3
_VARIABLE_CHUNKS = 2**32 - 1
_LAYER_COUNTS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # by point format; each extra byte adds one
_NEWEST_LAZRS_ITEM = 3
_TABLE_OFFSET = struct.Struct("<q")

Fill = Callable[[Array], object]


def read_pieces(las: LasFile, most: int | None = None) -> Iterator[Array]:
    """`[n, point_size]` bytes each, so that a LAZ that claims too much fails at its true end."""
    count = min(las.point_count, most or las.point_count)
    if not count:
        return
    with las.path.open("rb") as file:
        file.seek(int(las.header["points_start"]))
        fill = (
            _decompressor(las, file, most is None)
            if las.is_compressed
            else _plain_reader(las, file)
        )
        for rows in piece_slices(count, las.point_size):
            piece = np.zeros((rows.stop - rows.start, las.point_size), np.uint8)
            fill(piece.reshape(-1))
            yield piece


def piece_slices(count: int, point_size: int) -> Iterator[slice]:
    step = _PIECE_BYTES // point_size
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def standard_part(las: LasFile, rows: Array) -> Any:
    """A view of the fields that the point format defines, as laspy's `PackedPointRecord`."""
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


def _decompressor(las: LasFile, file: BinaryIO, is_for_all: bool = True) -> Fill:
    """lazrs panics or aborts at much that it does not expect, so all is checked beforehand."""
    record = bytearray(next(iter(las.data_of(LASZIP)), b""))
    if len(record) < _SETTINGS.itemsize + _ITEM.itemsize:
        raise broken(las.path, "its points are compressed, but it has no LASzip record")
    settings = np.frombuffer(record, _SETTINGS, 1)[0]
    room = (len(record) - _SETTINGS.itemsize) // _ITEM.itemsize
    item_count = min(int(settings["item_count"]), room)
    items = np.frombuffer(record, _ITEM, item_count, _SETTINGS.itemsize)
    lazrs = optional("lazrs", las.path)
    expected = np.frombuffer(laszip_record(las), _ITEM, offset=_SETTINGS.itemsize)
    if items[["type", "size"]].tolist() != expected[["type", "size"]].tolist():
        raise broken(las.path, "its LASzip record does not describe the points of its header")

    is_known = settings["compressor"] in (_POINTWISE, _CHUNKED, _LAYERED)
    if not is_known or items["version"].max() > _NEWEST_LAZRS_ITEM:
        file.seek(0)
        unzip: Fill = optional("laszip", las.path).LasUnZipper(file).decompress_into
        return unzip
    decompressor = lazrs.LasZipDecompressor
    if settings["compressor"] == _POINTWISE:
        # The oldest LAZ has no chunks, but lazrs heeds their size all the same.
        settings["chunk_size"] = _VARIABLE_CHUNKS - 1
    elif not settings["chunk_size"]:
        raise broken(las.path, "its LASzip record claims chunks of no points")
    elif chunks := _chunk_table(las, file, lazrs, bytes(record)):
        check_claim(las.path, las.point_count, "points", sum(chunks))
        if las.point_format.id in _LAYER_COUNTS:  # only their chunks have exact counts
            passed_over(las.path, sum(chunks) - las.point_count, BEYOND_THE_COUNT)
        if is_for_all and len(chunks) > 1 and _may_use_threads(max(chunks) * las.point_size):
            decompressor = lazrs.ParLasZipDecompressor
    elif settings["chunk_size"] == _VARIABLE_CHUNKS:
        raise broken(las.path, "its table of chunks is missing; the file may be cut short")
    file.seek(int(las.header["points_start"]))
    fill: Fill = decompressor(file, bytes(record)).decompress_many
    return fill


def _may_use_threads(chunk_bytes: int) -> bool:
    """Each holds a whole chunk. A forked worker would wait for ever on its parent's threads."""
    return chunk_bytes <= _PIECE_BYTES and multiprocessing.parent_process() is None


def _chunk_table(las: LasFile, file: BinaryIO, lazrs: Any, record: bytes) -> list[int]:
    """The most points in each chunk. Empty if the writer stopped before it wrote the table."""
    start, size = file.tell(), las.path.stat().st_size
    check_claim(las.path, _TABLE_OFFSET.size, "bytes of points or more", size - start)
    (table_start,) = _TABLE_OFFSET.unpack(file.read(_TABLE_OFFSET.size))
    if table_start <= start:  # a writer that could not seek puts the offset last
        file.seek(size - _TABLE_OFFSET.size)
        (table_start,) = _TABLE_OFFSET.unpack(file.read(_TABLE_OFFSET.size))
    if not start < table_start <= size - 8:
        return []
    file.seek(table_start)
    _, count = struct.unpack("<II", file.read(8))
    check_claim(las.path, count, "chunks", table_start - start)
    file.seek(start)
    try:
        table = lazrs.read_chunk_table(file, lazrs.LazVlr(record))
    except lazrs.LazrsError:
        return []
    room = size - start - _TABLE_OFFSET.size
    check_claim(las.path, sum(length for _, length in table), "bytes of chunks", room)
    if las.point_format.id in _LAYER_COUNTS:
        file.seek(start + _TABLE_OFFSET.size)
        return [_layered_chunk(las, file, points, length) for points, length in table]
    return [points for points, _ in table]


def _layered_chunk(las: LasFile, file: BinaryIO, most_points: int, length: int) -> int:
    """Step over a chunk and give its count. lazrs would allocate whatever its layers claim."""
    start, count = file.tell(), 0
    layers = _LAYER_COUNTS[las.point_format.id] + las.point_size - las.point_format.size
    head = struct.Struct(f"<{las.point_size}xI{layers}I")  # after the first point, which is plain
    if most_points and length >= head.size:
        count, *layer_sizes = head.unpack(file.read(head.size))
        check_claim(las.path, sum(layer_sizes), "bytes in a chunk", length - head.size)
    file.seek(start + length)
    return min(count, most_points)


def check_compressible(las: LasFile) -> None:
    optional("lazrs", las.path)
    if las.point_format.has_waveform_packet:
        optional("laszip", las.path)


def laszip_record(las: LasFile) -> bytes:
    """The usual one for such points. Any other is as long."""
    lazrs = optional("lazrs", las.path)
    extra_size = las.point_size - las.point_format.size
    return bytes(lazrs.LazVlr.new_for_compression(las.point_format.id, extra_size).record_data())


def write_compressed(file: BinaryIO, las: LasFile, pieces: Iterable[Array]) -> bytes:
    """Write the points where `file` stands, and give the LASzip record that decodes them."""
    # lazrs gives wave packets a version that LASzip rejects, and garbles those of several channels.
    if las.point_format.has_waveform_packet:
        return _write_with_laszip(file, las, pieces)
    lazrs = optional("lazrs", las.path)
    record = laszip_record(las)
    compressor = lazrs.ParLasZipCompressor(file, lazrs.LazVlr(record))
    compressor.reserve_offset_to_chunk_table()
    for piece in pieces:
        compressor.compress_many(piece.reshape(-1))
    compressor.done()
    return record


def _write_with_laszip(file: BinaryIO, las: LasFile, pieces: Iterable[Array]) -> bytes:
    """LASzip writes only whole files, so the points are copied out of one with a bare header."""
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
            (table_start,) = _TABLE_OFFSET.unpack(bare_file.read(_TABLE_OFFSET.size))
            file.write(_TABLE_OFFSET.pack(table_start + shift))
            shutil.copyfileobj(bare_file, file)
        return bare.data_of(LASZIP)[0]
