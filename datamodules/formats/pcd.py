"""PCD, as the Point Cloud Library writes it.

Read here because pypcd4 scrambles PCL's compressed fields of several values, and checks no counts.
"""

import re
import struct
from collections.abc import Iterable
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

_MAX_LZF_EXPANSION = 90
_MAX_VALUES_PER_POINT = 65_536
_MAX_HEADER_BYTES = 2**20
_PADDING = "_"
_PACKED_COLOURS = ("rgb", "rgba")
_COLOUR_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}
_TYPES = {"f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}

_Blocks = list[tuple[str, Array]]  # each field's name and its [points, repeats] values


class _Field(NamedTuple):
    name: str
    code: str  # the type of one value, such as f4
    repeats: int

    @property
    def is_packed_colour(self) -> bool:
        return self.name in _PACKED_COLOURS and self.repeats == 1


class _Header(NamedTuple):
    words: dict[str, list[str]]  # after each keyword
    lines: dict[str, int]  # of each keyword
    fields: list[_Field]
    points: int


def read_pcd(path: Path) -> Cloud:
    check_size(path, path.stat().st_size)
    with path.open("rb") as raw:
        head = raw.read(_MAX_HEADER_BYTES)
    if binary := re.search(rb"(?im)^[ \t]*DATA[ \t]+binary(_compressed)?[ \t]*\r?\n", head):
        lines = numbered_lines(decode(path, head[: binary.end()]))
        header = _read_header(path, lines, is_binary=True)
        body = path.read_bytes()[binary.end() :]
        if binary[1]:
            blocks = _read_compressed(path, body, header, _is_from_pypcd(head, header))
        else:
            blocks = _read_binary(path, body, header)
    else:
        with open_text(path) as file:
            reader = LineReader(path, file)
            header = _read_header(path, reader, is_binary=False)
            blocks = _read_text(path, reader, header)
    pose = [number(path, w, header.lines["VIEWPOINT"]) for w in header.words.get("VIEWPOINT", [])]
    if pose and pose != [0, 0, 0, 1, 0, 0, 0]:
        remark(path, "its VIEWPOINT is not applied: the points are as written, as in PCL")
    named = (c for name, block in blocks if name != _PADDING for c in numbered_columns(name, block))
    columns = distinct_columns(path, named, header.lines["FIELDS"])
    _unpack_colours(path, columns, is_text=binary is None)
    return Cloud.of(path, columns)


def _read_header(path: Path, source: Iterable[Line], is_binary: bool) -> _Header:
    words, lines = dict[str, list[str]](), dict[str, int]()
    for line, text in source:
        keyword, *rest = text.split()
        keyword = keyword.upper().replace("COLUMNS", "FIELDS")  # its name in the first versions
        words[keyword], lines[keyword] = rest, line
        if keyword == "DATA" and "FIELDS" in words:
            break
    else:
        raise broken(path, "a PCD header has the lines FIELDS, SIZE, TYPE, POINTS and DATA")
    if not is_binary:
        words.pop("SIZE", None)  # text has no use for it, so a wrong one does no harm
        if [word.lower() for word in rest[:1]] != ["ascii"]:
            cause = "expected DATA ascii, or DATA binary or binary_compressed and then bytes"
            raise broken(path, cause, line)
    fields = _parse_fields(path, words, lines, is_binary)
    if not words.keys() & {"POINTS", "WIDTH"}:
        raise broken(path, "a PCD header needs POINTS or WIDTH", line)
    points = 1
    for key in filter(words.__contains__, ["POINTS"] if "POINTS" in words else ["WIDTH", "HEIGHT"]):
        points *= count(path, "".join(words[key][:1]), lines[key])
    return _Header(words, lines, fields, points)


def _parse_fields(
    path: Path, words: dict[str, list[str]], lines: dict[str, int], is_binary: bool
) -> list[_Field]:
    if not (names := words["FIELDS"]):
        raise broken(path, "FIELDS names no fields", lines["FIELDS"])
    if is_binary and not {"SIZE", "TYPE"} <= words.keys():
        raise broken(path, "a binary PCD header needs SIZE and TYPE", lines["DATA"])
    for keyword, default in {"TYPE": "F", "COUNT": "1", "SIZE": "4"}.items():
        if (given := len(words.setdefault(keyword, [default] * len(names)))) != len(names):
            cause = f"{keyword} has {given} entries for {len(names)} fields"
            raise broken(path, cause, lines[keyword])
    sizes, repeats = (
        [count(path, word, lines.get(key, 0)) for word in words[key]] for key in ("SIZE", "COUNT")
    )
    check_claim(path, sum(repeats), "values a point", _MAX_VALUES_PER_POINT)
    fields = []
    for name, kind, size, repeat in zip(names, words["TYPE"], sizes, repeats, strict=True):
        fields.append(_Field(name, f"{kind.lower()}{size}", repeat))
        if is_binary and fields[-1].code not in _TYPES:
            cause = f"{name} has the unknown type {kind.upper()} of size {size}"
            raise broken(path, cause, lines["TYPE"])
    return fields


def _read_text(path: Path, reader: LineReader, header: _Header) -> _Blocks:
    fields, tables = header.fields, list[Array]()
    unpadded = [field for field in fields if field.name != _PADDING]
    in_digits = set(_PACKED_COLOURS)  # those so far written with no point and no exponent
    for lines in reader.blocks(header.points, "points"):
        if lines and not tables and len(lines.texts[0].split()) == sum(f.repeats for f in unpadded):
            fields = unpadded  # some writers declare padding, but leave it out of text
        *starts, width = np.cumsum([0, *(field.repeats for field in fields)]).tolist()
        tables.append(read_equal_rows(path, lines, width))
        for field, start in zip(fields, starts, strict=True):
            if field.is_packed_colour and field.code != "f4":
                cause = f"expected a whole number of 32 bits for {field.name}"
                lines.require(path, _fits_32_bits(tables[-1][:, start]), cause)
            elif field.is_packed_colour and field.name in in_digits:
                words = (text.split()[start] for text in lines.texts)
                if not all(word.lstrip("-").isdigit() for word in words):
                    in_digits.remove(field.name)
    reader.check_end()
    blocks = []
    for field, block in zip(fields, np.hsplit(np.concatenate(tables), starts[1:]), strict=True):
        if field.is_packed_colour:
            block = _colour_bits(path, block, field, field.name in in_digits)
        blocks.append((field.name, block))
    return blocks


def _colour_bits(path: Path, values: Array, field: _Field, in_digits: bool) -> Array:
    """Recover the four bytes of each colour that was parsed from text, as float32 or uint32."""
    if field.code == "f4":
        with np.errstate(over="ignore"):
            floats = values.astype(np.float32)
        if not (in_digits and values.any() and _fits_32_bits(values).all()):
            return floats
        # Some writers declare a float, and print its bits as an integer. True floats are exact,
        # and all have the same top byte, which holds no colour.
        top_bytes = floats.view(np.uint32) >> 24
        if (floats == values).all() and values.max() < 2**31 and np.ptp(top_bytes) == 0:
            remark(path, f"its {field.name} is read as the float declared; for integers, declare U")
            return floats
        remark(path, f"its {field.name} is declared a float, but is read as the integers shown")
    return values.astype(np.int64).astype(np.uint32)


def _fits_32_bits(values: Array) -> Array:
    fits: Array = (values >= -(2**31)) & (values < 2**32) & (values == np.floor(values))
    return fits


def _point_dtype(fields: list[_Field]) -> np.dtype[np.void]:
    """Return the structured type of one point. Its fields are numbered, as names may repeat."""
    return np.dtype([(str(i), f"<{f.code}", (f.repeats,)) for i, f in enumerate(fields)])


def _read_binary(path: Path, body: bytes, header: _Header) -> _Blocks:
    """Read values that are stored point by point."""
    dtype = _point_dtype(header.fields)
    check_claim(path, header.points, "points", len(body) // max(dtype.itemsize, 1))
    rows = np.frombuffer(body, dtype, header.points)
    _count_trailing_bytes(path, body[rows.nbytes :])
    return [(field.name, rows[str(index)]) for index, field in enumerate(header.fields)]


def _read_compressed(path: Path, body: bytes, header: _Header, by_column: bool) -> _Blocks:
    """Read LZF-compressed values, stored field by field."""
    fields, points = header.fields, header.points
    if points == 0:
        return _read_binary(path, b"", header)
    if len(body) < 8:
        raise broken(path, "the file ends before its compressed points")
    packed, unpacked = struct.unpack_from("<II", body)
    check_claim(path, packed, "compressed bytes", len(body) - 8)
    if unpacked > packed * _MAX_LZF_EXPANSION:
        raise broken(path, f"the header claims {unpacked:,} bytes from {packed:,} compressed ones")
    unpadded = [field for field in fields if field.name != _PADDING]
    if unpacked == points * _point_dtype(unpadded).itemsize:
        fields = unpadded  # PCL does not compress padding; other writers do
    point_bytes = _point_dtype(fields).itemsize
    check_claim(path, points, "points", unpacked // max(point_bytes, 1))
    if unpacked != points * point_bytes:
        raise broken(path, f"it holds {unpacked:,} bytes, more than its {points:,} points take")
    data = optional("lzf", path).decompress(body[8 : 8 + packed], unpacked)
    if data is None or len(data) != unpacked:
        raise broken(path, f"its compressed points do not unpack to {unpacked:,} bytes")
    _count_trailing_bytes(path, body[8 + packed :])
    blocks, offset = [], 0
    for name, code, repeats in fields:
        values = np.frombuffer(data, f"<{code}", points * repeats, offset)
        blocks.append((name, values.reshape((points, repeats), order="F" if by_column else "C")))
        offset += values.nbytes
        if by_column and repeats > 1 and name != _PADDING:
            remark(path, f"the values of {name} are taken in pypcd's order, not in PCL's")
    return blocks


def _count_trailing_bytes(path: Path, rest: bytes) -> None:
    if rest.strip(b"\0\r\n"):  # PCL fills up a page of memory with zeros
        passed_over(path, len(rest), "byte(s) after the points that the header counts")


def _is_from_pypcd(head: bytes, header: _Header) -> bool:
    """Whether pypcd wrote the file: it compresses a wide field by column, and PCL by point.

    Only the header's style tells them apart: pypcd writes no comment, and 0.0 where PCL writes 0.
    """
    viewpoint = header.words.get("VIEWPOINT", [])
    return head.startswith(b"VERSION") and any(word.endswith(".0") for word in viewpoint)


def _unpack_colours(path: Path, columns: dict[str, Array], is_text: bool) -> None:
    """Replace a column `rgb` or `rgba` with one for each channel, unless such a name is taken."""
    for name in _PACKED_COLOURS:
        channels = list(_COLOUR_SHIFTS)[: len(name)]
        if name not in columns or columns[name].itemsize != 4 or columns.keys() & set(channels):
            continue
        packed = np.ascontiguousarray(columns.pop(name))
        # In binary a NaN is a colour like any other. As text it has lost its bits.
        is_lost = np.isnan(packed) & is_text
        passed_over(path, int(is_lost.sum()), "colour(s) that were written as nan")
        for channel in channels:
            values = (packed.view("<u4") >> _COLOUR_SHIFTS[channel]).astype(np.uint8)
            columns[channel] = np.where(is_lost, np.nan, values) if is_lost.any() else values
