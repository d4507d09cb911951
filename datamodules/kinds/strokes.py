"""Pen strokes from files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.registries import register_data
from ..encoders.grid import Encoder, StrokeEncoder
from ..formats.pens import pen_files
from ..sources.cache import Parsed, Record
from ..sources.finding import DropLists, Finder
from .files import FileData


class _StrokeFinder(Finder):
    def data_among(self, root: Path, files: Sequence[Path], drop_lists: DropLists) -> list[Path]:
        return super().data_among(root, drop_lists(files), drop_lists)


@register_data("strokes")
class StrokeData(FileData):
    """UNIPEN text, InkML, Quick Draw ndjson, and tables of pen points.

    Args:
        encoder: by default a `StrokeEncoder`.
    """

    def __init__(self, path: Any = None, *, encoder: Encoder | None = None, **options: Any) -> None:
        super().__init__(path, encoder=encoder or StrokeEncoder(), **options)
        self.finder = _StrokeFinder(self.suffixes or pen_files.SUFFIXES)

    def parse(self, path: Path) -> Parsed:
        records, writers, dropped = [], [], 0
        for drawing in pen_files.read_drawings(path):
            strokes = drawing.strokes
            points = np.concatenate([np.zeros((0, 2)), *strokes])
            lengths = np.array([len(stroke) for stroke in strokes], np.int64)
            numbers = np.repeat(np.arange(len(strokes), dtype=np.int32), lengths)
            finite = np.isfinite(points).all(axis=1)
            dropped += int((~finite).sum())
            arrays = {"points": points[finite], "strokes": numbers[finite]}
            records.append(Record(arrays, drawing.label, key=drawing.key))
            writers.append(drawing.writer)
        return Parsed(records, {"dropped": dropped, "writers": writers if any(writers) else None})
