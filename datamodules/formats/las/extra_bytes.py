"""The fields that follow the standard ones in a LAS point, and the records that describe them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.samples import Array
from ..remarks import remark
from .header import EXTRA_BYTES, LasFile

DESCRIPTOR = np.dtype(
    [
        ("reserved", "V2"),
        ("type", "u1"),
        ("options", "u1"),
        ("name", "S32"),
        ("unused", "V4"),
        ("no_data", "u1", 24),
        ("min_and_max", "V48"),
        ("scales", "<f8", 3),
        ("offsets", "<f8", 3),
        ("description", "S32"),
    ]
)
LONGEST_NAME = DESCRIPTOR["name"].itemsize

# Types 1 to 10 are these; 11 to 20 are pairs of them, and 21 to 30 triples.
_CODES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
_TYPES = [np.dtype(f"<{code}") for code in _CODES]
_UNDOCUMENTED = 0  # plain bytes, whose number stands in `options`
_HAS_NO_DATA, _HAS_SCALE, _HAS_OFFSET = 1, 8, 16
_LARGEST_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class ExtraField:
    """An extra field of a LAS point: one number, or a few under one name.

    Attributes:
        name: unique among the file's fields, which the descriptor's name may not be.
        descriptor: one item of type `DESCRIPTOR`.
    """

    name: str
    descriptor: Any

    @staticmethod
    def of(name: str, dtype: np.dtype[Any]) -> "ExtraField":
        """Describe a new field that holds numbers of this type."""
        stand_ins = {"bool": "u1", "float16": "f4", "float128": "f8"}
        stored = np.dtype(stand_ins.get(dtype.name, dtype)).newbyteorder("<")
        descriptor = np.zeros((), DESCRIPTOR)
        descriptor["name"], descriptor["type"] = name.encode(), _TYPES.index(stored) + 1
        return ExtraField(name, descriptor)

    @property
    def dtype(self) -> np.dtype[Any]:
        number = int(self.descriptor["type"])
        return _TYPES[0 if number == _UNDOCUMENTED else (number - 1) % len(_TYPES)]

    @property
    def width(self) -> int:
        number = int(self.descriptor["type"])
        if number == _UNDOCUMENTED:
            return int(self.descriptor["options"])
        return (number - 1) // len(_TYPES) + 1

    @property
    def size(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def column_names(self) -> list[str]:
        return [self.name] if self.width == 1 else [f"{self.name}_{i}" for i in range(self.width)]

    def clashes(self, taken: Collection[str]) -> bool:
        return any(name in taken for name in [self.name, *self.column_names])

    def renamed(self, name: str) -> "ExtraField":
        descriptor = self.descriptor.copy()
        descriptor["name"] = name.encode()
        return ExtraField(name, descriptor)

    def decode(self, las: LasFile, stored: Array) -> dict[str, Array]:
        """Decode `[n, size]` bytes into columns, scaled and with NaN for no-data."""
        is_described = self.descriptor["type"] != _UNDOCUMENTED
        options = int(self.descriptor["options"]) if is_described else 0
        columns = {}
        for index, name in enumerate(self.column_names):
            raw = values = stored.view(self.dtype)[:, index].copy()
            if options & (_HAS_SCALE | _HAS_OFFSET):
                scale = self.descriptor["scales"][index] if options & _HAS_SCALE else 1
                offset = self.descriptor["offsets"][index] if options & _HAS_OFFSET else 0
                values = raw.astype(np.float64) * scale + offset
            if options & _HAS_NO_DATA and (missing := self._is_no_data(raw, index)).any():
                is_whole = values.dtype.kind != "f"
                values = np.where(missing, np.nan, values)
                if is_whole and (np.abs(values) >= _LARGEST_EXACT_FLOAT).any():
                    remark(las.path, f"{name} has missing values, so it is rounded to float64")
            columns[name] = values
        return columns

    def _is_no_data(self, raw: Array, index: int) -> Array:
        """Mark the raw values that equal the no-data value, which is stored in eight bytes."""
        no_data = self.descriptor["no_data"].view(f"<{raw.dtype.kind}8")[index]
        missing: Array = raw == (no_data.astype(raw.dtype) if raw.dtype.kind == "f" else no_data)
        return missing


def standard_names(las: LasFile) -> set[str]:
    return {*"xyz", *las.point_format.dimension_names}


def extra_fields(las: LasFile) -> list[ExtraField]:
    """List the fields that cover all the extra bytes of a point, in order."""
    room = las.point_size - las.point_format.size
    records = las.data_of(EXTRA_BYTES)
    # Some writers add a record for each new field; others add one that repeats the old fields.
    readings = [_parse_descriptors(records), *(_parse_descriptors([record]) for record in records)]
    fields = max((r for r in readings if total_size(r) <= room), key=total_size, default=[])
    undocumented = room - total_size(fields)
    if records and undocumented:
        remark(las.path, "bytes that its extra-bytes record does not fit are read as ExtraBytes")
    one_byte = np.zeros((), DESCRIPTOR)
    one_byte["options"] = 1
    for index in range(undocumented):  # named as laspy names them
        name = "ExtraBytes" if undocumented == 1 else f"ExtraBytes_{index}"
        fields.append(ExtraField(name, one_byte).renamed(name))

    taken, distinct = standard_names(las), []
    for field in fields:
        name = field.name
        while field.clashes(taken):
            field = replace(field, name=f"extra_{field.name}")
        if field.name != name:
            remark(las.path, f"it has two fields named {name}; the second is read as {field.name}")
        taken.update([field.name, *field.column_names])
        distinct.append(field)
    return distinct


def total_size(fields: Iterable[ExtraField]) -> int:
    return sum(field.size for field in fields)


def _parse_descriptors(records: Iterable[bytes]) -> list[ExtraField]:
    fields: list[ExtraField] = []
    for record in records:
        descriptors = np.frombuffer(record, DESCRIPTOR, len(record) // DESCRIPTOR.itemsize)
        for index in range(len(descriptors)):
            descriptor = descriptors[index, ...]
            if descriptor["type"] > 3 * len(_TYPES):  # unknown size, so later offsets are unknown
                return fields
            field = ExtraField(_decode_name(descriptor["name"].item()) or "unnamed", descriptor)
            if field.size:
                fields.append(field)
    return fields


def _decode_name(stored: bytes) -> str:
    stored = stored.partition(b"\0")[0]
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored.decode("latin-1")
