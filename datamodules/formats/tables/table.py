"""Delimited tables of numbers.

NumPy parses the rows, a block at a time. Only a block that it refuses is looked at line by line.
"""

import array
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from ...core.errors import DataError
from ...core.samples import Array
from ..delimited import AMOUNT, COMMENT, MISSING, THOUSANDS, has_values, split_cells
from ..guards import ENCODING_ADVICE, STRAY_BYTE, broken
from ..remarks import passed_over, remark
from ..text import Line, checked_text, open_text, with_plain_nan
from .table_form import NOT_ROWS, Form, check_quotes, find_form

_HEAD_LINES = 300  # lines from which the form is inferred, not counting comments
_BLOCK_CHARACTERS = 2**18
_CONTROL_BYTE = re.compile(r"[\x00-\x08\x0e-\x19]")
_SWAP_MARKS = str.maketrans(",.", ".,")


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str] | None  # the names of the columns
    columns: list[Array]  # float64, or text
    lines: Sequence[int]  # the line number of each row
    delimiter: str
    has_decimal_commas: bool = False
    headings: Sequence[str] = ()  # the header as it is written
    claimed_rows: int = 0  # the sum of the lines that hold only a row count
    header_line: int | None = None

    def texts(self, index: int) -> Array:
        """Return a column of labels or names, or refuse the first that is not in the encoding."""
        cells = self.columns[index].tolist()
        if stray := next(filter(STRAY_BYTE.search, dict.fromkeys(cells)), None):
            checked_text(self.path, stray, self.lines[cells.index(stray)])
        return self.columns[index]

    def field(self, index: int, name: str, is_used: bool) -> Array:
        """Return a column as numbers if most of its cells are, and otherwise as text.

        No cell of a column that is not used is an error: such a column then stays as it is written.
        """
        if is_used:
            checked_text(self.path, name, self.header_line)
        cells = self.columns[index]
        if cells.dtype.kind == "f":
            return cells
        counts = Counter(cells.tolist())
        amounts = sum(n for cell, n in counts.items() if AMOUNT.fullmatch(with_plain_nan(cell)))
        if "" not in counts and 2 * amounts > len(cells):
            with suppress(*(() if is_used else (DataError,))):
                return self.numbers(index)
        if not is_used and any(map(STRAY_BYTE.search, counts)):
            remark(self.path, f"the unused column {name} is not readable text; {ENCODING_ADVICE}")
        return self.texts(index) if is_used else cells

    def numbers(self, index: int, may_be_missing: bool = False) -> Array:
        """Parse a column as numbers. With `may_be_missing`, an empty cell or NA gives NaN."""
        if self.columns[index].dtype.kind == "f":
            return self.columns[index]
        cells = list(map(with_plain_nan, self.columns[index].tolist()))
        if may_be_missing:
            cells = ["nan" if cell.lower() in MISSING else cell for cell in cells]
        self._check_marks(cells)
        values = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                values[row] = float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError:
                cause = f"expected a plain number in column {index + 1}, got {cell[:40]!r}"
                raise broken(self.path, cause, self.lines[row]) from None
        return values

    def _check_marks(self, cells: Sequence[str]) -> None:
        """Refuse a column in which a comma or a point may mark either decimals or thousands.

        Examples are 1,234 beside 987, and 1.234 in a table with decimal commas.
        """
        comma, point = (
            next((row for row, cell in enumerate(cells) if mark in cell), None) for mark in ",."
        )
        given = [cell for cell in cells if cell != "nan"]
        if comma is not None:
            grouped = self.delimiter != ";" and all(map(THOUSANDS.fullmatch, given))
            has_whole = self.delimiter == "," or any("," not in cell for cell in given)
            row, mark, in_doubt = comma, "comma", point is not None or (grouped and has_whole)
        elif point is not None and self.has_decimal_commas:
            swapped = (cell.translate(_SWAP_MARKS) for cell in given)
            row, mark, in_doubt = point, "point", all(map(THOUSANDS.fullmatch, swapped))
        else:
            return
        if in_doubt:
            cause = (
                f"the {mark} in {cells[row][:40]!r} may mark decimals or thousands; "
                "save the numbers with one decimal mark and no thousands separator"
            )
            raise broken(self.path, cause, self.lines[row])


def read_table(
    path: Path,
    text_columns: Callable[[Form], Collection[int]],
    *,
    is_named: bool = False,
    has_counts: bool = False,
) -> Table:
    """Read a table of numbers, skipping titles, comments and rows with no values.

    Args:
        text_columns: returns the columns that stay text even if they look like numbers.
        is_named: the user has named the columns, so a header need not fit them.
        has_counts: a line with one whole number says how many rows follow, as in PTS.
    """
    with open_text(path) as file:
        head = _head(file)
        counts = {line: int(text) for line, text in head if has_counts and _is_count(text)}
        form = find_form(path, [line for line in head if line[0] not in counts], is_named)
        texts = {*text_columns(form), *(i for i, n in enumerate(form.is_number) if not n)}
        rows = _Rows(path, form, texts, has_counts).read(file)
        if rows.not_numbers:  # their cells are needed as written
            rows = _Rows(path, form, texts | rows.not_numbers, has_counts).read(file)
    passed_over(path, rows.comments, NOT_ROWS)
    columns = rows.columns()
    kept = [i for i, cells in enumerate(columns) if cells.dtype.kind == "f" or (cells != "").any()]
    passed_over(path, len(columns) - len(kept), "empty column(s)")
    return Table(
        path,
        form.names and [form.names[index] for index in kept],
        [columns[index] for index in kept],
        rows.lines,
        form.delimiter,
        form.has_decimal_commas,
        [form.headings[index] for index in kept] if form.headings else (),
        rows.claimed + sum(count for line, count in counts.items() if line < form.first_line),
        form.header_line,
    )


def _head(file: TextIO) -> list[Line]:
    lines, uncommented = [], 0
    for number, text in enumerate(file, 1):
        if has_values(text):
            lines.append((number, _cleaned(text)))
            uncommented += not COMMENT.match(text)
        if uncommented == _HEAD_LINES or len(lines) == 100 * _HEAD_LINES:
            break
    return lines


def _cleaned(text: str) -> str:
    return with_plain_nan(text.replace("\ufeff", "").rstrip("\n\x1a"))


def _is_count(text: str) -> bool:
    return re.fullmatch(r"\s*[0-9]{1,18}\s*", text) is not None


class _Rows:
    """Gathers the rows into columns."""

    def __init__(self, path: Path, form: Form, texts: Collection[int], has_counts: bool) -> None:
        self.path, self.form, self.has_counts = path, form, has_counts
        # These arrays grow in place; joining pieces at the end would take twice the memory.
        self.numbers = {i: array.array("d") for i in range(form.width) if i not in texts}
        self.lines = array.array("I")
        self.texts: dict[int, list[Array]] = {i: [] for i in range(form.width) if i in texts}
        self.not_numbers: set[int] = set()
        self.comments = self.claimed = 0

    def read(self, file: TextIO) -> "_Rows":
        file.seek(0)
        for _ in range(self.form.first_line - 1):
            file.readline()
        start = self.form.first_line
        while block := file.readlines(_BLOCK_CHARACTERS):
            lines = np.arange(start, start + len(block), dtype=np.uintc)
            start += len(block)
            if not self._add_in_bulk(block):
                rows = list(self._only_rows(list(zip(lines.tolist(), block, strict=True))))
                lines = np.array([line for line, _ in rows], np.uintc)
                if rows and not self._add_in_bulk([text for _, text in rows]):
                    self._add_by_line(rows)
            self.lines.frombytes(lines.tobytes())
        return self

    def columns(self) -> list[Array]:
        return [
            np.frombuffer(self.numbers[i]) if i in self.numbers else np.concatenate(self.texts[i])
            for i in range(self.form.width)
        ]

    def _add_in_bulk(self, block: list[str]) -> bool:
        """Parse a block with NumPy. Return False, adding nothing, unless all rows are plain."""
        form = self.form
        if not has_values(block[0]):  # NumPy warns of a block without rows
            return False
        if form.has_decimal_commas:
            block = [text.translate(_SWAP_MARKS) for text in block]
        cells = range(form.width + form.spare_cells)
        layout = np.dtype([(str(i), float if i in self.numbers else object) for i in cells])
        delimiter = None if form.delimiter == " " else form.delimiter
        try:
            rows = np.loadtxt(block, layout, None, delimiter, ndmin=1, quotechar='"')
        except ValueError:
            return False
        texts = {i: self._clean_cells(rows[str(i)]) for i in cells if i not in self.numbers}
        if len(rows) != len(block) or not all(self._is_plain(i, t) for i, t in texts.items()):
            return False
        for index, column in self.numbers.items():
            column.frombytes(rows[str(index)].tobytes())
        for index, pieces in self.texts.items():
            pieces.append(np.array(list(texts[index].values()), str)[_cell_codes(rows[str(index)])])
        return True

    def _clean_cells(self, cells: Array) -> dict[str, str]:
        """Map each distinct cell to its text, unpadded and with its original decimal marks."""
        marks = _SWAP_MARKS if self.form.has_decimal_commas else {}
        return {
            cell: cell.rstrip("\0").strip().translate(marks)
            for cell in dict.fromkeys(cells.tolist())
        }

    def _is_plain(self, index: int, cells: dict[str, str]) -> bool:
        """Whether NumPy parsed a column of text correctly.

        NumPy does not know comments, empty rows, or a quote that follows a space.
        """
        if index >= self.form.width:
            return not any(cells.values())
        if index == 0 and not all(cell and not COMMENT.match(cell) for cell in cells.values()):
            return False
        return not any('"' in cell or "\ufeff" in cell for cell in cells.values())

    def _only_rows(self, block: Sequence[Line]) -> Iterator[Line]:
        block = [(line, _cleaned(text)) for line, text in block if has_values(text)]
        marked = {line for line, text in block if COMMENT.match(text)}
        first_cells = set()
        if marked and not self.form.is_number[0]:
            unmarked = (text for line, text in block if line not in marked)
            first_cells = {split_cells(text, self.form.delimiter)[0] for text in unmarked}
        for line, text in block:
            if line in marked and self.form.is_comment(text, first_cells):
                self.comments += 1
            elif self.has_counts and _is_count(text):
                self.claimed += int(text)
            else:
                yield line, text

    def _add_by_line(self, block: Sequence[Line]) -> None:
        form, rows = self.form, []
        # Only a header and a delimiter together tell which of a short row's values are missing.
        may_be_short = form.headings is not None and form.delimiter != " "
        for line, text in block:
            check_quotes(self.path, text, line)
            cells = split_cells(text, form.delimiter)
            # S3DIS has rows with a control byte. Keep the row, so that label files stay aligned.
            if all(form.is_number) and len(_CONTROL_BYTE.findall(text)) == 1:
                remark(self.path, f"line {line} has a damaged byte, so its values are missing")
                cells = ["nan"] * form.width
            if len(cells) > form.width or (len(cells) < form.width and not may_be_short):
                raise broken(self.path, f"expected {form.width} values, got {len(cells)}", line)
            rows.append(cells + [""] * (form.width - len(cells)))
        marks = _SWAP_MARKS if form.has_decimal_commas else {}
        for index, column in enumerate(zip(*rows, strict=True)):
            if index in self.texts:
                self.texts[index].append(np.array(column, str))
                continue
            try:
                self.numbers[index].extend([float(cell.translate(marks)) for cell in column])
            except ValueError:
                self.not_numbers.add(index)


def _cell_codes(cells: Array) -> Array:
    """Return each cell's index among the distinct cells, in order of first appearance."""
    texts = cells.tolist()
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return np.fromiter(map(places.__getitem__, texts), np.intp, len(texts))
