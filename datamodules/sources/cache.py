"""Parsed files on disk, from which single samples load without the rest.

An entry carries a checksum, which is verified when a run first finds it. From then on the run
accepts only that content, whatever other runs do to the cache. Entries are copies of data that
may be private, so only their owner can read them.
"""

import hashlib
import os
import re
import struct
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from stat import S_ISLNK
from typing import Any, BinaryIO, NamedTuple

from sparselight.utils.files import WriteError, digest_of, writing

from ..core.errors import DataError, note
from ..core.samples import Array
from .cache_file import MappedEntry, Place, checksum_of, read_description, read_footer, write_entry

_VERSION = 7  # raise it when a reader's results change
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, struct.error)
_OUR_FILE = re.compile(r"[0-9a-f]{32}\.entry|\.[0-9a-f]{32}")  # or a killed run's draft of one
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
    _close_to_others(folder)
    if entry := _look_up(folder / name, files[0], stamp):
        return entry
    parsed = parse()
    digest = digest_of(file for file in files if not file.is_dir())[:32]
    location = _store(folder, name, partial(_write, parsed, digest, stamp))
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


def _store(folder: Path, name: str, write: Callable[[BinaryIO], None]) -> Path:
    """Write an entry into the cache, or else into a temporary folder."""

    def store_in(place: Path) -> Path:
        _make_private(place)
        # The checksum tells a torn entry, so there is no need to wait for the disk.
        with writing(place / name, overwrite=True, private=True, durable=False) as file:
            write(file)
        return place / name

    try:
        return store_in(folder)
    except OSError as error:
        cause = getattr(error.__cause__ or error, "strerror", None) or error
    try:
        return store_in(Path(_spare_folder(folder).name))
    except OSError as error:
        raise WriteError(
            f"cannot write to the cache in {folder} ({cause}), nor to a temporary folder; "
            "free some space, or name another folder with data.cache_dir"
        ) from error


def _make_private(folder: Path) -> None:
    """Make a missing folder, and its missing parents, for this user alone."""
    if not folder.is_dir():
        _make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


@cache
def _close_to_others(folder: Path) -> None:
    """Take others' rights to the entries that an earlier release wrote, and to our own folder.

    A folder that the user names may hold more than the cache, so it stays as it is.
    """
    paths = [folder] if folder == default_folder() else []
    with suppress(OSError):
        paths += [folder / name for name in os.listdir(folder) if _OUR_FILE.fullmatch(name)]
    for path in paths:
        with suppress(OSError):  # it is gone, or another user's
            status = path.lstat()
            if status.st_mode & 0o077 and not S_ISLNK(status.st_mode):
                path.chmod(status.st_mode & 0o700)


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
