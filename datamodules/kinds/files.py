"""Samples from a folder's files, with their classes, their targets and their splits."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.utils.files import digest_of

from ..core.errors import DataError, note
from ..core.samples import Array, Sample, with_targets
from ..core.targets import Target, Values
from ..formats.guards import broken
from ..formats.text import reading_text_as
from ..sources.cache import Parsed, Record
from ..sources.folder_structure import SPLITS, Source, class_name, natural_key
from ..sources.items import Item as Item
from ..sources.items import ListedSample, file_name, ids_of, list_splits, together_keys
from ..sources.records import record_of, sample_of
from ..sources.sample_table import SampleTable
from ..splits.digests import digest_of_sample, digest_of_text, with_texts_digested
from ..splits.division import Candidates, Division, Draws, Rule, afresh
from ..splits.naming import overlay
from ..splits.record import SampleId, SplitRecord
from ..splits.splitting import Splits, Subset, checked_fraction
from .folder_data import FolderData, report_dropped
from .inputs import Input


class FileData(FolderData):
    """Parses each file once into a cache, and loads samples from there as batches need them.

    A kind of your own sets `suffixes` and defines `read`.

    Args:
        test_fraction: the share drawn for testing if the data names no splits.
        together: what a draw keeps on one side, besides copies: `folder`, a column of the table,
            or a regular expression for the part of their paths that such samples share. `auto`
            is one writer's drawings and one sequence's frames, and None is nothing more.
        classes: the class names in order. By default, those found.
        table: a CSV file with a row for each file or sample, in `path` or elsewhere. Its column
            `split`, if it has one, names the splits.
        key: its column that names the files or samples. By default `file`, `sample` or the first.
        label: its column of classes. By default `label` or `class`, unless there are `targets`.
        targets: its columns of real values. An empty cell is a missing value.
    """

    loads_folds = True

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        test_fraction: float = 0.15,
        together: str | None = "auto",
        classes: Sequence[str] | None = None,
        table: str | Path | None = None,
        key: str | None = None,
        label: str | None = None,
        targets: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, **options)
        self.test_fraction = checked_fraction("test_fraction", test_fraction)
        self.together = str(together) if together else None
        self._rule: Rule = afresh
        self._earlier, self._keeps_earlier_files = SplitRecord(), False
        self._divided: tuple[Candidates, Division] | None = None
        self.given_classes = None if classes is None else [class_name(str(n)) for n in classes]
        self.table = None if table is None else Path(str(table)).expanduser()
        self.key, self.label, self.targets = key, label, listed_names("targets", targets)
        if "label" in self.targets:
            raise DataError("data.targets: the name label is kept for classes; rename that column")

    # What a subclass defines.

    def read(self, path: Path) -> Iterable[Sample]:
        """The samples of a file.

        A sample's `label` is the name of its class, or -1 to take that from the folder or the
        table. Labels for each point are numbers of `classes`.

        Args:
            path: the file.
        """
        raise NotImplementedError

    def parse(self, path: Path) -> Parsed:
        """The arrays to cache for a file. With `make_sample`, a way to keep less than `read` gives.

        Args:
            path: the file.
        """
        records = [record_of(sample) for sample in self.read(path)]
        forms = {
            ", ".join(f"{key} {list(array.shape[1:])}" for key, array in record.arrays.items())
            for record in records
        }
        if len(forms) > 1:
            raise broken(path, f"its samples differ in form: {' and '.join(sorted(forms)[:2])}")
        form = forms.pop() if forms else ""
        return Parsed(
            records, {"form": form, "needs_no_class": "target:" in form or "labels" in form}
        )

    def make_sample(self, arrays: dict[str, Array], label: int) -> Any:
        """A sample from the cache.

        Args:
            arrays: what `parse` gave for it.
            label: the number of its class, or -1.
        """
        return sample_of(arrays, label)

    # The table, and the samples' places in the cache.

    @cached_property
    def table_path(self) -> Path | None:
        """The table: in the data's folder, or else from the working one."""
        if self.table is None:
            return None
        places = [self._folder / self.table, self.table]
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise DataError(f"the table {places[0]} does not exist; data.table names it")
        return found

    @cached_property
    def sample_table(self) -> SampleTable | None:
        """The table's content."""
        if self.table_path is None:
            return None
        with reading_text_as(self.text_encoding):
            return SampleTable(
                self.table_path, self.key, *self._table_columns(), classes=self.given_classes
            )

    @cached_property
    def items(self) -> list[Item]:
        """Every sample. With a table, those that it has a row for."""
        items = self._joined_items()
        if not any(self.patterns.values()):
            return items
        splits = overlay([item.split for item in items], [item.source.named for item in items])
        return [
            item._replace(split=split)
            for item, split in zip(items, splits, strict=True)
            if split or not self.patterns["train"] or self._is_kept(item.source.path)
        ]

    def _joined_items(self) -> list[Item]:
        """The samples with the table's rows, in the splits that the data itself names."""
        items = [
            Item(source, entry, row, label, self._own_split(source) or split)
            for source, entry in self.entries
            for row, (label, split) in enumerate(zip(entry.labels, entry.splits, strict=True))
        ]
        table = self.sample_table
        self._check_supervision(table)
        if table is None:
            return items
        joined = []
        for item, row in zip(
            items, table.rows_of([item.name_under(self._folder) for item in items]), strict=True
        ):
            if row is None:
                continue
            label = item.label if table.labels is None else table.labels[row] or "-1"
            split = item.split if table.splits is None else table.splits[row] or item.split
            joined.append(item._replace(label=label, split=split, table_row=row))
        return joined

    @staticmethod
    def _own_split(source: Source) -> str | None:
        return None if source.split == source.named else source.split

    @cached_property
    def _sources(self) -> list[Source]:
        """Where training is named, the files of no split are passed over."""
        sources = super()._sources
        table_may_name_them = (
            self.patterns["train"] and self.sample_table and self.sample_table.splits
        )
        if table_may_name_them or all(source.split != "train" for source in sources):
            return sources
        unnamed = {s.path: None for s in sources if not (s.split or self._is_kept(s.path))}
        if unnamed:
            what = "file(s) that no pattern matches or list names"
            note(f"Passed over {len(unnamed):,} {what}, such as {next(iter(unnamed))}")
        return [source for source in sources if source.path not in unnamed]

    def _parsed(self, path: Path) -> Parsed:
        records, facts = super()._parsed(path)
        return Parsed(records, facts | self._sample_facts(records, facts))

    def _sample_facts(self, records: Sequence[Record], facts: Mapping[str, Any]) -> dict[str, Any]:
        """What dividing a file's samples needs of them, to be cached with the file."""
        digests = []
        for arrays in (record.arrays for record in records):
            if facts.get("texts"):
                names = getattr(self, "features", ())
                arrays = arrays | {
                    "features": with_texts_digested(arrays["features"], names, facts["texts"])
                }
            digests.append(digest_of_sample(arrays))
        return {"digests": digests}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the files' names and sizes, for models without a record of their samples."""
        sources = [] if self.path is None else [*self.files, *filter(None, [self.table_path])]
        listing = repr([(path.name, self._size(path)) for path in sources])
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16]

    def content_digest(self) -> str | None:
        """Changes with the files' bytes, names or number, but not with where their folder is."""
        if self.path is None:
            return None
        listing = [
            (class_name(source.path.relative_to(self.path).as_posix()), entry.digest)
            for source, entry in self.entries
        ]
        listing += [("table", digest_of([self.table_path]))] if self.table_path else []
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]

    # The samples.

    def load(self) -> Splits:
        classes, labels = self._numbered_labels()
        samples = _CachedSamples(self, labels)
        rows = self.divide(labels, [item.split for item in self.items])
        train, val, test = (Subset(samples, part) for part in rows)
        return Splits(train, val, test, classes)

    def sample_at(self, item: Item, label: int) -> Any:
        """One sample with the table's targets.

        Args:
            item: one of `items`.
            label: the number of its class, or -1.
        """
        sample = self.make_sample(item.entry.arrays(item.row), label)
        targets = self.table_targets(item)
        return with_targets(sample, targets) if targets else sample

    def table_targets(self, item: Item) -> dict[str, Target]:
        """The real values of a sample's row in the table.

        Args:
            item: one of `items`.
        """
        columns = self.sample_table.values if self.sample_table else {}
        return {name: Values(column[item.table_row]) for name, column in columns.items()}

    def class_names(self, found: set[str]) -> list[str]:
        """The classes in the order of their numbers.

        Args:
            found: the names that the samples have.
        """
        found = found - {"-1"}
        if self.given_classes is None:
            return sorted(found, key=natural_key)
        if strangers := sorted(found - set(self.given_classes)):
            known = ", ".join(self.given_classes)[:200]
            raise DataError(f"the data has the class {strangers[0]!r}, which is not among {known}")
        return self.given_classes

    def divide(self, labels: Array, splits: Sequence[str | None]) -> list[Array]:
        """The rows of each split. One that the data does not name is drawn from training.

        Args:
            labels: `[samples]` classes, which a draw keeps in proportion.
            splits: the split that the data names for each sample, or None.
        """
        # The last division is kept, since its notes must not be made twice.
        if self._divided is None or not np.array_equal(self._divided[0].labels, labels):
            samples = self._candidates(labels, splits)
            draws = Draws(
                self.val_fraction, self.test_fraction, self.split_seed, self.folds, self.fold
            )
            rule = self._rule if self._knows_samples(len(labels)) else afresh
            self._divided = samples, rule(samples, draws)
        return [self._divided[1].rows_of(split) for split in SPLITS]

    def divide_by(
        self, rule: Rule, earlier: SplitRecord | None = None, keep_files: bool = False
    ) -> None:
        """Have the splits follow a model's. Call it before the data is loaded.

        Args:
            rule: gives each sample its split.
            earlier: the model's record, which `split_record` then includes.
            keep_files: pass over no file that the record names.
        """
        self._rule, self._earlier = rule, earlier or SplitRecord()
        self._keeps_earlier_files = keep_files

    @property
    def split_record(self) -> SplitRecord | None:
        """Each sample's split, by digests. None until the samples are divided."""
        if self._divided is None or not self._knows_samples(len(self._divided[0].labels)):
            return None
        samples, division = self._divided
        return division.record(samples.ids).including(self._earlier)

    def split_listing(self) -> list[ListedSample]:
        """The split of each file or sample, by its name. Empty until they are divided."""
        if self._divided is None or self.path is None or self.split_record is None:
            return []
        return list_splits(self.items, self._folder, self._divided[1])

    def _knows_samples(self, count: int) -> bool:
        """Whether the samples to divide are ours. A user's `load` may have made others."""
        return "entries" in vars(self) and count == len(self.items)

    def _candidates(self, labels: Array, splits: Sequence[str | None]) -> Candidates:
        if not self._knows_samples(len(labels)):
            ids = [SampleId(str(row), "", "", row) for row in range(len(labels))]
            return Candidates(ids, splits, labels, [None] * len(labels), "sample {}".format)
        items, folder = self.items, self._folder
        keys = together_keys(items, folder, self.sample_table, self.together)
        asked = [split for split, given in self.patterns.items() if given]
        name_of = partial(_described, items, folder)
        return Candidates(ids_of(items, folder), splits, labels, keys, name_of, asked)

    def _is_kept(self, path: Path) -> bool:
        return (
            self._keeps_earlier_files
            and digest_of_text(file_name(path, self._folder)) in self._earlier.names
        )

    # What a model records, and its input.

    def encoding_settings(self) -> dict[str, Any]:
        table = self.table
        if table is not None:  # a model file names no place outside the data's folder
            whole, folder = (Path(os.path.abspath(p)) for p in (self._folder / table, self._folder))
            table = whole.relative_to(folder) if whole.is_relative_to(folder) else Path(table.name)
        return super().encoding_settings() | {
            "table": table and table.as_posix(),
            "key": self.key,
            "label": self.label,
            "targets": self.targets or None,
            "exclude": _relative(self.exclude) or None,
            "text_encoding": self.text_encoding,
        }

    def split_settings(self) -> dict[str, Any]:
        published = {split: _relative(given) for split, given in self.published_splits.items()}
        return super().split_settings() | {
            "test_fraction": self.test_fraction,
            "fingerprint": self.fingerprint,
            "published_splits": published or None,
        }

    def encoding(self) -> dict[str, Any]:
        encoding, record = super().encoding(), self.split_record
        return encoding | {"samples": record and record.to_plain()}

    def input_from_file(self, path: Path) -> Input:
        with self._reading_input(path):
            records, facts = self.parse(path)
        report_dropped([(path, facts)])
        samples = [self.make_sample(record.arrays, -1) for record in records]
        if self.table is None:
            return Input(samples)
        return Input(samples, [record.key or str(row) for row, record in enumerate(records)])

    @property
    def _folder(self) -> Path:
        path = self.path or Path()
        return path.parent if path.is_file() else path

    def _is_table(self, path: Path) -> bool:
        return self.table is not None and path.name == self.table.name

    def _table_columns(self) -> tuple[str | None, Sequence[str], str | None]:
        """The table's label, its targets, and the field that tells a file's samples apart."""
        return self.label, self.targets, None

    def _check_supervision(self, table: SampleTable | None) -> None:
        if table is not None:
            for name in self.targets:
                table.require(name)
        elif self.targets or self.label or self.key:
            raise DataError("data.targets, data.label and data.key name columns of data.table")

    def _numbered_labels(self) -> tuple[list[str], Array]:
        """The classes, and the number of each item's."""
        names = [self._class_of(item) for item in self.items]
        classes = self.class_names(set(names))
        numbers = {name: number for number, name in enumerate(classes)} | {"-1": -1}
        return classes, np.array([numbers[name] for name in names])

    def _found_classes(self, split: str) -> set[str]:
        samples = getattr(self.splits, split)
        if isinstance(samples, Subset) and isinstance(samples.samples, _CachedSamples):
            labels = np.unique(samples.samples.labels[samples.rows])
            if labels.max(initial=-1) >= 0:  # or else the labels are at the points
                return {self.classes[label] for label in labels if label >= 0}
        return super()._found_classes(split)

    def _advice_on_one_class(self, name: str) -> str:
        if self.path is None or not (self.path / name).is_dir():
            return super()._advice_on_one_class(name)
        return f"a class is the first folder under data.path, so try data.path={self.path / name}"

    def _class_of(self, item: Item) -> str:
        if self.targets and self.label is None:
            return "-1"
        if item.label is None and item.entry.facts.get("needs_no_class"):
            return "-1"
        if item.label is None and item.source.folder is None and self.sample_table is not None:
            columns = ", ".join(self.sample_table.columns)[:200]
            raise broken(
                self.sample_table.path,
                f"say which of its columns to learn, with data.label or data.targets: {columns}",
            )
        if item.label is None and item.source.folder is None:
            raise broken(
                item.source.path,
                "it names no class; put it in a folder named after one, or give data.table with "
                "data.label or data.targets",
            )
        return class_name(item.label or item.source.folder or "")

    def __getstate__(self) -> dict[str, Any]:
        # Spawned loader workers get this object through its samples, and need no trainer.
        return {**vars(self), "trainer": None}


class _CachedSamples:
    def __init__(self, data: FileData, labels: Array) -> None:
        self.data, self.labels = data, labels

    def __getitem__(self, row: int) -> Any:
        return self.data.sample_at(self.data.items[row], int(self.labels[row]))


def _described(items: Sequence[Item], folder: Path, row: int) -> str:
    return items[row].described(folder)


def _relative(patterns: Sequence[str]) -> list[str]:
    """The patterns that name no place outside the data's folder, as a model file must not."""
    return [
        pattern
        for pattern in patterns
        if not (os.path.isabs(pattern) or pattern.startswith("~") or ".." in Path(pattern).parts)
    ]


def listed_names(setting: str, names: str | Sequence[str] | None) -> list[str]:
    """A setting with one name or a list of them, as a list."""
    listed = [names] if isinstance(names, str | int) else list(names or ())
    if len(set(listed)) < len(listed):
        raise DataError(f"data.{setting} has a name twice: {listed}")
    return [str(name) for name in listed]
