"""Every sample of a folder: parsed once into the cache, and joined with its row of the table."""

import functools
import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sparselight.utils.files import digest_of

from ..core.errors import DataError, note
from ..formats.guards import broken, reading
from ..formats.point_files import READERS
from ..formats.remarks import collecting, report
from ..formats.text import reading_text_as
from ..splits.digests import digest_of_sample
from ..splits.naming import overlay
from . import cache
from .cache import Entry, Parsed
from .cache_key import digest_of_code, is_users
from .folder import Folder
from .folder_structure import Source
from .items import Item, file_name
from .listing import TABLE_SUFFIXES
from .parallel import entries_of

_MAX_SHARED_BYTES = 2**26  # larger files are parsed one at a time, to spare the memory


@dataclass(eq=False)
class FileIndex:
    """Says where the cache has each sample, and what its place, its file and the table say of it.

    Attributes:
        parse: gives a file's samples as arrays.
        settings: all that `parse` depends on. A file is parsed again when their text changes.
        users_code: a digest of the user's classes that take part in `parse`, if any do.
    """

    folder: Folder
    parse: Callable[[Path], Parsed]
    settings: Any
    users_code: str | None
    cache_dir: Path

    @cached_property
    def entries(self) -> list[tuple[Source, Entry]]:
        """Each file that has samples, and where the cache keeps them."""
        sources = self.folder.sources
        made = self._parse_all([source.path for source in sources])
        progress = tqdm(made, "Reading", len(sources), unit="file", delay=0.5, leave=False)
        entries = list(zip(sources, progress, strict=True))
        report((source.path, entry.facts["remarks"]) for source, entry in entries)
        report_dropped([(source.path, entry.facts) for source, entry in entries])
        filled = [(source, entry) for source, entry in entries if entry.labels]
        if not filled:
            raise DataError(f"{self.folder.root} holds no samples")
        for source, entry in filled:
            if entry.facts.get("form") != filled[0][1].facts.get("form"):
                first = f"{filled[0][0].path} has {filled[0][1].facts['form']}"
                raise broken(source.path, f"it has {entry.facts['form']}, but {first}")
        return filled

    @property
    def facts(self) -> list[tuple[Path, dict[str, Any]]]:
        """Each file that has samples, and what parsing found out about it."""
        return [(source.path, entry.facts) for source, entry in self.entries]

    @cached_property
    def items(self) -> list[Item]:
        """Every sample. With a table, those that it has a row for."""
        items, folder = self.joined_with_table(), self.folder
        if not any(folder.patterns.values()):
            return items
        splits = overlay([item.split for item in items], [item.source.named for item in items])
        return [
            item._replace(split=split)
            for item, split in zip(items, splits, strict=True)
            if split or not folder.patterns["train"] or folder.is_kept(item.source.path)
        ]

    def joined_with_table(self) -> list[Item]:
        """Give the samples their rows of the table, and the splits that the data itself names."""
        items = [
            Item(source, entry, row, label, _own_split(source) or split)
            for source, entry in self.entries
            for row, (label, split) in enumerate(zip(entry.labels, entry.splits, strict=True))
        ]
        table, directory = self.folder.table, self.folder.directory
        if table is None:
            return items
        joined = []
        rows = table.rows_of([item.name_under(directory) for item in items])
        for item, row in zip(items, rows, strict=True):
            if row is not None:
                label = item.label if table.labels is None else table.labels[row] or "-1"
                split = item.split if table.splits is None else table.splits[row] or item.split
                joined.append(item._replace(label=label, split=split, table_row=row))
        return joined

    def content_digest(self) -> str | None:
        """Changes with the files' bytes, names or number, but not with where their folder is."""
        root, table = self.folder.root, self.folder.table_path
        if root is None:
            return None
        listing = [(file_name(source.path, root), entry.digest) for source, entry in self.entries]
        listing += [("table", digest_of([table]))] if table else []
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]

    def _parse_all(self, paths: Sequence[Path]) -> Iterator[Entry]:
        finder = self.folder.finder
        settings = (self.settings, self.folder.text_encoding, self.users_code)
        reader_digest = functools.cache(_digest_of_users_reader)

        def entry_of(path: Path) -> Entry:
            with _suspecting_a_table(path, paths), reading(path):
                files = [path, *finder.companions(path)]
                key = settings, sorted(filter(None, {reader_digest(f.suffix) for f in files}))
                return cache.cached(self.cache_dir, files, key, partial(self._parse_one, path))

        def may_share(path: Path) -> bool:
            # A user's code may keep state, and a spare cache belongs to one process.
            if self.users_code or not os.access(self.cache_dir, os.W_OK):
                return False
            return finder.is_fork_safe(path) and self.folder.size_of(path) < _MAX_SHARED_BYTES

        return entries_of(paths, entry_of, may_share)

    def _parse_one(self, path: Path) -> Parsed:
        with reading_text_as(self.folder.text_encoding), collecting() as remarks:
            records, facts = self.parse(path)
        if "digests" not in facts:
            facts = facts | {"digests": [digest_of_sample(record.arrays) for record in records]}
        return Parsed(records, facts | {"remarks": remarks})


def _own_split(source: Source) -> str | None:
    return None if source.split == source.named else source.split


def _digest_of_users_reader(suffix: str) -> str | None:
    read = READERS.find(suffix.lower().removeprefix("."))
    is_ours = read is None or (inspect.isfunction(read) and not is_users(read))
    return None if is_ours else digest_of_code(read)


@contextmanager
def _suspecting_a_table(path: Path, paths: Sequence[Path]) -> Iterator[None]:
    """Add advice to the error of a lone table, which more likely describes the other files."""
    try:
        yield
    except DataError as error:
        tables = [other for other in paths if other.suffix.lower() in TABLE_SUFFIXES]
        if tables != [path] or len(paths) == 1:
            raise
        advice = "If it lists classes or targets, name it with data.table; data.exclude skips it"
        raise DataError(f"{error}. {advice}") from error


def report_dropped(files: Sequence[tuple[Path, dict[str, Any]]]) -> None:
    if dropped := [(path, facts["dropped"]) for path, facts in files if facts.get("dropped")]:
        total = sum(count for _, count in dropped)
        where = f"{len(dropped):,} file(s), such as {dropped[0][0]}"
        note(f"Dropped {total:,} non-finite point(s) from {where}")
