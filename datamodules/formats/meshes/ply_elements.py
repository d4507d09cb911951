"""The elements of a PLY file as columns, whatever they mean."""

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...core.samples import Array
from ..guards import broken, check_claim, check_size
from ..lines import LineReader, Lines
from ..remarks import passed_over
from ..rows import Rows, is_whole_below, ranges, read_equal_rows, read_rows
from ..text import Line, count, decode, numbered_lines, open_text

TYPE_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"}
TYPE_CODES |= {"float": "f", "double": "d"}
_TYPES = TYPE_CODES | {np.dtype(code).name: code for code in (*TYPE_CODES.values(), "q", "Q")}
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_MAX_HEADER_BYTES = 2**20


class Property(NamedTuple):
    name: str
    code: str  # its type, for `struct` and NumPy
    length_code: str | None = None  # the type of its length, if it is a list


@dataclass
class Element:
    name: str
    rows: int
    line: int  # the header line that declares it
    properties: list[Property] = field(default_factory=list)
    columns: list[Array | Rows] = field(default_factory=list)  # one for each property
    lines: Lines | None = None  # its rows as text, kept only if they have lists


def read_elements(path: Path) -> list[Element]:
    check_size(path, path.stat().st_size)
    with path.open("rb") as raw:
        head = raw.read(_MAX_HEADER_BYTES)
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r)", head)
    if end is None or not re.search(rb"[\r\n][ \t]*format\s+binary", head[: end.start()]):
        with open_text(path) as file:
            return _read_text(path, LineReader(path, file))
    order, elements = _parse_header(path, numbered_lines(decode(path, head[: end.end()])))
    data = path.read_bytes()
    offset = end.end()
    for element in elements:
        offset = _read_binary(path, data, offset, order, element)
    if data[offset:].strip():
        passed_over(path, len(data) - offset, "byte(s) after the rows that the header counts")
    return elements


def _parse_header(path: Path, lines: Iterable[Line]) -> tuple[str, list[Element]]:
    """Return the byte order, which is empty for text, and the elements without their columns."""
    order, elements = "", list[Element]()
    lines = iter(lines)
    if next((text for _, text in lines if not text.startswith("#")), "").strip().lower() != "ply":
        raise broken(path, "a PLY file starts with the word ply", 1)
    for line, text in lines:
        match text.split():
            case ["end_header"]:
                return order, elements
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, rows]:
                elements.append(Element(name, count(path, rows, line), line))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(Property(name, _TYPES[kind]))
            case ["property", "list", length, kind, name] if (
                elements and length in _TYPES and kind in _TYPES
            ):
                elements[-1].properties.append(Property(name, _TYPES[kind], _TYPES[length]))
            case ["comment" | "obj_info", *_]:
                pass
            case _:
                raise broken(path, f"cannot read the header line {text[:60]!r}", line)
    raise broken(path, "the header has no end_header")


def _read_text(path: Path, reader: LineReader) -> list[Element]:
    order, elements = _parse_header(path, reader)
    if order:
        raise broken(path, "its header says binary, but it was saved as text")
    for element in elements:
        what, width = f"{element.name} rows", len(element.properties)
        if any(declared.length_code for declared in element.properties):
            element.lines = reader.take(element.rows)
            check_claim(path, element.rows, what, len(element.lines))
            element.columns = _text_with_lists(path, element.lines, element)
        elif width:
            blocks = reader.blocks(element.rows, what)
            table = np.concatenate([read_equal_rows(path, lines, width) for lines in blocks])
            pairs = zip(table.T, element.properties, strict=True)
            element.columns = [_as_declared(values, declared.code) for values, declared in pairs]
    reader.check_end()
    return elements


def _text_with_lists(path: Path, lines: Lines, element: Element) -> list[Array | Rows]:
    rows = read_rows(path, lines)
    columns: list[Array | Rows] = []
    taken = np.zeros(len(lines), np.int64)  # how many of each row's values have been read
    for declared in element.properties:
        lines.require(path, taken < rows.lengths, f"the {element.name} row ends early")
        values = rows.values[rows.starts + taken]
        taken += 1
        if declared.length_code is None:
            columns.append(_as_declared(values, declared.code))
            continue
        cause = f"the {element.name} row ends early, or the length of {declared.name} is no count"
        lines.require(path, is_whole_below(values, rows.lengths - taken + 1), cause)
        lists = rows.parts(taken, values.astype(np.int64))
        columns.append(Rows(_as_declared(lists.values, declared.code), lists.lengths))
        taken += lists.lengths
    if not any(declared.name.lower() == "x" for declared in element.properties):
        # MeshLab and others write more after a face's corners than they declare. Among the
        # values of a point, one too many may have shifted the others.
        what = f"value(s) of {element.name} rows that the header does not declare"
        passed_over(path, (rows.lengths - taken).sum(), what)
    else:
        cause = f"the {element.name} row has more values than the header declares"
        lines.require(path, taken == rows.lengths, cause)
    return columns


def _as_declared(values: Array, code: str) -> Array:
    """Cast parsed values to their declared integer type, if it holds them exactly."""
    if code in "fd":
        return values
    with np.errstate(all="ignore"):
        typed = values.astype(code)
    return typed if np.array_equal(typed, values) else values


def _read_binary(path: Path, data: bytes, offset: int, order: str, element: Element) -> int:
    """Fill in the element's columns, and give the offset of what follows it."""
    if not element.properties:
        return offset
    least = sum(struct.calcsize(order + (p.length_code or p.code)) for p in element.properties)
    check_claim(path, element.rows, f"{element.name} rows", (len(data) - offset) // least)
    if element.rows == 0:
        element.columns = [np.zeros(0) for _ in element.properties]
        return offset
    # Lists nearly always have the first row's lengths, and then the rows are one array.
    first_row = _row_offsets(path, data, offset, order, element, rows=1)
    first_values = _columns_at(data, first_row[:1], order, element)
    layout: list[tuple[Any, ...]] = []
    for index, (declared, value) in enumerate(zip(element.properties, first_values, strict=True)):
        if isinstance(value, Rows):
            layout.append((f"length {index}", f"{order}{declared.length_code}"))
            layout.append((f"{index}", order + declared.code, value.values.shape))
        else:
            layout.append((f"{index}", order + declared.code))
    end = offset + element.rows * np.dtype(layout).itemsize
    if end <= len(data):
        rows = np.frombuffer(data, layout, element.rows, offset)
        lengths = (rows[name] for name, *_ in layout if name.startswith("length"))
        if all((column == column[0]).all() for column in lengths):
            columns = (rows[f"{index}"] for index in range(len(element.properties)))
            element.columns = [
                Rows(c.ravel(), np.full(len(c), c.shape[1])) if c.ndim == 2 else c for c in columns
            ]
            return end
    offsets = _row_offsets(path, data, offset, order, element, element.rows)
    element.columns = _columns_at(data, offsets[:-1], order, element)
    return int(offsets[-1])


def _row_offsets(
    path: Path, data: bytes, offset: int, order: str, element: Element, rows: int
) -> Array:
    """Return the offset of each row and of the last one's end, reading only list lengths."""
    sizes = [
        (struct.calcsize(order + p.code), p.length_code and struct.Struct(order + p.length_code))
        for p in element.properties
    ]
    offsets = [offset]
    for row in range(1, rows + 1):
        for size, length_type in sizes:
            length = 1
            if length_type:
                fits = offset + length_type.size <= len(data)
                length = length_type.unpack_from(data, offset)[0] if fits else 0
                if length < 0 or length % 1:
                    raise broken(path, f"a list in {element.name} row {row:,} has length {length}")
                offset += length_type.size
            offset += int(length) * size
        if offset > len(data):
            raise broken(path, f"the file ends within {element.name} row {row:,}")
        offsets.append(offset)
    return np.array(offsets)


def _columns_at(data: bytes, offsets: Array, order: str, element: Element) -> list[Array | Rows]:
    """Read the columns of the rows that start at `offsets`."""

    def values_at(places: Array, code: str) -> Array:
        kind = np.dtype(order + code)
        windows = sliding_window_view(np.frombuffer(data, np.uint8), kind.itemsize)
        values: Array = windows[places].view(kind)[:, 0]
        return values

    columns: list[Array | Rows] = []
    for declared in element.properties:
        size = struct.calcsize(order + declared.code)
        if declared.length_code is None:
            columns.append(values_at(offsets, declared.code))
            offsets = offsets + size
            continue
        lengths = values_at(offsets, declared.length_code).astype(np.int64)
        offsets = offsets + struct.calcsize(order + declared.length_code)
        columns.append(Rows(values_at(ranges(offsets, lengths, size), declared.code), lengths))
        offsets = offsets + lengths * size
    return columns
