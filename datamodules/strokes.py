"""Pen strokes from files."""

from pathlib import Path
from typing import Any

import numpy as np

from .cache import Parsed, Record
from .encoders import Encoder, StrokeEncoder
from .files import FileDataModule
from .readers import drawings
from .samples import Array, Sample


class Strokes(FileDataModule):
    """UNIPEN text, Quick Draw ndjson, and tables of pen points."""

    suffixes = drawings.SUFFIXES

    def __init__(self, path: Any = None, *, encoder: Encoder | None = None, **options: Any) -> None:
        super().__init__(path, encoder=encoder or StrokeEncoder(), **options)

    def parse(self, path: Path) -> Parsed:
        records, dropped = [], 0
        for strokes, label in drawings.read_drawings(path):
            points = np.concatenate([np.zeros((0, 2)), *strokes])
            numbers = np.repeat(
                np.arange(len(strokes), dtype=np.int32), list(map(len, strokes)) or 0
            )
            finite = np.isfinite(points).all(axis=1)
            dropped += int((~finite).sum())
            records.append(Record({"points": points[finite], "strokes": numbers[finite]}, label))
        return Parsed(records, {"dropped": dropped})

    def make_sample(self, arrays: dict[str, Array], label: int) -> Sample:
        return Sample(arrays["points"], label, strokes=arrays["strokes"])
