"""PCD, as the Point Cloud Library writes it."""

import re
import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.samples import Array
from .cloud import Cloud
from .field_names import distinct_columns, numbered_columns
from .guards import broken, check_claim, check_size, optional
from .lines import LineReader
from .remarks import passed_over, remark
from .rows import read_equal_rows
from .text import Line, count, decode, number, numbered_lines, open_text

_LZF_MOST_EXPANSION = 90
_MOST_VALUES_A_POINT = 65_536
_MOST_HEADER_BYTES = 2**20
_PADDING = "_"
_PACKED_COLOURS = ("rgb", "rgba")
_COLOUR_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_TYPES = {"f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}


class _Entry(NamedTuple):
    line: int
    words: list[str]


class _Field(NamedTuple):
    name: str
    kind: str  # f, i or u
    size: int  # of one value, in bytes
    repeats: int

    @property
    def dtype(self) -> str:
        return f"<{self.kind}{self.size}"


def read_pcd(path: Path) -> Cloud:
    check_size(path, path.stat().st_size)
    with path.open("rb") as raw:
        head = raw.read(_MOST_HEADER_BYTES)
    binary = re.search(rb"(?im)^[ \t]*DATA[ \t]+binary(_compressed)?[ \t]*\r?\n", head)
    if binary is None:
        with open_text(path) as file:
            reader = LineReader(path, file)
            header = _header(path, reader)
            blocks = _text(path, reader, header)
    else:
        header = _header(path, numbered_lines(decode(path, head[: binary.end()])))
        fields, points = _fields(path, header, is_binary=True), _point_count(path, header)
        body = path.read_bytes()[binary.end() :]
        if binary[1]:
            blocks = _compressed(path, body, fields, points, _is_from_pypcd(head, header))
        else:
            blocks = _binary(path, body, fields, points)
    _remark_on_viewpoint(path, header)
    named = (pair for name, block in blocks for pair in numbered_columns(name, block))
    columns = distinct_columns(path, named, header["FIELDS"].line)
    return Cloud.of(path, _with_unpacked_colours(path, columns, is_text=binary is None))


def _header(path: Path, lines: Iterable[Line]) -> dict[str, _Entry]:
    header: dict[str, _Entry] = {}
    for line, text in lines:
        keyword, *words = text.split()
        keyword = keyword.upper().replace("COLUMNS", "FIELDS")  # its name in the first versions
        header[keyword] = _Entry(line, words)
        if keyword == "DATA" and "FIELDS" in header:
            return header
    raise broken(path, "a PCD header has the lines FIELDS, SIZE, TYPE, POINTS and DATA")


def _fields(path: Path, header: dict[str, _Entry], is_binary: bool) -> list[_Field]:
    names_line, names = header["FIELDS"]
    if not names:
        raise broken(path, "FIELDS names no fields", names_line)
    if is_binary and not {"SIZE", "TYPE"} <= header.keys():
        raise broken(path, "a binary PCD header needs SIZE and TYPE", header["DATA"].line)

    def entry(keyword: str, default: str) -> _Entry:
        found = header.get(keyword, _Entry(names_line, [default] * len(names)))
        if len(found.words) != len(names):
            cause = f"{keyword} has {len(found.words)} entries for {len(names)} fields"
            raise broken(path, cause, found.line)
        return found

    kinds, counts = entry("TYPE", "F"), entry("COUNT", "1")
    sizes = entry("SIZE", "4") if is_binary else _Entry(names_line, ["4"] * len(names))
    fields = [
        _Field(name, kind.lower(), count(path, size, sizes.line), count(path, repeats, counts.line))
        for name, kind, size, repeats in zip(
            names, kinds.words, sizes.words, counts.words, strict=True
        )
    ]
    check_claim(path, _row_values(fields), "values a point", _MOST_VALUES_A_POINT)
    for field in fields:
        if is_binary and f"{field.kind}{field.size}" not in _TYPES:
            cause = f"{field.name} has the unknown type {field.kind.upper()} of size {field.size}"
            raise broken(path, cause, kinds.line)
    return fields


def _point_count(path: Path, header: dict[str, _Entry]) -> int:
    def value(keyword: str) -> int:
        line, words = header[keyword]
        return count(path, words[0] if words else "", line)

    if "POINTS" in header:
        return value("POINTS")
    if "WIDTH" in header:
        return value("WIDTH") * (value("HEIGHT") if "HEIGHT" in header else 1)
    raise broken(path, "a PCD header needs POINTS or WIDTH", header["DATA"].line)


def _remark_on_viewpoint(path: Path, header: dict[str, _Entry]) -> None:
    line, words = header.get("VIEWPOINT", _Entry(0, []))
    if words and [number(path, word, line) for word in words] != [0, 0, 0, 1, 0, 0, 0]:
        remark(path, "its VIEWPOINT is not applied: the points are as written, as in PCL")


def _without_padding(fields: Sequence[_Field]) -> list[_Field]:
    return [field for field in fields if field.name != _PADDING]


def _is_packed_colour(field: _Field) -> bool:
    return field.name in _PACKED_COLOURS and field.repeats == 1


def _first_columns(fields: Sequence[_Field]) -> Iterable[tuple[_Field, int]]:
    return zip(fields, accumulate((field.repeats for field in fields), initial=0), strict=False)


def _row_values(fields: Sequence[_Field]) -> int:
    return sum(field.repeats for field in fields)


def _row_bytes(fields: Sequence[_Field]) -> int:
    return sum(field.size * field.repeats for field in fields)


def _text(path: Path, reader: LineReader, header: dict[str, _Entry]) -> list[tuple[str, Array]]:
    """Each field's name and its `[points, repeats]` values, as `_binary` gives them too."""
    if [word.lower() for word in header["DATA"].words[:1]] != ["ascii"]:
        cause = "expected DATA ascii, or DATA binary or binary_compressed and then bytes"
        raise broken(path, cause, header["DATA"].line)
    fields = _fields(path, header, is_binary=False)
    tables: list[Array] = []
    in_digits = {field.name for field in fields if _is_packed_colour(field)}
    for lines in reader.blocks(_point_count(path, header), "points"):
        unpadded = _without_padding(fields)
        if lines and not tables and len(lines.texts[0].split()) == _row_values(unpadded):
            fields = unpadded  # some writers declare padding, but leave it out of text
        tables.append(read_equal_rows(path, lines, _row_values(fields)))
        for field, column in _first_columns(fields):
            if _is_packed_colour(field) and field.kind != "f":
                cause = f"expected a whole number of 32 bits for {field.name}"
                lines.require(path, _fits_32_bits(tables[-1][:, column]), cause)
            elif field.name in in_digits:
                words = (text.split()[column] for text in lines.texts)
                if not all(word.lstrip("-").isdigit() for word in words):
                    in_digits.remove(field.name)
    reader.check_end()
    table, blocks = np.concatenate(tables), []
    for field, column in _first_columns(fields):
        block = table[:, column : column + field.repeats]
        if _is_packed_colour(field):
            block = _packed_from_text(path, block, field, field.name in in_digits)
        if field.name != _PADDING:
            blocks.append((field.name, block))
    return blocks


def _packed_from_text(path: Path, values: Array, field: _Field, in_digits: bool) -> Array:
    """The four bytes of each colour, as a float32 or a uint32."""
    if field.kind == "f":
        with np.errstate(over="ignore"):
            floats = values.astype(np.float32)
        if not (in_digits and values.any() and _fits_32_bits(values).all()):
            return floats
        # Some writers declare a float, and print its bits as an integer. True floats are exact,
        # and have one byte, which is no colour's, in common.
        spare_bytes = floats.view(np.uint32) >> 24
        if (floats == values).all() and values.max() < 2**31 and np.ptp(spare_bytes) == 0:
            remark(path, f"its {field.name} is read as the float declared; for integers, declare U")
            return floats
        remark(path, f"its {field.name} is declared a float, but is read as the integers shown")
    return values.astype(np.int64).astype(np.uint32)


def _fits_32_bits(values: Array) -> Array:
    fits: Array = (values >= -(2**31)) & (values < 2**32) & (values == np.floor(values))
    return fits


def _binary(path: Path, body: bytes, fields: list[_Field], points: int) -> list[tuple[str, Array]]:
    check_claim(path, points, "points", len(body) // max(_row_bytes(fields), 1))
    layout = [(str(index), field.dtype, (field.repeats,)) for index, field in enumerate(fields)]
    rows = np.frombuffer(body, layout, points)
    _count_bytes_left(path, body[rows.nbytes :])
    return [(f.name, rows[str(index)]) for index, f in enumerate(fields) if f.name != _PADDING]


def _compressed(
    path: Path, body: bytes, fields: list[_Field], points: int, by_column: bool
) -> list[tuple[str, Array]]:
    """Once unpacked, the values come a field at a time, and not a point at a time."""
    if points == 0:
        return _binary(path, b"", fields, 0)
    if len(body) < 8:
        raise broken(path, "the file ends before its compressed points")
    packed, unpacked = struct.unpack_from("<II", body)
    check_claim(path, packed, "compressed bytes", len(body) - 8)
    if unpacked > packed * _LZF_MOST_EXPANSION:
        raise broken(path, f"the header claims {unpacked:,} bytes from {packed:,} compressed ones")
    if unpacked == points * _row_bytes(_without_padding(fields)):
        fields = _without_padding(fields)  # PCL does not compress it; other writers do
    check_claim(path, points, "points", unpacked // max(_row_bytes(fields), 1))
    if unpacked != points * _row_bytes(fields):
        raise broken(path, f"it holds {unpacked:,} bytes, more than its {points:,} points take")
    data = optional("lzf", path).decompress(body[8 : 8 + packed], unpacked)
    if data is None or len(data) != unpacked:
        raise broken(path, f"its compressed points do not unpack to {unpacked:,} bytes")
    _count_bytes_left(path, body[8 + packed :])
    blocks, offset = [], 0
    for field in fields:
        values = np.frombuffer(data, field.dtype, points * field.repeats, offset)
        offset += values.nbytes
        if field.name == _PADDING:
            continue
        if by_column and field.repeats > 1:
            remark(path, f"the values of {field.name} are taken in pypcd's order, not in PCL's")
        block = values.reshape((points, field.repeats), order="F" if by_column else "C")
        blocks.append((field.name, block))
    return blocks


def _is_from_pypcd(data: bytes, header: dict[str, _Entry]) -> bool:
    """pypcd compresses a field of several values column by column, and PCL point by point.

    Only the header's style tells them apart: pypcd writes no comment, and 0.0 where PCL writes 0.
    """
    viewpoint = header.get("VIEWPOINT", _Entry(0, [])).words
    return data.startswith(b"VERSION") and any(word.endswith(".0") for word in viewpoint)


def _count_bytes_left(path: Path, left: bytes) -> None:
    if left.strip(b"\0\r\n"):  # PCL fills up a page of memory with zeros
        passed_over(path, len(left), "byte(s) after the points that the header counts")


def _with_unpacked_colours(
    path: Path, columns: dict[str, Array], is_text: bool
) -> dict[str, Array]:
    for name in _PACKED_COLOURS:
        channels = list(_COLOUR_SHIFTS)[: len(name)]
        if name not in columns or columns[name].itemsize != 4 or columns.keys() & set(channels):
            continue
        packed = np.ascontiguousarray(columns.pop(name))
        # In binary a NaN is a colour like any other. As text it has lost its bits.
        is_lost = np.isnan(packed) if is_text else np.zeros(len(packed), bool)
        passed_over(path, int(is_lost.sum()), "colour(s) that were written as nan")
        for channel in channels:
            values = (packed.view("<u4") >> _COLOUR_SHIFTS[channel]).astype(np.uint8)
            columns[channel] = np.where(is_lost, np.nan, values) if is_lost.any() else values
    return columns
