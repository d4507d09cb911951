"""Tables with a row for each position of a pen."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .drawing import Drawing
from .guards import broken
from .remarks import remark
from .table import Table, read_table
from .table_form import Form

_ROLES = {
    "sample": ("sample", "sample_id", "drawing", "drawing_id", "key_id", "id"),
    "stroke": ("stroke", "stroke_id"),
    "label": ("label", "class", "word", "digit", "character", "category"),
    "writer": ("writer", "writer_id"),
    "pen": ("pen", "pen_down"),
}


def read_pen_table(path: Path) -> list[Drawing]:
    return list(_drawings(read_table(path, _text_columns)))


def _text_columns(form: Form) -> list[int]:
    if form.names is None:
        return [form.width - 1] if form.width > 2 else []
    texts = {name for role in ("sample", "stroke", "label", "writer") for name in _ROLES[role]}
    return [index for index, name in enumerate(form.names) if name in texts]


def _drawings(table: Table) -> Iterator[Drawing]:
    width = len(table.columns)
    if table.header is None and width % 2 and width >= 7:  # UCI's form: points, then the label
        rows = np.column_stack([table.numbers(index) for index in range(width - 1)])
        for values, name in zip(rows, table.columns[-1].tolist(), strict=True):
            yield Drawing([values.reshape(-1, 2)], name)
        return
    names = table.header or (["x", "y"] if width == 2 else [])
    if not {"x", "y"} <= set(names):
        cause = "expected a header that names x and y, and perhaps sample, stroke and label"
        raise broken(table.path, cause, table.lines[0])
    points = np.column_stack([table.numbers(names.index(axis)) for axis in "xy"])
    found = {role: [names.index(n) for n in known if n in names] for role, known in _ROLES.items()}
    used = {at[0] for at in found.values() if at} | {names.index(axis) for axis in "xy"}
    if unused := [name or "unnamed" for index, name in enumerate(names) if index not in used]:
        remark(table.path, f"these columns are not used: {', '.join(unused)[:200]}")
    cells = {
        role: table.columns[at[0]].tolist() if at else [None] * len(points)
        for role, at in found.items()
    }
    is_down = table.numbers(found["pen"][0]) != 0 if found["pen"] else np.ones(len(points), bool)
    lifts = (~is_down).cumsum()
    drawings: dict[tuple[str | None, ...], dict[object, list[int]]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for row, (sample, stroke, label, writer, _) in enumerate(zip(*cells.values(), strict=True)):
        if "" in (sample, stroke, label):
            raise broken(table.path, "the sample, stroke or label is empty", table.lines[row])
        label = label and unicodedata.normalize("NFC", label)
        if sample and label and spellings.setdefault((sample, _letters(label)), label) != label:
            first = spellings[sample, _letters(label)]
            cause = f"sample {sample} has the labels {first!r} and {label!r}"
            raise broken(table.path, cause, table.lines[row])
        strokes = drawings.setdefault((sample, label, writer or None), {})
        if is_down[row]:
            strokes.setdefault((stroke, lifts[row]), []).append(row)
    for (sample, label, writer), strokes in drawings.items():
        yield Drawing([points[rows] for rows in strokes.values()], label, sample, writer)


def _letters(label: str) -> str:
    """Alike for two spellings of a word. Single characters, such as a and A, are classes apart."""
    plain = unicodedata.normalize("NFKC", label).casefold().strip(" .")
    return plain if len(plain) > 1 else label
