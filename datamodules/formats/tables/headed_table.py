"""Tables with a header, whose cells may all be text."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..delimited import (
    COMMENT,
    MISSING,
    NUMBER,
    distinct_column_names,
    has_values,
    raw_cells,
    split_cells,
)
from ..guards import broken
from ..remarks import passed_over
from ..text import Line, numbered_lines, read_text
from .table import Table
from .table_form import NOT_ROWS

_PROBED_ROWS = 200


def read_headed_table(path: Path) -> Table:
    """Read a table with a header as columns of text, skipping titles and comments."""
    lines = [line for line in numbered_lines(read_text(path)) if has_values(line[1])]
    probes = [text for _, text in lines if not COMMENT.match(text)][:_PROBED_ROWS]

    def usual_width(delimiter: str) -> int:
        # Empty cells at a row's end count, since missing values are common here.
        return _commonest([len(raw_cells(text, delimiter)) for text in probes])

    delimiter = next((mark for mark in ";\t|, " if usual_width(mark) > 1), None)
    if delimiter is None:
        raise broken(path, "expected a header and rows of two or more columns")
    width = usual_width(delimiter)
    body = [line for line in lines if not _is_comment(line[1], delimiter, width)]
    rows = [(n, split_cells(text, delimiter)) for n, text in _join_quoted(path, body, delimiter)]
    least = _commonest([len(cells) for _, cells in rows[:_PROBED_ROWS] if len(cells) > 1]) or 2
    first = next((i for i, (_, cells) in enumerate(rows) if len(cells) >= least), len(rows))
    if first >= len(rows) - 1:
        raise broken(path, "expected a header and rows of two or more columns")
    passed_over(path, len(lines) - len(body) + first, NOT_ROWS)
    (header_line, header), rows = rows[first], rows[first + 1 :]
    for line, cells in rows:
        if len(cells) > len(header):
            raise broken(path, f"expected {len(header)} values, got {len(cells)}", line)
        cells += [""] * (len(header) - len(cells))
    columns = [np.array(cells, object) for cells in zip(*(row for _, row in rows), strict=True)]
    names, numbers = distinct_column_names(header), [line for line, _ in rows]
    return Table(path, names, columns, numbers, delimiter, header_line=header_line)


def rows_above_numbers(table: Table) -> int:
    """Count the rows between the header and the first numbers, such as a row of units."""

    def numbers_in(row: int) -> dict[int, str]:
        cells = (column[row] for column in table.columns)
        return {index: cell for index, cell in enumerate(cells) if NUMBER.fullmatch(cell)}

    rows = range(len(table.lines))
    first = next((row for row in rows if set(numbers_in(row).values()) - {"1"}), 0)

    def is_data(row: int) -> bool:
        """Whether a row has numbers, and no words above the first row of numbers.

        A row of units may hold a 1, as the unit of a ratio; its words give it away.
        """
        cells = (table.columns[index][row] for index in numbers_in(first))
        has_words = any(not NUMBER.fullmatch(c) and c.lower() not in MISSING for c in cells)
        return bool(numbers_in(row)) and not has_words

    return next(filter(is_data, range(first)), first)


def _commonest(widths: Sequence[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_comment(text: str, delimiter: str, width: int) -> bool:
    """Whether a line is a comment, and not a row whose first cell is the comment mark.

    `#` may be a label, or the heading of the row numbers.
    """
    mark = COMMENT.match(text)
    if mark is None or delimiter == " ":
        return mark is not None
    cells = split_cells(text, delimiter)
    return cells[0] != mark[1] or not 1 < len(cells) <= width


def _join_quoted(path: Path, lines: Sequence[Line], delimiter: str) -> Iterator[Line]:
    """Yield rows, joining the lines that a quoted cell, such as a note, runs over."""
    remaining = iter(lines)
    for number, text in remaining:
        while '"' in text and _ends_in_quotes(text, delimiter):
            following = next(remaining, None)
            if following is None:
                raise broken(path, "a quote is opened and never closed", number)
            text = f"{text} {following[1]}"
        yield number, text


def _ends_in_quotes(text: str, delimiter: str) -> bool:
    reader = csv.reader([text, ""], delimiter=delimiter, skipinitialspace=True)
    next(reader)
    return reader.line_num > 1
