"""The range of each field, over several clouds."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud, DataError, FileData, Instances, Sample
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.kinds.cloud_data import CloudData
from sparselight.datamodules.reading.features import distinct_names, find_field
from sparselight.datamodules.sources.folder_structure import natural_key

_MOST_LISTED = 12  # distinct values


@dataclass
class FieldRange:
    """`values` holds the distinct ones, or a few more than `_MOST_LISTED` of them."""

    kind: str
    files: int = 0
    missing: int = 0
    lowest: float = np.inf
    highest: float = -np.inf
    values: set[str] = field(default_factory=set)

    def add(self, column: Array) -> None:
        self.files += 1
        is_text = column.dtype.kind in "USO"
        known = column[column.astype(str) != ""] if is_text else column[np.isfinite(column)]
        self.missing += len(column) - len(known)
        if len(known) and not is_text:
            self.lowest = min(self.lowest, float(known.min()))
            self.highest = max(self.highest, float(known.max()))
        # A field with many values shows that in its first rows, which spares sorting them all.
        for rows in (known[:1000], known):
            if len(self.values) <= _MOST_LISTED:
                self.values.update(distinct_names(rows)[0][: _MOST_LISTED + 1])

    def listed(self) -> str:
        """Its values if they are texts or a few whole numbers, as classes are."""
        names = sorted(self.values, key=natural_key)
        if self.kind == "text":
            return ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
        are_whole = all(name.lstrip("-").isdigit() for name in names)
        return ", ".join(names) if are_whole and 1 < len(names) <= _MOST_LISTED else ""


def read_unlabelled(data: FileData, file: Path, numbers: str = "") -> tuple[Cloud | None, Any]:
    """All that a file has of points, if it has any, and its first sample.

    The sample's labels are those in the field `numbers`, if there is one.
    """
    if isinstance(data, CloudData):
        with suppress(DataError):  # a stack of grids is no cloud, though it has samples
            cloud = data.reader.cloud_at(file)
            is_shown = np.isfinite(cloud.points).all(axis=1)
            if (group := find_field(cloud, [data.group or cloud.group or ""])) is not None:
                is_shown &= group == group[:1]
            values = find_field(cloud, [numbers]) if numbers else None
            label: Any = -1 if values is None else Instances(values[is_shown]).as_rows()
            return cloud, Sample(cloud.points[is_shown], label)
    samples = data.input_from_file(file).samples
    points = [sample.points for sample in samples if isinstance(sample, Sample)]
    return Cloud(np.concatenate(points)) if points else None, samples[0] if samples else None


def add_ranges(ranges: dict[str, FieldRange], cloud: Cloud) -> None:
    for name, column in (dict(zip("xyz", cloud.points.T, strict=False)) | cloud.fields).items():
        kind = "text" if column.dtype.kind in "USO" else column.dtype.name
        ranges.setdefault(name, FieldRange(kind)).add(column)
