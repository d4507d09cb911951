"""Files that list the members of a split, such as `train.txt`."""

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..formats.delimited import COMMENT
from ..formats.guards import broken, reading
from ..formats.remarks import passed_over
from ..formats.text import checked_text, numbered_lines, read_text

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".lst", ".list")

Names = tuple[str, ...]  # a path below the data's folder, name by name


class ListMatcher:
    """Finds the files that an entry means: by a path's end, with or without its extension.

    An entry may also name a folder, and may start with folders that the data is no longer in.
    """

    def __init__(self, files: Sequence[Names]) -> None:
        self.files = [tuple(map(_plain, names)) for names in files]
        self.places: dict[str, list[tuple[int, int]]] = {}  # each name's files, and its level there
        for row, names in enumerate(self.files):
            for level, name in enumerate(names):
                self.places.setdefault(name, []).append((row, level))
            stem = os.path.splitext(names[-1])[0]
            self.places.setdefault(stem, []).append((row, len(names) - 1))

    def rows_in(self, path: Path) -> list[int]:
        """The files that the list at `path` names."""
        rows, unmatched = [], 0
        for line, entry in _entries(path):
            # A class or a count may stand beside the name, and a class's folder is not meant then.
            cells = [*re.split(r"[,;\t|]", entry), *entry.split()[:1]]
            by_cell = (self._meanings(cell, only_files=True) for cell in cells)
            found = self._meanings(entry) or next(filter(None, by_cell), {})
            if len(found) > 1:
                both = " and ".join("/".join(names) for names in list(found)[:2])
                raise broken(path, f"{entry[:80]!r} fits both {both}; add its folder", line)
            if not found:  # or a name in another encoding would pass, and its file train
                checked_text(path, entry, line)
            rows += next(iter(found.values()), [])
            unmatched += not found
        passed_over(path, unmatched, "line(s) that name no data file")
        return rows

    def _meanings(self, entry: str, only_files: bool = False) -> dict[Names, list[int]]:
        """Each file or folder that the entry fits, with its files."""
        written = _plain(entry).strip(" \"'").replace("\\", "/").split("/")
        *folders, last = [name for name in written if name not in ("", ".")] or [""]
        meanings: dict[Names, list[int]] = {}
        seen = set()
        for row, level in self.places.get(last, ()):
            if only_files and level < len(self.files[row]) - 1:
                continue
            above = self.files[row][:level]
            pairs = zip(reversed(above), reversed(folders), strict=False)
            if row not in seen and all(own == given for own, given in pairs):
                seen.add(row)
                meanings.setdefault((*above, last), []).append(row)
        whole = (*folders, last)
        return {whole: meanings[whole]} if folders and whole in meanings else meanings


def _entries(path: Path) -> list[tuple[int | None, str]]:
    with reading(path):
        text = read_text(path)
        if path.suffix.lower() != ".json":
            lines = numbered_lines(text)
            return [(line, entry.strip()) for line, entry in lines if not COMMENT.match(entry)]
    try:
        entries = json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise broken(path, f"expected JSON: {error.msg}", error.lineno) from None
    if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
        raise broken(path, 'expected a list of names, as in ["chair/0001", "chair/0002"]')
    return [(None, entry) for entry in entries]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
