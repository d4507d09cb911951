"""The data files under a path, and the table that goes with them. No data file is read here."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from ..core.errors import DataError, note
from ..formats.text import reading_text_as
from .finding import Finder
from .folder_structure import Patterns, Source, arrange, listed_patterns
from .listing import find_indexes, list_files, matches_any, without
from .sample_table import SampleTable
from .target_columns import TargetColumns


class TableColumns(NamedTuple):
    """Which columns of the table are in use."""

    key: str | None
    label: str | None
    targets: TargetColumns
    group: str | None
    classes: Sequence[str] | None


@dataclass(eq=False)
class Folder:
    """Lists a data set's files, each with the split and the class that its place gives it.

    Attributes:
        root: a folder or one file. None for the data of a saved model, which only predicts.
        patterns, published_splits: the user's and the publishers' patterns for each split.
        table_name: the table's path, in the folder or from the working one.
        keeps: whether a file, by its path, is wanted even if no split names it.
    """

    root: Path | None
    finder: Finder
    patterns: Patterns
    published_splits: Mapping[str, Sequence[str]]
    exclude: Sequence[str]
    text_encoding: str | None
    table_name: Path | None
    table_columns: TableColumns
    keeps: Callable[[Path, Path], bool]
    _lists: list[Path] = field(default_factory=list)  # of names, found among the files

    @property
    def directory(self) -> Path:
        """The folder from which the files' names count."""
        root = self.root or Path()
        return root.parent if root.is_file() else root

    def find_files(self, root: Path) -> list[Path]:
        """List the data files in any folder, without the table. One file stands for itself."""
        self.finder.prepare(root)
        if not root.exists():
            raise DataError(f"{root} does not exist")
        if not root.is_dir():
            return [root]
        table = self.table_name and self.table_name.name
        files = [file for file in list_files(root) if file.name != table]
        if self.exclude:
            is_excluded = partial(matches_any, root, self.exclude)
            files = without(files, is_excluded, "file(s) that data.exclude names")
        with reading_text_as(self.text_encoding):
            found = self.finder.data_among(root, files, self._drop_lists)
        if not found:
            advice = self.finder.advice_on(files)
            raise DataError(f"{root} holds no files of a kind that this data setting reads{advice}")
        return found

    @cached_property
    def files(self) -> list[Path]:
        """The data files under `root`."""
        if self.root is None:
            raise DataError("data.path must name the folder that holds the data")
        return self.find_files(self.root)

    @cached_property
    def sources(self) -> list[Source]:
        """The files that samples come from. Where training is named, others are passed over."""
        sources = self.arranged()
        table_may_name_them = self.patterns["train"] and self.table and self.table.splits
        if table_may_name_them or all(source.split != "train" for source in sources):
            return sources
        unnamed = {s.path: None for s in sources if not (s.split or self.is_kept(s.path))}
        if unnamed:
            what = "file(s) that no pattern matches or list names"
            note(f"Passed over {len(unnamed):,} {what}, such as {next(iter(unnamed))}")
        return [source for source in sources if source.path not in unnamed]

    def arranged(self) -> list[Source]:
        """Give every file that may have labels its split and its class."""
        root, files = self.root or Path(), self.finder.drop_unlabelled(self.files)
        with reading_text_as(self.text_encoding):
            return arrange(root, files, self.patterns, self.published_splits, self._lists)

    def is_kept(self, path: Path) -> bool:
        return self.keeps(path, self.directory)

    @cached_property
    def table_path(self) -> Path | None:
        if self.table_name is None:
            return None
        places = [self.directory / self.table_name, self.table_name]
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise DataError(f"the table {places[0]} does not exist; data.table names it")
        return found

    @cached_property
    def table(self) -> SampleTable | None:
        if self.table_path is None:
            return None
        with reading_text_as(self.text_encoding):
            key, label, targets, group, classes = self.table_columns
            finds_label = not targets.replace_classes
            return SampleTable(
                self.table_path, key, label, targets.columns, group, classes, finds_label
            )

    @property
    def portable_table_name(self) -> str | None:
        """The table's path for a model file, which names no place outside the data's folder."""
        if self.table_name is None:
            return None
        whole = Path(os.path.abspath(self.directory / self.table_name))
        folder = Path(os.path.abspath(self.directory))
        return whole.relative_to(folder).as_posix() if whole.is_relative_to(folder) else whole.name

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the files' names and sizes, for models without a record of their samples."""
        paths = [] if self.root is None else [*self.files, *filter(None, [self.table_path])]
        listing = repr([(path.name, self.size_of(path)) for path in paths])
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16]

    def size_of(self, path: Path) -> int:
        """The bytes of a file, or of the files of a folder that is one sample."""
        files = self.finder.companions(path) if path.is_dir() else [path]
        return sum(file.stat().st_size for file in files)

    def _drop_lists(self, files: Sequence[Path]) -> list[Path]:
        patterns = (name for given in self.patterns.values() for name in listed_patterns(given))
        lists = find_indexes(files, [os.path.basename(pattern) for pattern in patterns])
        self._lists = sorted(lists)
        return without(files, lists.__contains__, "index file(s)")
