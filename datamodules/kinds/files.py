"""The base of the kinds of data that are read from files."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from sparselight.utils.containers import with_plain_arguments
from sparselight.utils.registry import users_arguments

from ..core.errors import DataError
from ..core.samples import Array, Sample, with_targets
from ..encoders.grid import is_auto
from ..formats.guards import broken
from ..sources import cache
from ..sources.cache import Parsed
from ..sources.cache_key import digest_of_code
from ..sources.finding import Finder
from ..sources.folder import Folder, TableColumns
from ..sources.folder_structure import SPLITS, class_name, listed_patterns, natural_key
from ..sources.index import FileIndex, report_dropped
from ..sources.items import Item, ListedSample, list_splits
from ..sources.records import form_of, record_of, sample_of
from ..sources.splitter import Splitter, candidates_of
from ..sources.target_columns import TargetColumns
from ..splits.division import Candidates, Draws
from ..splits.splitting import Splits, Subset, checked_fraction
from .inputs import Input, InputRemarks
from .kind import DataKind


class FileData(DataKind):
    """Parses each file once into a cache, and loads samples from there as batches need them.

    A kind of your own sets `suffixes` and defines `read`.

    Args:
        path: a folder, or one file.
        train, val, test: patterns for the paths under it, such as `*_2024*`, or files that list
            them. Without them the splits come from the table, the layout or lists among the
            files, and otherwise from a stratified draw.
        published_splits: the same for each split, as a data set's makers chose them. These may
            match nothing. Each gives way to `train`, `val` or `test` of its own name.
        test_fraction: the share drawn for testing if the data names no splits.
        together: what a draw keeps on one side, besides copies: `folder`, a column of the table,
            or a regular expression for the part of their paths that such samples share. `auto`
            is one writer's drawings and one sequence's frames, and None is nothing more.
        exclude: patterns for the paths that are no data.
        text_encoding: that of the text files without a byte-order mark, such as `cp1250`. By
            default UTF-8.
        cache_dir: by default `sparselight/data` in the user's cache folder.
        classes: the class names in order. By default, those found.
        table: a CSV file with a row for each file or sample, in `path` or elsewhere. Its column
            `split`, if it has one, names the splits.
        key: its column that names the files or samples. By default `file`, `sample` or the first.
        label: its column of classes. By default `label` or `class`, unless there are `targets`.
            With `auto`, classes are found as usual also then.
        targets: its columns of real values. An empty cell is a missing value.
        vectors: targets that turn with the points, each with its column for each axis, as in
            `{"dipole": ["mx", "my", "mz"]}`.

    Attributes:
        splitter: divides the samples. To follow a model's splits, replace it before loading.
    """

    suffixes: ClassVar[Sequence[str]] = ()
    _forks_safely = True
    loads_folds = True

    @with_plain_arguments
    def __init__(
        self,
        path: str | Path | None = None,
        *,
        train: str | Sequence[str] | None = None,
        val: str | Sequence[str] | None = None,
        test: str | Sequence[str] | None = None,
        published_splits: Mapping[str, str | Sequence[str] | None] | None = None,
        test_fraction: float = 0.15,
        together: str | None = "auto",
        exclude: str | Sequence[str] | None = None,
        text_encoding: str | None = None,
        cache_dir: str | Path | None = None,
        classes: Sequence[str] | None = None,
        table: str | Path | None = None,
        key: str | None = None,
        label: str | None = None,
        targets: str | Sequence[str] | None = None,
        vectors: Mapping[str, Sequence[str]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.path = None if path is None else Path(str(path)).expanduser()
        self.patterns = {"train": train, "val": val, "test": test}
        self.published_splits = _checked_splits(published_splits)
        self.test_fraction = checked_fraction("test_fraction", test_fraction)
        self.together = str(together) if together else None
        self.exclude = listed_patterns(exclude)
        self.text_encoding = _checked_encoding(text_encoding)
        self.cache_dir = Path(str(cache_dir)).expanduser() if cache_dir else cache.default_folder()
        self.given_classes = None if classes is None else [class_name(str(n)) for n in classes]
        self.table = None if table is None else Path(str(table)).expanduser()
        self.key, self.label = key, None if is_auto(label) else label
        self.targets = TargetColumns.given(targets, vectors, beside_classes=is_auto(label))
        self.splitter = Splitter()
        self._remarks = InputRemarks(self.text_encoding)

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
        forms = set(map(form_of, records))
        if len(forms) > 1:
            raise broken(path, f"its samples differ in form: {' and '.join(sorted(forms)[:2])}")
        form = forms.pop() if forms else ""
        has_targets = "the target" in form or "labels" in form
        return Parsed(records, {"form": form, "needs_no_class": has_targets})

    def parse_settings(self) -> Any:
        """Every setting that `parse` reads. A file is parsed again when they change."""
        return users_arguments(self)

    def make_sample(self, arrays: dict[str, Array], label: int) -> Any:
        """A sample from the cache.

        Args:
            arrays: what `parse` gave for it.
            label: the number of its class, or -1.
        """
        return sample_of(arrays, label)

    # The parts. Each is made from the settings when it is first needed.

    @cached_property
    def finder(self) -> Finder:
        """Tells this kind's files from others."""
        return Finder(self.suffixes)

    @cached_property
    def folder(self) -> Folder:
        """The files under `path`, and the table."""
        return Folder(
            self.path,
            self.finder,
            self.patterns,
            self.published_splits,
            self.exclude,
            self.text_encoding,
            self.table,
            self._table_columns(),
            self._keeps,
        )

    @cached_property
    def index(self) -> FileIndex:
        """The samples of those files, in the cache."""
        kinds = (base for base in type(self).__mro__ if issubclass(base, FileData))
        users = tuple(kind for kind in kinds if not kind.__module__.startswith("sparselight."))
        code = digest_of_code(users, self) if users else None
        settings = (self.kind_name, self.parse_settings())
        return FileIndex(self.folder, self.parse, settings, code, self.cache_dir)

    def __copy__(self) -> "FileData":
        """Data with the same settings that lists its files by itself."""
        other = object.__new__(type(self))
        vars(other).update({k: v for k, v in vars(self).items() if k not in ("folder", "index")})
        other.finder = copy.copy(self.finder)
        return other

    def __getstate__(self) -> dict[str, Any]:
        # Spawned loader workers get this object through its samples, and need no trainer.
        return {**vars(self), "trainer": None}

    def _table_columns(self) -> TableColumns:
        return TableColumns(self.key, self.label, self.targets, None, self.given_classes)

    def _keeps(self, path: Path, directory: Path) -> bool:
        return self.splitter.keeps(path, directory)

    # The samples.

    def load(self) -> Splits:
        classes, labels = self._numbered_labels()
        samples = _CachedSamples(self, labels)
        rows = self._divide(candidates_of(self.index, labels, self.together))
        train, val, test = (Subset(samples, part) for part in rows)
        return Splits(train, val, test, classes)

    def sample_at(self, item: Item, label: int) -> Any:
        """One sample with the table's targets.

        Args:
            item: one of the index's.
            label: the number of its class, or -1.
        """
        sample = self.make_sample(item.entry.arrays(item.row), label)
        targets = self.targets.of_sample(item, self.folder.table, {})
        return with_targets(sample, targets) if targets else sample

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

    @property
    def has_files(self) -> bool:
        """False for the data of a saved model, which only predicts."""
        return self.path is not None

    def require_path(self) -> None:
        """Refuse a `path` that does not exist, before anything is read or downloaded into it."""
        if self.path and not self.path.exists():
            raise DataError(f"{self.path} does not exist")

    def named_splits(self) -> list[str | None]:
        """The split that the data or the user names for each file."""
        return [source.split for source, _ in self.index.entries]

    def content_digest(self) -> str | None:
        return None if self.path is None else self.index.content_digest()

    def split_listing(self) -> list[ListedSample]:
        """The split of each file or sample, by its name. Empty until they are divided."""
        if self.path is None or self.splitter.division is None:
            return []
        return list_splits(self.index.items, self.folder.directory, self.splitter.division)

    def _divide(self, samples: Candidates) -> list[Array]:
        draws = Draws(self.val_fraction, self.test_fraction, self.split_seed, self.folds, self.fold)
        return self.splitter.divide(samples, draws)

    def _numbered_labels(self) -> tuple[list[str], Array]:
        """Give the classes, and the number of each sample's."""
        items = self.index.items
        self._check_table()
        names = list(map(self._class_of, items))
        classes = self.class_names(set(names))
        numbers = {name: number for number, name in enumerate(classes)} | {"-1": -1}
        return classes, np.array([numbers[name] for name in names])

    def _check_table(self) -> None:
        """Refuse settings that name a column which no table has."""
        if table := self.folder.table:
            for name in self.targets.columns:
                table.require(name)
        elif self.targets.columns or self.label or self.key:
            raise DataError("data.targets, data.label and data.key name columns of data.table")

    def _class_of(self, item: Item) -> str:
        if self.targets.replace_classes and self.label is None:
            return "-1"
        if item.label is None and item.entry.facts.get("needs_no_class"):
            return "-1"
        if item.label is None and item.source.folder is None:
            if table := self.folder.table:
                columns = ", ".join(table.columns)[:200]
                advice = "say which of its columns to learn, with data.label or data.targets"
                raise broken(table.path, f"{advice}: {columns}")
            raise broken(
                item.source.path,
                "it names no class; put it in a folder named after one, or give data.table with "
                "data.label or data.targets",
            )
        return class_name(item.label or item.source.folder or "")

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

    # What a model records, and its input.

    def encoding_settings(self) -> dict[str, Any]:
        return super().encoding_settings() | {
            "table": self.folder.portable_table_name,
            "key": self.key,
            "label": self.label,
            **self.targets.settings,
            "exclude": _relative(self.exclude) or None,
            "text_encoding": self.text_encoding,
        }

    def split_settings(self) -> dict[str, Any]:
        published = {split: _relative(given) for split, given in self.published_splits.items()}
        return super().split_settings() | {
            "test_fraction": self.test_fraction,
            "fingerprint": self.folder.fingerprint,
            "published_splits": published or None,
        }

    def encoding(self) -> dict[str, Any]:
        encoding, record = super().encoding(), self.splitter.record
        return encoding | {"samples": record and record.to_plain()}

    def input_from_file(self, path: Path) -> Input:
        with self._remarks.reading(path):
            records, facts = self.parse(path)
        report_dropped([(path, facts)])
        samples = [self.make_sample(record.arrays, -1) for record in records]
        if self.table is None:
            return Input(samples)
        return Input(samples, [record.key or str(row) for row, record in enumerate(records)])


class _CachedSamples:
    def __init__(self, data: FileData, labels: Array) -> None:
        self.data, self.labels = data, labels

    def __getitem__(self, row: int) -> Any:
        return self.data.sample_at(self.data.index.items[row], int(self.labels[row]))


def _relative(patterns: Sequence[str]) -> list[str]:
    """Keep the patterns that name no place outside the data's folder, as a model file must not."""
    return [
        pattern
        for pattern in patterns
        if not (os.path.isabs(pattern) or pattern.startswith("~") or ".." in Path(pattern).parts)
    ]


def _checked_splits(splits: Any) -> dict[str, list[str]]:
    if not isinstance(splits or {}, Mapping) or set(splits or ()) - set(SPLITS):
        raise DataError(
            f"data.published_splits gives patterns for train, val and test, got {splits!r}"
        )
    return {split: listed_patterns(given) for split, given in (splits or {}).items()}


def _checked_encoding(name: Any) -> str | None:
    if name is None:
        return None
    try:
        "".encode(str(name))
    except (LookupError, UnicodeError):
        raise DataError(f"data.text_encoding must be one such as cp1250, got {name!r}") from None
    return str(name)
