"""Text as editors, spreadsheets and programs save it.

A byte-order mark names a file's encoding. Without one it is UTF-8, or what `reading_text_as` names.
A byte that does not fit is kept as a lone surrogate, so it does no harm in a comment, and a reader
passes each label or name that it uses through `checked_text`.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

import numpy as np
import webencodings

from ..core.samples import Array
from .guards import STRAY_BYTE, broken, check_size

Line = tuple[int, str]

# How the C libraries of Windows, AIX and Solaris print NaN and infinity, whole or rounded.
_NON_FINITE = re.compile(
    r"(?<![\w.])(?:(?<!,)1,|1\.)(?:\#(?:[QS]NAN|IND|(INF)|[QS]NB|IO|[QS]O|[JRT])|\$)0*(?:e\+0+)?"
    r"(?![\w.])|(?<![\w.])(?:nan|NAN)\((?:ind|IND|[qs]nan|[QS]NAN|0[xX]\w+)?\)"
)
_NON_FINITE_SIGNS = (".#", ",#", ".$", "nan(", "NAN(")
_named_encoding: ContextVar[str | None] = ContextVar("text_encoding", default=None)


@contextmanager
def reading_text_as(encoding: str | None) -> Iterator[None]:
    """Name the encoding of all text that is read meanwhile. None changes nothing."""
    token = _named_encoding.set(encoding or _named_encoding.get())
    try:
        yield
    finally:
        _named_encoding.reset(token)


def named_encoding(default: str = "utf-8") -> str:
    """Return the encoding of text without a byte-order mark."""
    return _named_encoding.get() or default


def decode(path: Path, data: bytes, default: str = "utf-8") -> str:
    """Turn a file's bytes into text. `default` is the encoding unless the user names one."""
    return data.decode(_encoding(path, data, default), "surrogateescape")


def open_text(path: Path) -> TextIO:
    """Open a text file in its encoding, for reading piece by piece."""
    check_size(path, path.stat().st_size)
    with path.open("rb") as file:
        encoding = _encoding(path, file.read(4), "utf-8")
    return path.open(encoding=encoding, errors="surrogateescape")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def _encoding(path: Path, data: bytes, default: str) -> str:
    codec = codecs.lookup(named_encoding(default))
    start, encoding = webencodings.decode(data[:4], webencodings.Encoding(codec.name, codec))
    if "\0" in start:
        cause = "it starts with zero bytes, so it is no text in UTF-8; save it as that"
        advice = "UTF-16 without a byte-order mark needs data.text_encoding=utf-16-le or utf-16-be"
        raise broken(path, f"{cause}. {advice}", 1)
    return str(encoding.codec_info.name)


def checked_text(path: Path, text: str, line: int | None) -> str:
    """Return a label or a name, or refuse it if the encoding did not fit its bytes."""
    if stray := STRAY_BYTE.search(text):
        shown = text[max(stray.start() - 30, 0) : stray.end() + 30]
        raise broken(path, f"{shown!r} is not {named_encoding()} text", line)
    return text


def with_plain_nan(text: str) -> str:
    """Respell NaN and infinity as Python reads them.

    >>> with_plain_nan("1.#QNAN0 -1.#IND -1.#INF00 -nan(ind) 1.5")
    'nan -nan -inf -nan 1.5'
    """
    if not any(sign in text for sign in _NON_FINITE_SIGNS):
        return text
    return _NON_FINITE.sub(lambda found: "inf" if found[1] else "nan", text)


def without_comments(text: str) -> str:
    """Drop all from a `#` to the end of its line."""
    return re.sub(r"#[^\r\n]*", "", with_plain_nan(text))


def split_lines(text: str) -> list[str]:
    """Split at any system's line ends, and drop the marks of a file's start and end."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")
    return with_plain_nan(text).split("\n")


def numbered_lines(text: str) -> Iterator[Line]:
    """Yield the non-blank lines with their numbers, counted as in an editor."""
    for number, line in enumerate(split_lines(text), 1):
        if line and not line.isspace():
            yield number, line


def number(path: Path, word: str, line: int) -> float:
    """Parse one space-separated word as a float, taking a comma for the decimal mark."""
    try:
        return float(word.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise broken(path, f"expected a number, got {word[:40]!r}", line) from None


def number_rows(path: Path, lines: Sequence[Line], width: int, exact: bool = True) -> Array:
    """Parse lines into a `[lines, width]` table. Unless `exact`, ignore further values."""
    if lines:
        with suppress(ValueError):  # the rows are then looked at one by one, to name the line
            texts, columns = [text for _, text in lines], None if exact else range(width)
            values = np.loadtxt(texts, comments=None, usecols=columns, ndmin=2)
            if values.shape == (len(lines), width):
                return values
    values = np.empty((len(lines), width))
    for row, (line, text) in enumerate(lines):
        words = text.split()
        if len(words) < width or (exact and len(words) > width):
            raise broken(path, f"expected {width} numbers, got {len(words)}", line)
        values[row] = [number(path, word, line) for word in words[:width]]
    return values


def count(path: Path, word: str, line: int) -> int:
    if not (word.isascii() and word.isdigit() and len(word) < 19):
        raise broken(path, f"expected a count, got {word[:40]!r}", line)
    return int(word)
