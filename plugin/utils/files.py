"""Writing files whole or not at all, and keeping users' text as text."""

import csv
import hashlib
import io
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from .errors import ConfigError


class WriteError(OSError):
    """A file could not be written. Whatever was there before is unharmed."""


class OutputExistsError(ConfigError):
    """An output's name is taken, and the user has not asked to overwrite it."""

    def __init__(self, path: Path | str) -> None:
        super().__init__(f"{path} exists; choose another name, or add overwrite=true to replace it")


def check_output(path: Path, overwrite: bool = False) -> None:
    """Refuse, before any work is done, a path that `writing` would refuse after it."""
    if path.is_dir():
        raise WriteError(f"cannot write {path}: a folder has that name")
    if os.path.lexists(path) and not overwrite:
        raise OutputExistsError(path)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise WriteError(f"cannot write {path}: {folder} is not a folder that can be written to")


@contextmanager
def writing(
    path: Path, *, overwrite: bool = False, private: bool = False, durable: bool = True
) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` whole, once all of it is on the disk, or not at all.

    Until then it has a hidden name of this writer's own, so writers cannot mix their bytes.

    Args:
        path: where it goes. Missing folders are made.
        overwrite: replace a file that is there, and keep its permissions. Otherwise that is an
            error, also if the file appears in the meantime.
        private: let only this user read it.
        durable: wait for the disk, so that the file is whole even after a power cut.
    """
    draft = path.with_name(f".sparselight-{uuid.uuid4().hex}.partial")
    opener = partial(os.open, mode=0o600 if private else 0o666)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=opener) as file:
                if overwrite and not private:
                    with suppress(OSError):  # there is no such file, or the disk has no modes
                        shutil.copymode(path, draft)
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            (os.replace if overwrite else _rename_unless_taken)(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except WriteError:
        raise
    except OSError as error:
        cause = error.strerror or error
        raise WriteError(f"cannot write {path}: {cause}. Any earlier version is intact") from error


def _rename_unless_taken(draft: Path, path: Path) -> None:
    try:
        try:
            os.link(draft, path)
        except OSError:  # the name is taken, or the disk has no links, as exFAT has not
            path.touch(exist_ok=False)
            os.replace(draft, path)
    except FileExistsError:
        raise OutputExistsError(path) from None


def write_bytes(path: Path, data: bytes | memoryview, *, overwrite: bool = False) -> None:
    with writing(path, overwrite=overwrite) as file:
        file.write(data)


def digest_of(paths: Iterable[Path]) -> str:
    """The SHA-256 of the files' bytes, one file after the other."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                digest.update(chunk)
    return digest.hexdigest()


def csv_line(cells: Iterable[Any]) -> str:
    """A spreadsheet would run text that starts like a formula, so that gets a leading quote."""
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if _looks_like_formula(cell) else cell for cell in cells)
    return line.getvalue().removesuffix("\r\n")


def write_lines(path: Path, lines: Iterable[str], *, overwrite: bool = False) -> None:
    with writing(path, overwrite=overwrite) as file:
        file.writelines(f"{line}\n".encode(errors="replace") for line in lines)


def write_csv(path: Path, rows: Iterable[Sequence[Any]], *, overwrite: bool = False) -> None:
    write_lines(path, map(csv_line, rows), overwrite=overwrite)


def _looks_like_formula(cell: Any) -> bool:
    if not isinstance(cell, str) or re.fullmatch(r"[-+][\d.]+(e[-+]?\d+)?", cell):
        return False
    return cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
