"""Parsed files on disk, from which single samples load without the rest.

An entry carries a checksum, which is verified when a run first finds it. From then on the run
accepts only that content, whatever other runs do to the cache.
"""

import hashlib
import os
import struct
import tempfile
import uuid
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sparselight.utils.files import digest_of

from .cache_file import MappedEntry, Place, checksum_of, read_description, read_footer, write_entry
from .errors import DataError, note
from .samples import Array

_VERSION = 6  # raise it when a reader's results change
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, struct.error)
_MOST_OPEN = 128  # each holds a file descriptor


class Record(NamedTuple):
    """One sample as its file gives it. The records of a file have the same keys."""

    arrays: dict[str, Any]  # an array, or a `Spool` of bytes
    label: str | None = None
    split: str | None = None
    key: str | None = None  # its name within the file


class Parsed(NamedTuple):
    records: Sequence[Record]
    facts: dict[str, Any]  # what the index needs to know, such as the count of dropped points


class _FileState(NamedTuple):
    """Changes when a file is written to or replaced."""

    inode: int
    size: int
    modified: int


class Entry(NamedTuple):
    """A parsed file in the cache."""

    location: str
    source: str  # the file that was parsed
    checksum: str
    verified: _FileState  # of the entry, when its checksum was verified
    digest: str  # of the source's bytes and its companions', so the same on any machine
    labels: list[str | None]
    splits: list[str | None]
    keys: list[str | None]
    facts: dict[str, Any]
    places: dict[str, Place]

    def arrays(self, row: int, only: str | None = None) -> dict[str, Array]:
        mapped = self._mapped()
        wanted = [key for key in self.places if only in (None, key)]
        return {key: mapped.array(self.places[key], row) for key in wanted}

    def spans(self, row: int, key: str, spans: Sequence[tuple[int, int]]) -> bytes:
        """Some ranges of the bytes of one array, joined."""
        return self._mapped().spans(self.places[key], row, spans)

    def _mapped(self) -> MappedEntry:
        try:
            mapped, state = _open(self.location, self.checksum, self.verified)
            _check_unwritten(self.location, state)
        except _UNREADABLE as error:
            raise DataError(
                f"{self.source} was changed, or its entry in the cache was removed or damaged, "
                "while this run was using it"
            ) from error
        return mapped


def default_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "sparselight", "data")


def cached(
    folder: Path, files: Sequence[Path], settings: Any, parse: Callable[[], Parsed]
) -> Entry:
    """The entry of `files[0]`, parsed again if it is damaged, or a file or a setting changed.

    If it is a folder, the other `files` are its content.
    """
    identity = repr((_VERSION, str(files[0].resolve()), settings))
    name = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32] + ".entry"
    stamp = _stamp(files)
    if entry := _look_up(folder / name, files[0], stamp):
        return entry
    parsed = parse()
    digest = digest_of(file for file in files if not file.is_dir())[:32]
    write = partial(_write, parsed, digest, stamp)
    try:
        location = _store(folder / name, write)
    except OSError:
        location = _store(Path(_spare_folder(folder).name, name), write)
    entry = _look_up(location, files[0], stamp)
    if entry is None or _stamp(files) != stamp:
        raise DataError(f"{files[0]} changed while it was being read; try again once it is whole")
    return entry


def _stamp(files: Sequence[Path]) -> str:
    stats = [path.stat() for path in files]
    return repr([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])


def _state(location: str | Path | int) -> _FileState:
    stat = os.stat(location)
    return _FileState(stat.st_ino, stat.st_size, stat.st_mtime_ns)


def _look_up(location: Path, source: Path, stamp: str) -> Entry | None:
    try:
        with location.open("rb") as file:
            state, footer = _state(file.fileno()), read_footer(file)
            if footer.stamp != stamp or footer.checksum != checksum_of(file, footer):
                return None
            described = read_description(file, footer)
        return Entry(str(location), str(source), footer.checksum, state, **described)
    except _UNREADABLE:
        return None


def _write(parsed: Parsed, digest: str, stamp: str, file: BinaryIO) -> None:
    described = {
        "digest": digest,
        "labels": [record.label for record in parsed.records],
        "splits": [record.split for record in parsed.records],
        "keys": [record.key for record in parsed.records],
        "facts": parsed.facts,
    }
    write_entry(file, [record.arrays for record in parsed.records], described, stamp)


def _store(location: Path, write: Callable[[BinaryIO], None]) -> Path:
    location.parent.mkdir(parents=True, exist_ok=True)
    draft = location.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            write(file)
        draft.replace(location)
    finally:
        draft.unlink(missing_ok=True)
    return location


@cache
def _spare_folder(wanted: Path) -> tempfile.TemporaryDirectory[str]:
    note(f"Cannot write to {wanted}, so parsed files last for this run only; set data.cache_dir")
    return tempfile.TemporaryDirectory(prefix="sparselight-")


@lru_cache(maxsize=_MOST_OPEN)
def _open(location: str, checksum: str, verified: _FileState) -> tuple[MappedEntry, _FileState]:
    with open(location, "rb") as file:
        state = _state(file.fileno())
        # Another run may have written the same content again, which is as good.
        if state != verified and checksum_of(file, read_footer(file)) != checksum:
            raise ValueError("the entry has other content")
        return MappedEntry(file), state


def _check_unwritten(location: str, opened: _FileState) -> None:
    """An open entry outlives its removal or replacement, but would show a write into itself."""
    try:
        now = _state(location)
    except FileNotFoundError:
        return
    if now.inode == opened.inode and now != opened:
        raise ValueError("the entry was written to")
