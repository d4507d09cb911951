"""Points as rows of text: XYZ, PTS and CSV."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sparselight.utils.files import csv_line

from ..cloud import Cloud, column_names, field_key
from ..delimited import unit_in
from ..guards import broken, check_claim
from ..remarks import remark
from ..units import metres_in
from .table import Table, read_table
from .table_form import Form

_PTS_COLUMNS = {
    4: "x y z intensity",
    6: "x y z red green blue",
    7: "x y z intensity red green blue",
}


def read_point_table(
    path: Path,
    columns: Sequence[str] | None = None,
    text_fields: Collection[str] = (),
    target_fields: Collection[str] = (),
    uses_field: Callable[[str], bool] = lambda name: True,
) -> Cloud:
    """Read a table with a row for each point.

    `text_fields` stay text even if they look like numbers. `target_fields` may have gaps.

    No cell is an error in a column for whose name `uses_field` is false.
    """
    texts, targets = set(map(field_key, text_fields)), set(map(field_key, target_fields))

    def text_columns(form: Form) -> list[int]:
        names = columns or form.names or column_names(path, form.width, None)
        return [index for index, name in enumerate(names) if field_key(name) in texts]

    is_pts = path.suffix.lower() == ".pts"
    table = read_table(path, text_columns, is_named=columns is not None, has_counts=is_pts)
    check_claim(path, table.claimed_rows, "points", len(table.lines))
    names = _names(table, columns, is_pts)
    fields = {}
    for index, name in enumerate(names):
        if field_key(name) in texts:
            fields[name] = table.texts(index)
        elif field_key(name) in targets or name in ("x", "y", "z"):
            fields[name] = table.numbers(index, may_be_missing=True)
        else:
            fields[name] = table.field(index, name, uses_field(name))
    return replace(Cloud.of(path, fields), metres=_units(names, table.headings))


def write_point_table(file: BinaryIO, cloud: Cloud) -> None:
    columns = dict(zip("xyz", cloud.points.T, strict=False)) | cloud.fields
    rows = itertools.chain([list(columns)], zip(*columns.values(), strict=True))
    file.writelines(f"{csv_line(row)}\n".encode(errors="surrogateescape") for row in rows)


def _names(table: Table, given: Sequence[str] | None, is_pts: bool) -> list[str]:
    path, width = table.path, len(table.columns)
    if given is not None:
        names = column_names(path, width, given)
    elif table.header is not None:
        names = [name or f"column{index}" for index, name in enumerate(table.header, 1)]
    elif _starts_with_row_numbers(table):
        cause = "its first column counts the rows; name the columns, as in data.columns=[id,x,y,z]"
        raise broken(path, cause, table.lines[0])
    elif is_pts and width in _PTS_COLUMNS:
        names = _PTS_COLUMNS[width].split()
    else:
        names = column_names(path, width, None)
        if width > 3:
            words = "with no header, the first three columns are taken for x, y and z"
            remark(path, f"{words}; data.columns names them all")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise broken(path, f"two columns are named {repeated[0]}; data.columns names them anew")
    if given is None and not {"x", "y"} <= set(names):
        cause = (
            f"expected the columns x, y and z, got {', '.join(names)[:200]}; "
            "say which they are with data.columns=[...]"
        )
        raise broken(path, cause, table.lines[0] - 1)
    return names


def _starts_with_row_numbers(table: Table) -> bool:
    """Whether the first column counts 1, 2, 3 before three of decimals, as in survey lists."""
    first, *others = (column[:1000] for column in table.columns[:4])
    if len(others) < 3 or len(first) < 2 or any(c.dtype.kind != "f" for c in (first, *others)):
        return False
    is_count = first[0].is_integer() and (np.diff(first) == 1).all()
    return bool(is_count and all((column != column.round()).any() for column in others))


def _units(names: Sequence[str], headings: Sequence[str]) -> tuple[float, float, float] | None:
    """Return the metres per unit of x, y and z, from headings such as `X (ft)`."""
    units = {name: metres_in(unit_in(text)) for name, text in zip(names, headings, strict=False)}
    x, y, z = (units.get(axis) for axis in "xyz")
    return (x, y, z or x) if x and y else None
