"""How the points of a LAZ file are compressed, and how many its chunks hold.

lazrs panics or aborts at much that it does not expect, so all is checked here beforehand.
"""

import io
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..guards import broken, check_claim, optional

TABLE_OFFSET = struct.Struct("<q")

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
_POINTS_AT_ONCE = 50_000


class Chunk(NamedTuple):
    start: int
    size: int  # in bytes
    points: int  # an upper bound on its number of points


class Compression(NamedTuple):
    """What a decoder needs to know of a file.

    Attributes:
        record: the LASzip record as lazrs takes it. None if only LASzip decodes the points.
        chunks: empty if the file has no table of them.
        is_counted: whether the last chunk's number of points is exact too.
    """

    record: bytes | None
    chunks: tuple[Chunk, ...] = ()
    is_counted: bool = False


def laszip_record(path: Path, point_format: Any, point_size: int) -> bytes:
    """Build the default LASzip record for these points. Any valid one has the same length."""
    lazrs, extra_size = optional("lazrs", path), point_size - point_format.size
    return bytes(lazrs.LazVlr.new_for_compression(point_format.id, extra_size).record_data())


def read_compression(
    path: Path, start: int, stated: bytes, point_format: Any, point_size: int
) -> Compression:
    """Check the `stated` LASzip record, and find the chunks of the points that begin at `start`."""
    record = bytearray(stated)
    if len(record) < _SETTINGS.itemsize + _ITEM.itemsize:
        raise broken(path, "its points are compressed, but it has no LASzip record")
    settings = np.frombuffer(record, _SETTINGS, 1)[0]
    room = (len(record) - _SETTINGS.itemsize) // _ITEM.itemsize
    items = np.frombuffer(record, _ITEM, min(int(settings["item_count"]), room), _SETTINGS.itemsize)
    usual = laszip_record(path, point_format, point_size)
    expected = np.frombuffer(usual, _ITEM, offset=_SETTINGS.itemsize)
    if items[["type", "size"]].tolist() != expected[["type", "size"]].tolist():
        raise broken(path, "its LASzip record does not describe the points of its header")
    if settings["compressor"] not in (_POINTWISE, _CHUNKED, _LAYERED):
        return Compression(None)
    if settings["compressor"] == _POINTWISE:
        return Compression(_without_chunks(record))

    settings["chunk_size"] = settings["chunk_size"] or _VARIABLE_CHUNKS  # as lazrs takes 0
    is_variable = bool(settings["chunk_size"] == _VARIABLE_CHUNKS)
    is_layered = point_format.id in _LAYER_COUNTS
    with path.open("rb") as file:
        chunks = _chunk_table(path, file, start, bytes(record))
        if is_layered:
            layers = _LAYER_COUNTS[point_format.id] + point_size - point_format.size
            head = struct.Struct(f"<{point_size}xI{layers}I")  # the first point is plain
            chunks = [_counted_chunk(path, file, head, chunk) for chunk in chunks]
    is_for_lazrs = items["version"].max() <= _NEWEST_LAZRS_ITEM
    if not chunks and (is_for_lazrs or is_variable):
        raise broken(path, "its table of chunks is missing; the file may be cut short")
    is_counted = bool(chunks) and (is_layered or is_variable)
    return Compression(bytes(record) if is_for_lazrs else None, tuple(chunks), is_counted)


def holds_more(path: Path, compression: Compression, count: int, point_size: int) -> bool:
    """Whether chunks that do not state their counts go on after `count` points.

    Decoding a chunk's last point reads its last byte. So if the counted points can be decoded
    without that byte, others follow.
    """
    if compression.is_counted or not compression.chunks:
        return False
    *full, last = compression.chunks
    left = count - sum(chunk.points for chunk in full)
    if left <= 0 or compression.record is None:
        return left < 0 or (left == 0 and last.size > point_size)
    lazrs = optional("lazrs", path)
    with path.open("rb") as file:
        file.seek(last.start)
        data = io.BytesIO(file.read(max(last.size - 1, 0)))
    try:
        decompressor = lazrs.LasZipDecompressor(data, _without_chunks(compression.record))
        for done in range(0, left, _POINTS_AT_ONCE):
            decompressor.decompress_many(bytearray(min(left - done, _POINTS_AT_ONCE) * point_size))
    except lazrs.LazrsError:
        return False
    return True


def _without_chunks(record: bytes | bytearray) -> bytes:
    """Change a LASzip record to describe one unchunked stream: the oldest LAZ, or one chunk."""
    changed = bytearray(record)
    settings = np.frombuffer(changed, _SETTINGS, 1)[0]
    # lazrs heeds the size of chunks even where there are none.
    settings["compressor"], settings["chunk_size"] = _POINTWISE, _VARIABLE_CHUNKS - 1
    return bytes(changed)


def _chunk_table(path: Path, file: BinaryIO, start: int, record: bytes) -> list[Chunk]:
    """Read the table of chunks. It is empty if the writer stopped before writing it."""
    lazrs, size = optional("lazrs", path), path.stat().st_size
    check_claim(path, TABLE_OFFSET.size, "bytes of points or more", size - file.seek(start))
    (table_start,) = TABLE_OFFSET.unpack(file.read(TABLE_OFFSET.size))
    if table_start <= start:  # a writer that could not seek puts the offset last
        file.seek(size - TABLE_OFFSET.size)
        (table_start,) = TABLE_OFFSET.unpack(file.read(TABLE_OFFSET.size))
    if not start < table_start <= size - 8:
        return []
    file.seek(table_start)
    _, count = struct.unpack("<II", file.read(8))
    check_claim(path, count, "chunks", table_start - start)
    file.seek(start)
    try:
        table = lazrs.read_chunk_table(file, lazrs.LazVlr(record))
    except lazrs.LazrsError:
        return []
    chunks, end = [], start + TABLE_OFFSET.size
    for points, length in table:
        chunks.append(Chunk(end, length, points))
        end += length
    check_claim(path, end - start, "bytes of chunks", size - start)
    return chunks


def _counted_chunk(path: Path, file: BinaryIO, head: struct.Struct, chunk: Chunk) -> Chunk:
    """Read a layered chunk's point count, and check the sizes of its layers.

    lazrs would allocate whatever the layers claim.
    """
    if not chunk.points or chunk.size < head.size:
        return chunk._replace(points=0)
    file.seek(chunk.start)
    count, *layer_sizes = head.unpack(file.read(head.size))
    check_claim(path, sum(layer_sizes), "bytes in a chunk", chunk.size - head.size)
    return chunk._replace(points=min(count, chunk.points))
