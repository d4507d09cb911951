"""Pen strokes: any file of them, and the reader of Quick Draw."""

import json
from pathlib import Path

import numpy as np

from ..guards import broken, reading
from ..text import checked_text, numbered_lines, read_text
from .drawing import Drawing
from .inkml import read_inkml
from .pen_tables import read_pen_table
from .unipen import is_unipen, read_unipen

SUFFIXES = (
    *(".tra", ".tes", ".unipen", ".unp", ".dat"),
    *(".txt", ".csv", ".tsv", ".ndjson", ".jsonl", ".inkml"),
)


def read_drawings(path: Path) -> list[Drawing]:
    with reading(path):
        if path.suffix.lower() == ".inkml":
            drawings = read_inkml(path)
        elif path.suffix.lower() in (".ndjson", ".jsonl"):
            lines = numbered_lines(read_text(path))
            drawings = [_quick_draw(path, *line) for line in lines if line[1][0] != "#"]
        elif is_unipen(text := read_text(path)):
            drawings = read_unipen(path, text)
        else:
            drawings = read_pen_table(path)
    if not drawings:
        raise broken(path, "found no drawings")
    return drawings


def _quick_draw(path: Path, line: int, text: str) -> Drawing:
    try:
        record = json.loads(text)
        strokes = [np.array(stroke[:2], np.float64).T * (1, -1) for stroke in record["drawing"]]
        if any(stroke.shape[1:] != (2,) for stroke in strokes):
            raise ValueError("a stroke is not two lists")
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        checked_text(path, text, line)  # a character's second byte may look like a backslash
        cause = f'expected {{"word": ..., "drawing": [[xs, ys], ...]}}: {error!r}'
        raise broken(path, cause[:200], line) from None
    label, key = (None if record.get(n) is None else str(record[n]) for n in ("word", "key_id"))
    for name in filter(None, (label, key)):
        checked_text(path, name, line)
    return Drawing(strokes, label and label.strip(), key)
