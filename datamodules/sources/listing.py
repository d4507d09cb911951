"""The files under a folder, and which of them are no data."""

import fnmatch
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ..core.errors import DataError, note
from ..formats.delimited import NUMBER
from ..formats.guards import reading
from ..formats.remarks import collecting
from ..formats.text import open_text
from .folder_structure import class_name, natural_key, split_in

_LITTER = re.compile(r"\..*|__MACOSX|thumbs\.db|desktop\.ini|~\$.*|Icon\r?", re.IGNORECASE)
_NOTES = re.compile(r"(readme|licen[cs]e|copying)(\..*)?", re.IGNORECASE)
TABLE_SUFFIXES = (".txt", ".csv", ".tsv")
_INDEX_WORDS = re.compile(
    r"list|files|names|class|categor|label|index|split|trainval|metadata|angle", re.IGNORECASE
)


def list_files(root: Path) -> list[Path]:
    """In natural order, without hidden files, licences and the like."""
    files, visited = list[Path](), set[str]()
    for folder, subfolders, names in os.walk(root, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # a link leads back
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not _LITTER.fullmatch(name))
        parent = Path(folder)
        files += (parent / n for n in names if not (_LITTER.fullmatch(n) or _NOTES.fullmatch(n)))
    return sorted(files, key=lambda path: natural_key(str(path)))


def without(files: Sequence[Path], is_unwanted: Callable[[Path], bool], what: str) -> list[Path]:
    """The other files. The unwanted ones are counted in a note that calls them `what`."""
    kept, unwanted = list[Path](), list[Path]()
    for file in files:
        (unwanted if is_unwanted(file) else kept).append(file)
    if unwanted:
        note(f"Passed over {len(unwanted):,} {what}, such as {unwanted[0]}")
    return kept


def matches_any(root: Path, patterns: Sequence[str], file: Path) -> bool:
    name = class_name(file.relative_to(root).as_posix()).lower()
    return any(fnmatch.fnmatchcase(name, class_name(pattern).lower()) for pattern in patterns)


def find_indexes(files: Sequence[Path], named: Sequence[str] = ()) -> set[Path]:
    """The text files that hold names where a table of points has rows of numbers.

    Only a file whose name or place suggests an index is looked into, so that a damaged scan among
    sound ones is still an error. `named` are the names of more such files.
    """
    folders = {os.path.dirname(file) for file in files}
    upper = {str(parent) for folder in folders if folder for parent in Path(folder).parents}

    def is_suspect(file: Path) -> bool:
        is_so_named = _INDEX_WORDS.search(file.stem) or split_in(file.stem) or file.name in named
        return bool(is_so_named) or (os.path.dirname(file) or ".") in upper

    tables = (file for file in files if file.suffix.lower() in TABLE_SUFFIXES)
    return {file for file in tables if is_suspect(file) and _has_only_names(file)}


def _has_only_names(path: Path) -> bool:
    has_text = False
    with reading(path), collecting(), open_text(path) as file:
        for line in file:
            cells = re.split(r"[\s,;|]+", line.replace('"', ""))
            if sum(NUMBER.fullmatch(cell) is not None for cell in cells) >= 2:
                return False
            has_text = has_text or any(cells)
    return has_text or split_in(path.stem) is not None


def _refuse(error: OSError) -> None:
    raise DataError(f"cannot list {error.filename}: {error.strerror}")
