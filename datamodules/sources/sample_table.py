"""A table with a row for each file or sample, which gives its class, its targets or its split."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from sparselight.utils.spelling import unknown

from ..core.errors import DataError, note
from ..core.samples import Array
from ..formats.cloud import field_key
from ..formats.guards import broken, reading
from ..formats.remarks import passed_over
from ..formats.tables.headed_table import read_headed_table, rows_above_numbers
from ..formats.text import checked_text
from .folder_structure import class_name, split_named

LABEL_COLUMNS = ("label", "class", "category")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_MISSING_OR_CLASS = frozenset(("NA", "N/A", "#N/A", "NaN", "nan"))
_FILE_COLUMNS = ("file", "filename", "path", "filepath", "image")
_SAMPLE_COLUMNS = ("sample", "sampleid", "id", "keyid", "key", "name")


class SampleName(NamedTuple):
    """What a table may call a sample by."""

    file: str  # its path under the data's folder
    key: str | None  # its name within the file, or its number if the file has several samples


class SampleTable:
    """The columns that are in use, as lists with an entry for each row.

    Args:
        path: of the table.
        key: the column that names the samples. By default one named like `file` or `sample`, or
            both together, or else the first.
        label: the column of the classes. By default one named like `label`, if `finds_label`.
        targets: the columns of real values. Those that the table lacks are left out.
        group: another name that the samples' column may have.
        classes: those that the user or a model names, if any.
    """

    def __init__(
        self,
        path: Path,
        key: str | None,
        label: str | None,
        targets: Sequence[str],
        group: str | None,
        classes: Sequence[str] | None,
        finds_label: bool,
    ) -> None:
        with reading(path):
            self._whole = read_headed_table(path)
        self._longer_paths: dict[str, str] = {}
        self._classes = classes or ()
        self.path, self.columns = path, list(self._whole.header or ())
        found = {name: self._find([name]) for name in targets}
        self._target_columns = {name: index for name, index in found.items() if index is not None}
        usual_labels = LABEL_COLUMNS if finds_label else ()
        self._label_column = self._find(usual_labels) if label is None else self.require(label)
        self._read_from(rows_above_numbers(self._whole))
        self._key_columns = self._find_keys(key, group)

    def column(self, name: str) -> list[str] | None:
        """The cells of a column, or None if the table has no such column."""
        index = self._find([name])
        return None if index is None else list(map(class_name, self._whole.texts(index)))

    def require(self, name: str) -> int:
        index = self._find([name])
        if index is None:
            for written in () if name.isascii() else self.columns:
                checked_text(self.path, written, self._whole.header_line)
            raise broken(self.path, unknown("column", name, self.columns))
        return index

    def rows_of(self, samples: Sequence[SampleName]) -> list[int | None]:
        """Each sample's row, or None if it has none. No row may fit two samples."""
        self._restore_named_rows(samples)
        exact, loose = self._rows_by_key(), dict[tuple[str, ...], list[int]]()
        for key, row in exact.items():
            loose.setdefault(_loosened(key), []).append(row)
        by_key = not self._names_files and any(
            _loosened((sample.key,)) in loose for sample in samples if sample.key is not None
        )
        rows: list[int | None] = []
        owners: dict[int, SampleName] = {}
        for sample in samples:
            keys = self._possible_keys(sample, by_key)
            found = [exact[key] for key in keys if key in exact][:1]
            found = found or next((loose[k] for k in map(_loosened, keys) if k in loose), [])
            if len(found) > 1:
                raise self._broken(found[1], f"this row and another both fit {_words(sample)}")
            rows.append(found[0] if found else None)
            for row in found:
                first = owners.setdefault(row, sample)
                # A row that names a file speaks for all of its samples.
                if first.file != sample.file:
                    raise self._broken(
                        row,
                        f"this row fits both {_words(first)} and {_words(sample)}; "
                        "give each file's path in a column named file",
                    )
        self._report(samples, rows, [row for row in exact.values() if row not in owners])
        return rows

    def _read_from(self, first: int) -> None:
        """Read the columns that are in use. The rows above the `first` count as empty."""
        blank = np.full(first, "", object)
        columns = [np.concatenate([blank, cells[first:]]) for cells in self._whole.columns]
        self._table, self._first = replace(self._whole, columns=columns), first
        self.values: dict[str, Array] = {
            name: self._table.numbers(index, may_be_missing=True)
            for name, index in self._target_columns.items()
        }
        self.labels = None if self._label_column is None else self._labels(self._label_column)
        self.splits = self._splits()

    def _restore_named_rows(self, samples: Sequence[SampleName]) -> None:
        """Take back the rows that were set aside as units, from the first that names a sample."""
        if self._first == 0:
            return
        # The last part of a key is the sample's name within its file, or the file's own.
        names = {sample.key or "0" for sample in samples}
        names |= {name for s in samples for name in (_name(s.file), PurePosixPath(s.file).stem)}
        known = {_loosened((class_name(name),)) for name in names}
        cells = self._whole.columns[self._key_columns[-1]][: self._first]
        fits = [
            not known.isdisjoint(_loosened((class_name(n),)) for n in (c, _name(c))) for c in cells
        ]
        if any(fits):
            self._read_from(fits.index(True))
        passed_over(
            self.path, self._first, "row(s) under the header that name no sample, as of units"
        )

    def _labels(self, index: int) -> list[str]:
        """Read the classes. NA may be one, or a missing value, and only the user knows which."""
        cells = self._cells(index)
        if doubtful := _MISSING_OR_CLASS.intersection(cells).difference(self._classes):
            raise self._broken(
                cells.index(min(doubtful)),
                f"{min(doubtful)} may be a class or a missing value; "
                "leave the cell empty, or list every class in data.classes",
            )
        return cells

    def _possible_keys(self, sample: SampleName, by_key: bool) -> list[tuple[str, ...]]:
        if by_key and sample.key is not None:
            return [(class_name(sample.key),)]
        path = PurePosixPath(sample.file)
        files = [sample.file, sample.file.removesuffix(path.suffix), path.name, path.stem]
        # The table may spell a path from a folder further up.
        files.insert(1, self._longer_paths.get(sample.file, sample.file))
        if len(self._key_columns) == 2:
            return [(file, sample.key or "0") for file in files]
        return [(file,) for file in files]

    def _rows_by_key(self) -> dict[tuple[str, ...], int]:
        columns = [
            [cell.replace("\\", "/").removeprefix("./") for cell in self._cells(index)]
            for index in self._key_columns
        ]
        self._longer_paths = _endings(columns[0])
        rows: dict[tuple[str, ...], int] = {}
        for row, key in list(enumerate(zip(*columns, strict=True)))[self._first :]:
            if "" in key:
                raise self._broken(row, "it does not name its file or sample")
            first = rows.setdefault(key, row)
            if first != row and self._content(first) != self._content(row):
                line = self._table.lines[first]
                raise self._broken(row, f"{', '.join(key)} has other values in line {line}")
        return rows

    def _content(self, row: int) -> list[str]:
        columns = [self.labels, self.splits, *self.values.values()]
        return [str(column[row]) for column in columns if column is not None]

    def _find_keys(self, key: str | None, group: str | None) -> list[int]:
        file = self._find(_FILE_COLUMNS)
        sample = self._find([group] if group else [])
        sample = self._find(_SAMPLE_COLUMNS) if sample is None else sample
        if key is not None:
            keys = [self.require(key)]
        elif file is not None and sample is not None and self._repeats(file):
            keys = [file, sample]
        else:
            keys = [next(index for index in (file, sample, 0) if index is not None)]
        self._names_files = keys == [file]
        return keys

    def _repeats(self, index: int) -> bool:
        cells = self._whole.columns[index]
        return len(set(cells)) < len(cells)

    def _splits(self) -> list[str | None] | None:
        index = self._find(SPLIT_COLUMNS)
        if index is None:
            return None
        lines = self._table.lines
        return [
            split_named(cell, self.path, lines[row]) for row, cell in enumerate(self._cells(index))
        ]

    def _find(self, names: Sequence[str]) -> int | None:
        keys = [field_key(column) for column in self.columns]
        for wanted in map(field_key, names):
            if keys.count(wanted) > 1:
                raise broken(self.path, f"two columns are named {wanted}")
            if wanted in keys:
                return keys.index(wanted)
        return None

    def _cells(self, index: int) -> list[str]:
        return [class_name(cell) for cell in self._table.texts(index)]

    def _broken(self, row: int, cause: str) -> DataError:
        return broken(self.path, cause, self._table.lines[row])

    def _report(
        self, samples: Sequence[SampleName], rows: Sequence[int | None], unused: Sequence[int]
    ) -> None:
        absent = [sample for sample, row in zip(samples, rows, strict=True) if row is None]
        column = self._key_columns[0]
        if len(absent) == len(samples):
            raise broken(
                self.path,
                f"its column {self.columns[column]} names no sample: it has "
                f"{self._cells(column)[self._first]!r}, and the data has {_words(samples[0])}. "
                "data.key chooses the column, and data.group tells a file's samples apart",
            )
        if absent:
            note(
                f"Passed over {len(absent):,} sample(s) with no row in {self.path}, "
                f"such as {_words(absent[0])}"
            )
        if unused:
            line = self._table.lines[unused[0]]
            note(f"{len(unused):,} row(s) of {self.path} name no sample, such as line {line}")


def _name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _endings(paths: Sequence[str]) -> dict[str, str]:
    """For each shorter ending of the paths, the one path that has it."""
    found: dict[str, set[str]] = {}
    for path in paths:
        parts = path.split("/")
        for start in range(1, len(parts)):
            found.setdefault("/".join(parts[start:]), set()).add(path)
    whole = set(paths)
    return {end: min(had) for end, had in found.items() if len(had) == 1 and end not in whole}


def _loosened(key: tuple[str, ...]) -> tuple[str, ...]:
    """Spreadsheets turn 007 into 7, data frames 7 into 7.0, and Windows ignores case."""
    return tuple(re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", part).casefold() for part in key)


def _words(sample: SampleName) -> str:
    return sample.file if sample.key is None else f"sample {sample.key} of {sample.file}"
