"""What every reader does about broken, huge or unreadable files."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparselight.utils.files import WriteError
from sparselight.utils.imports import extra_advice

from ..core.errors import DataError

MAX_POINTS = 1_000_000_000  # in one file
MAX_BYTES = 16 * 2**30  # of a text file, or of an array once it is unpacked
STRAY_BYTE = re.compile("[\udc80-\udcff]")  # an undecodable byte, as `surrogateescape` keeps it
ENCODING_ADVICE = "name the file's encoding, as in data.text_encoding=cp1252"

_QUOTED_STRAY_BYTE = re.compile(r"\\udc([89a-f][0-9a-f])")


def broken(path: Path, cause: str, line: int | None = None) -> DataError:
    """Make the error for a file. A cause that quotes a stray byte also gets the remedy for that."""
    shown, strays = _QUOTED_STRAY_BYTE.subn(
        r"\\x\1", cause.encode(errors="backslashreplace").decode()
    )
    cause = f"{shown}; {ENCODING_ADVICE}" if strays else cause
    return DataError(f"{path}{'' if line is None else f', line {line}'}: {cause}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any error raised while reading `path` into a `DataError` that names the file."""
    try:
        yield
    except (DataError, WriteError, KeyboardInterrupt, SystemExit):
        raise
    except UnicodeDecodeError as error:
        cause = f"its text is not {error.encoding} throughout; {ENCODING_ADVICE}"
        raise broken(path, cause) from error
    except BaseException as error:  # a panic in a Rust decoder is no Exception
        raise broken(path, f"cannot be read: {error or type(error).__name__}") from error


def check_claim(path: Path, count: int, what: str, room: int) -> None:
    """Refuse a header's count before anything of that size is allocated."""
    if not 0 <= count <= min(room, MAX_POINTS):
        holds = f"the file has room for {max(room, 0):,}"
        limit = holds if room < MAX_POINTS else f"the limit is {MAX_POINTS:,}"
        raise broken(path, f"the header claims {count:,} {what}, but {limit}")


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise broken(path, f"it holds {size:,} bytes, over the limit of 16 GiB; split it")


def optional(module: str, path: Path) -> Any:
    """Import a library of the `formats` extra, which reading or writing `path` needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        cause = f"this format needs {library}, from {extra_advice('formats')}"
        raise broken(path, cause) from error
