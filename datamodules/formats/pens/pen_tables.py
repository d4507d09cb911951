"""Tables with a row for each position of a pen."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import DataError
from ..guards import broken
from ..remarks import remark
from ..tables.table import Table, read_table
from ..tables.table_form import Form
from .drawing import Drawing

_ROLES = {
    "sample": ("sample", "sample_id", "drawing", "drawing_id", "key_id", "id"),
    "stroke": ("stroke", "stroke_id"),
    "label": ("label", "class", "word", "digit", "character", "category"),
    "writer": ("writer", "writer_id"),
    "pen": ("pen", "pen_down"),
}
_TEXT_ROLES = ("sample", "stroke", "label", "writer")


class _Name(NamedTuple):
    """The sample, label and writer that the rows of one drawing share."""

    sample: str | None
    label: str | None
    writer: str | None


def read_pen_table(path: Path) -> list[Drawing]:
    return list(_drawings(read_table(path, _text_columns)))


def _text_columns(form: Form) -> list[int]:
    if form.names is None:
        return [form.width - 1] if form.width > 2 else []
    texts = {name for role in _TEXT_ROLES for name in _ROLES[role]}
    return [index for index, name in enumerate(form.names) if name in texts]


def _drawings(table: Table) -> Iterator[Drawing]:
    width = len(table.columns)
    if table.header is None and width % 2 and width >= 7:  # UCI's form: points, then the label
        rows = np.column_stack([table.numbers(index) for index in range(width - 1)])
        for values, name in zip(rows, table.texts(-1).tolist(), strict=True):
            yield Drawing([values.reshape(-1, 2)], name)
        return
    names = table.header or (["x", "y"] if width == 2 else [])
    if not {"x", "y"} <= set(names):
        cause = "expected a header that names x and y, and perhaps sample, stroke and label"
        raise broken(table.path, cause, table.lines[0])
    points = np.column_stack(
        [table.numbers(names.index(axis), may_be_missing=True) for axis in "xy"]
    )
    found = {role: [names.index(n) for n in known if n in names] for role, known in _ROLES.items()}
    used = {at[0] for at in found.values() if at} | {names.index(axis) for axis in "xy"}
    if unused := [name or "unnamed" for index, name in enumerate(names) if index not in used]:
        remark(table.path, f"these columns are not used: {', '.join(unused)[:200]}")
    is_down = table.numbers(found["pen"][0]) != 0 if found["pen"] else np.ones(len(points), bool)
    lifts = (~is_down).cumsum()
    cells = {
        role: table.texts(found[role][0]).tolist() if found[role] else [None] * len(points)
        for role in _TEXT_ROLES
    }
    rows_of: dict[_Name, list[int]] = {}
    for row, (sample, stroke, label, writer) in enumerate(zip(*cells.values(), strict=True)):
        if "" in (sample, stroke, label):
            raise broken(table.path, "the sample, stroke or label is empty", table.lines[row])
        name = _Name(sample, label and unicodedata.normalize("NFC", label), writer or None)
        rows_of.setdefault(name, []).append(row)
    _check_samples(table, rows_of)
    for name, own in rows_of.items():
        strokes: dict[object, list[int]] = {}
        for row in filter(is_down.__getitem__, own):
            strokes.setdefault((cells["stroke"][row], lifts[row]), []).append(row)
        drawn = [points[stroke_rows] for stroke_rows in strokes.values()]
        yield Drawing(drawn, name.label, name.sample, name.writer)


def _check_samples(table: Table, rows_of: dict[_Name, list[int]]) -> None:
    """Refuse a sample whose label or writer changes among its rows.

    Numbers may start again for each class or writer. Each drawing is then one block of rows. It
    follows another of its number only if that is the table's order, as in 1 a, 1 b, 2 a, 2 b.
    """
    namesakes: dict[str | None, list[_Name]] = {}
    for name in rows_of:
        namesakes.setdefault(name.sample, []).append(name)
    labels = {sample: frozenset(n.label for n in names) for sample, names in namesakes.items()}
    uses = Counter(labels.values())

    def is_block(name: _Name) -> bool:
        return rows_of[name][-1] - rows_of[name][0] + 1 == len(rows_of[name])

    for sample, names in namesakes.items():
        is_in_order = sample is None or uses[labels[sample]] > 1
        for pair in pairwise(names):
            first, second = (rows_of[name] for name in pair)
            may_adjoin = is_in_order or pair[0].writer != pair[1].writer
            may_adjoin = may_adjoin and min(len(first), len(second)) > 1
            if not all(map(is_block, pair)) or (first[-1] + 1 == second[0] and not may_adjoin):
                raise _conflict_error(table, *((name, rows_of[name]) for name in pair))


def _conflict_error(table: Table, *both: tuple[_Name, list[int]]) -> DataError:
    """Make the error for a sample with two labels or writers, at the rarer one's first line."""
    (usual, usual_rows), (odd, odd_rows) = sorted(both, key=lambda named: -len(named[1]))
    what = "label" if usual.label != odd.label else "writer"
    subject = "one drawing" if usual.sample is None else f"sample {usual.sample}"
    cause = (
        f"{subject} has the {what}s {getattr(usual, what)!r} and {getattr(odd, what)!r} "
        f"(see line {table.lines[usual_rows[0]]}); correct the {what}, "
        "or give each drawing its own name in a column sample"
    )
    return broken(table.path, cause, table.lines[odd_rows[0]])
