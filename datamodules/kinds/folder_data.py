"""Finding the files of a data set, and parsing each of them once."""

import functools
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from tqdm import tqdm

from sparselight.utils.registry import users_arguments

from ..core.errors import DataError, note
from ..formats.guards import broken, reading
from ..formats.point_files import READERS
from ..formats.remarks import Remark, collecting, report
from ..formats.text import reading_text_as
from ..sources import cache
from ..sources.cache import Entry, Parsed
from ..sources.cache_key import digest_of_code, is_users
from ..sources.folder_structure import SPLITS, Source, arrange, listed_patterns
from ..sources.listing import TABLE_SUFFIXES, find_indexes, list_files, matches_any, without
from ..sources.parallel import entries_of
from .kind import DataKind

_LARGEST_SHARED = 2**26  # bytes; larger files are parsed one at a time, to spare the memory


class FolderData(DataKind):
    """The half of `FileData` that knows files, and nothing yet of samples and their classes.

    Args:
        path: a folder, or one file.
        train, val, test: patterns for the paths under it, such as `*_2024*`, or files that list
            them. Without them the splits come from the table, the layout or lists among the
            files, and otherwise from a stratified draw.
        published_splits: the same for each split, as a data set's makers chose them. These may
            match nothing. Each gives way to `train`, `val` or `test` of its own name.
        exclude: patterns for the paths that are no data.
        text_encoding: that of the text files without a byte-order mark, such as `cp1250`. By
            default UTF-8.
        cache_dir: by default `sparselight/data` in the user's cache folder.
    """

    suffixes: ClassVar[Sequence[str]] = ()

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        train: str | Sequence[str] | None = None,
        val: str | Sequence[str] | None = None,
        test: str | Sequence[str] | None = None,
        published_splits: Mapping[str, str | Sequence[str] | None] | None = None,
        exclude: str | Sequence[str] | None = None,
        text_encoding: str | None = None,
        cache_dir: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.path = None if path is None else Path(str(path)).expanduser()
        self.patterns = {"train": train, "val": val, "test": test}
        self.published_splits = _checked_splits(published_splits)
        self.exclude = listed_patterns(exclude)
        self.text_encoding = _checked_encoding(text_encoding)
        self.cache_dir = Path(str(cache_dir)).expanduser() if cache_dir else cache.default_folder()
        self._indexes: list[Path] = []  # the lists that were found among the files
        self._said: set[Remark] = set()

    def parse(self, path: Path) -> Parsed:
        raise NotImplementedError

    def parse_settings(self) -> Any:
        """Every setting that `parse` reads. A file is parsed again when they change."""
        return users_arguments(self)

    def companions(self, path: Path) -> list[Path]:
        """The other files that `parse` reads.

        Args:
            path: the file that it is given.
        """
        return []

    def accepts(self, path: Path) -> bool:
        """Whether a file in the folder is data.

        Args:
            path: the file.
        """
        return path.suffix.lower() in self.suffixes

    def find_files(self, root: Path) -> list[Path]:
        """The data files in a folder, without the table.

        Args:
            root: the folder, or one file.
        """
        if not root.exists():
            raise DataError(f"{root} does not exist")
        if not root.is_dir():
            return [root]
        files = [file for file in list_files(root) if not self._is_table(file)]
        if self.exclude:
            is_excluded = partial(matches_any, root, self.exclude)
            files = without(files, is_excluded, "file(s) that data.exclude names")
        with reading_text_as(self.text_encoding):
            found = self._data_among(root, files)
        if not found:
            advice = self._advice_on(files)
            raise DataError(f"{root} holds no files of a kind that this data setting reads{advice}")
        return found

    @cached_property
    def files(self) -> list[Path]:
        """The data files under `path`."""
        if self.path is None:
            raise DataError("data.path must name the folder that holds the data")
        return self.find_files(self.path)

    @cached_property
    def entries(self) -> list[tuple[Source, Entry]]:
        """Each file that has samples, and where the cache keeps them."""
        paths = [source.path for source in self._sources]
        kinds = (base for base in type(self).__mro__ if issubclass(base, FolderData))
        users_kinds = tuple(k for k in kinds if not k.__module__.startswith("sparselight."))
        users_code = users_kinds and digest_of_code(users_kinds, self)
        settings = (self.kind_name, self.parse_settings(), self.text_encoding, users_code)

        @functools.cache
        def reader_of(suffix: str) -> str | None:
            read = READERS.find(suffix.lower().removeprefix("."))
            is_ours = read is None or (inspect.isfunction(read) and not is_users(read))
            return None if is_ours else digest_of_code(read)

        def entry_of(path: Path) -> Entry:
            with _suspecting_a_table(path, paths), reading(path):
                files = [path, *self.companions(path)]
                key = settings, sorted(filter(None, {reader_of(file.suffix) for file in files}))
                return cache.cached(self.cache_dir, files, key, partial(self._parsed, path))

        def may_share(path: Path) -> bool:
            # A user's code may keep state, and a spare cache belongs to one process.
            is_possible = not users_code and os.access(self.cache_dir, os.W_OK)
            return is_possible and self._is_fork_safe(path) and self._size(path) < _LARGEST_SHARED

        made = entries_of(paths, entry_of, may_share)
        progress = tqdm(made, "Reading", len(paths), unit="file", delay=0.5, leave=False)
        entries = list(zip(self._sources, progress, strict=True))
        report((source.path, entry.facts["remarks"]) for source, entry in entries)
        report_dropped([(source.path, entry.facts) for source, entry in entries])
        filled = [(source, entry) for source, entry in entries if entry.labels]
        if not filled:
            raise DataError(f"{self.path} holds no samples")
        for source, entry in filled:
            if entry.facts.get("form") != filled[0][1].facts.get("form"):
                first = f"{filled[0][0].path} has {filled[0][1].facts['form']}"
                raise broken(source.path, f"it has {entry.facts['form']}, but {first}")
        return filled

    @cached_property
    def _sources(self) -> list[Source]:
        return self.arranged_sources()

    def arranged_sources(self) -> list[Source]:
        """The files that samples come from, with the split and the class that their place gives."""
        root, files = self.path or Path(), self._with_answers(self.files)
        with reading_text_as(self.text_encoding):
            return arrange(root, files, self.patterns, self.published_splits, self._indexes)

    def _without_indexes(self, files: Sequence[Path]) -> list[Path]:
        """For a kind that reads text, and would otherwise take a list of names for data."""
        patterns = (name for given in self.patterns.values() for name in listed_patterns(given))
        indexes = find_indexes(files, [os.path.basename(pattern) for pattern in patterns])
        self._indexes = sorted(indexes)
        return without(files, indexes.__contains__, "index file(s)")

    def _data_among(self, root: Path, files: Sequence[Path]) -> list[Path]:
        return without(files, lambda file: not self.accepts(file), "file(s) of other kinds")

    def _advice_on(self, files: Sequence[Path]) -> str:
        """The end of the message that none of these files is read."""
        return ""

    def _with_answers(self, files: Sequence[Path]) -> Sequence[Path]:
        """Without those files that are known to have nothing to learn from."""
        return files

    def _is_fork_safe(self, path: Path) -> bool:
        return True

    def _size(self, path: Path) -> int:
        return sum(f.stat().st_size for f in (self.companions(path) if path.is_dir() else [path]))

    def _parsed(self, path: Path) -> Parsed:
        with reading_text_as(self.text_encoding), collecting() as remarks:
            records, facts = self.parse(path)
        return Parsed(records, facts | {"remarks": remarks})

    @contextmanager
    def _reading_input(self, path: Path) -> Iterator[list[Remark]]:
        """Counts are printed for each file, and a statement only for the first."""
        with reading(path), reading_text_as(self.text_encoding), collecting() as remarks:
            yield remarks
        report([(path, [remark for remark in remarks if remark not in self._said])])
        self._said.update((words, count) for words, count in remarks if count == 0)

    def _is_table(self, path: Path) -> bool:
        return False


@contextmanager
def _suspecting_a_table(path: Path, paths: Sequence[Path]) -> Iterator[None]:
    """A lone table among files of other formats is more likely about them than one of them."""
    try:
        yield
    except DataError as error:
        tables = [other for other in paths if other.suffix.lower() in TABLE_SUFFIXES]
        if tables != [path] or len(paths) == 1:
            raise
        advice = "If it lists classes or targets, name it with data.table; data.exclude skips it"
        raise DataError(f"{error}. {advice}") from error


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


def report_dropped(files: Sequence[tuple[Path, dict[str, Any]]]) -> None:
    if dropped := [(path, facts["dropped"]) for path, facts in files if facts.get("dropped")]:
        total = sum(count for _, count in dropped)
        where = f"{len(dropped):,} file(s), such as {dropped[0][0]}"
        note(f"Dropped {total:,} non-finite point(s) from {where}")
