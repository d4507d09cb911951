"""Holding a folder, and knowing which of its files are ours to replace or move.

Each kind of writer keeps a lock and a record in the folder's `.sparselight`. The record names a
file before it is written, and gains its digest when the writer lets go. So a killed writer's files
are still known, and one that a user has replaced since is known not to be ours.
"""

import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .errors import ConfigError
from .files import digest_of, write_bytes

HIDDEN = ".sparselight"
FORMAT_VERSION = 1


class FolderError(ConfigError):
    """A folder that is in use, or in which a user's file is in the way."""


@dataclass(frozen=True)
class Writer:
    """A kind of writer.

    Attributes:
        name: of its record and lock, and its word in messages.
        advice: what a user can do instead of using this folder.
        unrecorded: the files that may be its own in a folder from before there were records.
        looks_own: judges a file by its content, where the record has no digest for it.
    """

    name: str
    advice: str
    unrecorded: Callable[[Path], Iterable[Path]]
    looks_own: Callable[[Path], bool]


def read_record(folder: Path, writer: Writer) -> dict[str, Any] | None:
    """None if there is none, or it is damaged."""
    path = folder / HIDDEN / f"{writer.name}.json"
    try:
        record = json.loads(path.read_bytes())
        version, names = int(record["format_version"]), list(record["files"].keys())
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return None
    if version > FORMAT_VERSION:
        raise FolderError(f"{path} has format version {version}, which needs a newer sparselight")
    leads_out = any(Path(name).is_absolute() or ".." in Path(name).parts for name in names)
    return None if leads_out else dict(record)


def lock_in(folder: Path, name: str) -> FileLock:
    """The system frees it when its holder dies."""
    (folder / HIDDEN).mkdir(parents=True, exist_ok=True)
    return FileLock(folder / HIDDEN / f"{name}.lock")


@contextmanager
def claim(folder: Path, writer: Writer, wait: bool = False) -> Iterator["Claim"]:
    """Hold a folder. Until something is reserved, letting go leaves no trace."""
    is_new = not folder.exists()
    lock = lock_in(folder, writer.name)
    try:
        held = lock.acquire(blocking=wait)
    except Timeout:
        raise FolderError(
            f"another {writer.name} is writing to {folder}; wait for it, or {writer.advice}"
        ) from None
    with held:
        own = Claim(folder, writer)
        try:
            yield own
        finally:
            with suppress(OSError):  # a full disk; the record still names the files
                own.seal()
            if not own.record_path.exists():
                with suppress(OSError):
                    os.unlink(lock.lock_file)
                    (folder / HIDDEN).rmdir()
                    if is_new:
                        folder.rmdir()


class Claim:
    """A folder that this process holds. `claim` makes one.

    Attributes:
        own: the files that are ours, or whose names are reserved.
        edited: the files that were ours, and have other content now.
        notes: plain values to keep in the record.
    """

    def __init__(self, folder: Path, writer: Writer) -> None:
        self.folder, self.writer = folder, writer
        self.record_path = folder / HIDDEN / f"{writer.name}.json"
        self.own: set[Path] = set()
        self.edited: dict[Path, str] = {}
        self.notes: dict[str, Any] = {}
        self._has_written = False
        record = read_record(folder, writer)
        if record is None:
            digests: dict[Path, str | None] = dict.fromkeys(writer.unrecorded(folder))
        else:
            digests = {folder / name: digest for name, digest in record["files"].items()}
        for path, digest in digests.items():
            if not path.is_file():
                continue
            if digest == digest_of([path]) if digest else self._looks_own(path):
                self.own.add(path)
            elif digest:
                self.edited[path] = digest

    def check(self, paths: Iterable[Path]) -> None:
        """Refuse if a file that is not ours stands at one of these paths, or on the way to it."""
        in_the_way = []
        for path in paths:
            folders = (self.folder / part for part in path.relative_to(self.folder).parents)
            in_the_way += [f for f in folders if os.path.lexists(f) and not f.is_dir()]
            if os.path.lexists(path) and path not in self.own:
                in_the_way.append(path)
        if in_the_way:
            names = (str(path.relative_to(self.folder)) for path in dict.fromkeys(in_the_way))
            raise FolderError(
                f"this would replace {', '.join(names)} in {self.folder}, which no "
                f"{self.writer.name} wrote there or which has changed since; move that away, or "
                f"{self.writer.advice}"
            )

    def reserve(self, paths: Iterable[Path]) -> None:
        """Record files that are about to be written."""
        paths = list(paths)
        self.check(paths)
        self.adopt(paths)

    def adopt(self, paths: Iterable[Path]) -> None:
        """Record files as ours, such as those that a library has just named and written for us."""
        new = set(paths) - self.own
        self.own |= new
        if new or not self._has_written:
            self._write(dict.fromkeys(self.own))

    def set_aside(self) -> dict[Path, Path]:
        """Move our files into a new `earlier-N`, and say where each went."""
        present = sorted(path for path in self.own if path.is_file())
        moved = self._to_earlier(present, shutil.move)
        self.own.clear()
        return moved

    def keep_copies(self, paths: Iterable[Path]) -> dict[Path, Path]:
        """Copy files into a new `earlier-N`, and say where each copy is."""
        return self._to_earlier([path for path in paths if path.is_file()], shutil.copy2)

    def seal(self) -> None:
        if self._has_written:
            self._write({path: digest_of([path]) for path in self.own if path.is_file()})

    def _looks_own(self, path: Path) -> bool:
        try:
            return self.writer.looks_own(path)
        except (ValueError, LookupError, TypeError):
            return False

    def _to_earlier(
        self, paths: list[Path], transfer: Callable[[Path, Path], Any]
    ) -> dict[Path, Path]:
        if not paths:
            return {}
        names = (self.folder / f"earlier-{number}" for number in itertools.count(1))
        earlier = next(path for path in names if not os.path.lexists(path))
        targets = {path: earlier / path.relative_to(self.folder) for path in paths}
        for path, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            transfer(path, target)
        return targets

    def _write(self, digests: dict[Path, str | None]) -> None:
        listed = {**self.edited, **digests}
        files = {p.relative_to(self.folder).as_posix(): listed[p] for p in sorted(listed)}
        record = {"format_version": FORMAT_VERSION, "files": files, **self.notes}
        write_bytes(self.record_path, json.dumps(record, indent=2).encode(), overwrite=True)
        self._has_written = True
