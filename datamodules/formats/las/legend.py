"""Codes in a standard field of a LAS file, and the records that say what they mean."""

import json
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...core.samples import Array
from ..cloud import Legends
from ..guards import broken
from .header import Kind, LasFile, VariableRecord
from .points import standard_part
from .reading import has_plain_classes

CLASSIFICATION_LOOKUP = Kind(b"LASF_Spec", 0)
LEGENDS = Kind(b"sparselight", 1)
CODED_FIELDS = ("classification", "user_data", "point_source_id")  # standard fields that take codes

_LOOKUP_ENTRY = struct.Struct("<B15s")
_CLASS_BYTE = 15  # in point formats 0 to 5
_LARGEST_RECORD = 2**16 - 1


def check_codes(path: Path, las: LasFile, legends: Legends) -> None:
    """Refuse a code that a standard field of this file cannot hold."""
    for name in filter(legends.__contains__, CODED_FIELDS):
        is_byte = name == "classification" and has_plain_classes(las)
        largest = 255 if is_byte else las.point_format.dimension_by_name(name).max
        for code, meaning in legends[name].items():
            if code > largest:
                raise broken(
                    path,
                    f"{name} goes up to {largest} in point format {las.point_format.id}, but "
                    f"{meaning} has the code {code}; codes= gives it another",
                )


def stored_codes(las: LasFile, rows: Array, name: str) -> Array:
    if name == "classification" and has_plain_classes(las):
        return rows[:, _CLASS_BYTE].copy()
    return np.array(standard_part(las, rows)[name])


def store_codes(las: LasFile, rows: Array, name: str, codes: Array) -> None:
    """Write codes to a standard field of `rows`, keeping the flags that share their byte."""
    if name == "classification" and has_plain_classes(las):
        rows[:, _CLASS_BYTE] = codes
    else:
        points = standard_part(las, rows)
        points[name] = codes.astype(np.asarray(points[name][:0]).dtype)


def with_legends(las: LasFile, legends: Legends) -> LasFile:
    """Add the records that name the codes, in place of any older ones.

    The standard lookup has only 15 bytes for a name, so a record of our own has them whole.
    """
    if not legends:
        return las
    text = json.dumps(legends, ensure_ascii=False).encode(errors="replace")
    new = (
        [VariableRecord(LEGENDS, text, b"Legends, as JSON")] if len(text) <= _LARGEST_RECORD else []
    )
    if "classification" in legends:
        new.append(
            VariableRecord(CLASSIFICATION_LOOKUP, _class_lookup(las, legends), b"Classification")
        )
    outdated = {LEGENDS, *(record.kind for record in new)}
    return replace(
        las,
        records=(*(record for record in las.records if record.kind not in outdated), *new),
        extended_records=tuple(r for r in las.extended_records if r.kind not in outdated),
    )


def _class_lookup(las: LasFile, legends: Legends) -> bytes:
    """Build the classification lookup record. Codes outside the legend keep their old names."""
    names: dict[int, bytes] = {}
    for data in las.data_of(CLASSIFICATION_LOOKUP):
        entries = _LOOKUP_ENTRY.iter_unpack(data[: len(data) - len(data) % _LOOKUP_ENTRY.size])
        names |= {code: name for code, name in entries if name.strip(b"\0")}
    for code, name in legends["classification"].items():
        names[code] = name.encode(errors="replace")[:15].decode(errors="ignore").encode()
    return b"".join(_LOOKUP_ENTRY.pack(code, names.get(code, b"")) for code in range(256))
