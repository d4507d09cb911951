"""Lines of text that keep their numbers, for a file of millions of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from ..core.samples import Array
from .guards import MAX_POINTS, broken, check_claim
from .text import Line, split_lines

_BLOCK_CHARACTERS = 2**19
_BLOCK_LINES = 2**14


@dataclass(frozen=True)
class Lines:
    """Lines of text and their line numbers, in two sequences to avoid millions of pairs."""

    texts: list[str]
    numbers: Array

    @staticmethod
    def of(text: str, first: int = 1) -> "Lines":
        """Split text into stripped, non-blank lines, numbered from `first` as in an editor."""
        stripped = list(map(str.strip, split_lines(text)))
        is_filled = np.fromiter(map(bool, stripped), bool, len(stripped))
        return Lines(list(filter(None, stripped)), np.flatnonzero(is_filled) + first)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: slice | Array) -> "Lines":
        if isinstance(rows, slice):
            return Lines(self.texts[rows], self.numbers[rows])
        return Lines([self.texts[row] for row in rows.tolist()], self.numbers[rows])

    def line(self, row: int) -> Line:
        return int(self.numbers[row]), self.texts[row]

    def pairs(self) -> list[Line]:
        return list(zip(self.numbers.tolist(), self.texts, strict=True))

    def require(self, path: Path, is_right: Array, cause: str) -> None:
        """Raise `cause` at the first line for which `is_right` is false."""
        if not is_right.all():
            raise broken(path, cause, int(self.numbers[is_right.argmin()]))


class LineReader:
    """Hands out a file's lines in order, and holds only a block of them at a time.

    As strings, the lines of a cloud take several times the memory of its numbers.
    """

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path = path
        self._file = file
        self._waiting = Lines.of("")
        self._used = 0  # how many of the waiting lines have been taken
        self._next_number = 1

    def __iter__(self) -> Iterator[Line]:
        while lines := self.take(1):
            yield lines.line(0)

    def take(self, count: int) -> Lines:
        """Return the next `count` non-blank lines, or fewer at the end of the file."""
        texts: list[str] = []
        numbers = [np.zeros(0, np.int64)]
        while len(texts) < count and self._has_more():
            part = self._waiting[self._used : self._used + count - len(texts)]
            self._used += len(part)
            texts += part.texts
            numbers.append(part.numbers)
        return Lines(texts, np.concatenate(numbers))

    def blocks(self, claimed: int, what: str) -> Iterator[Lines]:
        """Yield the `claimed` lines in one or more blocks, refusing a file that has fewer."""
        check_claim(self._path, claimed, what, MAX_POINTS)
        for start in range(0, max(claimed, 1), _BLOCK_LINES):
            wanted = min(claimed - start, _BLOCK_LINES)
            block = self.take(wanted)
            if len(block) < wanted:
                check_claim(self._path, claimed, what, start + len(block))
            yield block

    def check_end(self) -> None:
        if more := self.take(1):
            raise broken(self._path, "there are more rows than the header counts", more.line(0)[0])

    def _has_more(self) -> bool:
        while self._used == len(self._waiting):
            text = self._file.read(_BLOCK_CHARACTERS) + self._file.readline()
            if not text:
                return False
            self._waiting, self._used = Lines.of(text, self._next_number), 0
            self._next_number += text.count("\n")
        return True
