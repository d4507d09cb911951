"""The delimiter, decimal mark and header of a table of numbers, found from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from ..delimited import (
    COMMENT,
    MISSING,
    NUMBER,
    THOUSANDS,
    column_name,
    distinct_column_names,
    raw_cells,
    split_cells,
)
from ..guards import broken
from ..remarks import passed_over
from ..text import Line

NOT_ROWS = "line(s) of titles or comments"

_PROBED_ROWS = 24
_OPEN_QUOTE = re.compile(r'(^|[,;|\s])"[^"]*$')
_MARK_AS_CELL = re.compile(r'\s*"?(#|%|//)"?[,;\t|].*\d')
_COLUMN_WORDS = re.compile(
    r"[xyzrgbienh]|n[xyz]|id|nr|no|index|point|lon|long|longitude|lat|latitude|east|north|height"
    r"|alt|altitude|elev|depth|class|classification|label|code|intensity|red|green|blue|time"
)

Shape = tuple[bool, ...]  # for each cell of a row, whether it is a number


@dataclass(frozen=True)
class Form:
    delimiter: str  # a space stands for any run of spaces and tabs
    has_decimal_commas: bool
    headings: list[str] | None  # as written
    is_number: Shape  # which cells of the usual row are numbers
    spare_cells: int  # how many empty cells end the usual row
    first_line: int  # the line number of the first row of data
    header_line: int | None

    @property
    def width(self) -> int:
        return len(self.is_number)

    @cached_property
    def names(self) -> list[str] | None:
        return None if self.headings is None else distinct_column_names(self.headings)

    def is_comment(self, text: str, first_cells: Collection[str] = ()) -> bool:
        """Whether a line is a comment, and not a row whose label starts with `#` or `%`.

        `first_cells` are the first cells of the rows that have no such mark.
        """
        mark = COMMENT.match(text)
        if mark is None:
            return False
        cells = split_cells(text, self.delimiter)
        starts_with_axis = self.names[0] in tuple("xyz") if self.names else self.is_number[0]
        if starts_with_axis or not _fits(cells, self.is_number):
            return True
        rest = cells[0].removeprefix(mark[1])
        return bool(rest) and (self.is_number[0] or rest[0].isspace() or rest in first_cells)


def find_form(path: Path, lines: Sequence[Line], is_named: bool) -> Form:
    """Infer a table's delimiter, decimal mark and header from its first lines.

    `is_named` says that the user has named the columns, so a header need not fit them.
    """
    body = [line for line in lines if not COMMENT.match(line[1]) or _MARK_AS_CELL.match(line[1])]
    probes = [text for _, text in body[-_PROBED_ROWS:]]
    delimiter = _find_delimiter(probes)
    rows = [split_cells(text, delimiter) for text in reversed(probes)]
    shapes = Counter(map(_shape, rows))
    shape = next((shape for shape, _ in shapes.most_common() if sum(shape) >= 2), None)
    if shape is None:
        raise broken(path, "found no rows of numbers", body[0][0] if body else None)

    first = next(line for line, text in body if _is_data(split_cells(text, delimiter), shape))
    widths = Counter(len(raw_cells(text, delimiter)) for line, text in body if line >= first)
    above = [line for line in lines if line[0] < first]
    header_line, headings = _find_header(path, above, len(shape), max(widths), delimiter, is_named)
    width = max(len(shape), len(headings or ()))
    form = Form(
        delimiter,
        delimiter != "," and _has_decimal_commas(rows, delimiter),
        headings and headings + [""] * (width - len(headings)),
        shape + (False,) * (width - len(shape)),
        max(widths.most_common(1)[0][0] - width, 0),
        first,
        header_line or None,
    )
    # The first rows may have been taken for comments, since their label is `#`.
    marked = [n for n, text in above if n > header_line > 0 and COMMENT.match(text)]
    first = next((n for n, text in above if n in marked and not form.is_comment(text)), first)
    for line, text in above:  # a first row with an open quote must not pass for a title
        if 0 < header_line < line < first and line not in marked:
            check_quotes(path, text, line)
    passed_over(path, sum(header_line != line < first for line, _ in above), NOT_ROWS)
    return replace(form, first_line=first)


def check_quotes(path: Path, text: str, line: int) -> None:
    """Refuse a line on which a quoted cell opens and does not close."""
    if text.count('"') % 2 and _OPEN_QUOTE.search(text):
        raise broken(path, "a quoted cell must end on the line where it starts", line)


def _find_delimiter(probes: Sequence[str]) -> str:
    """Return the first delimiter that gives rows of numbers.

    The comma is tried last, since it may be a decimal mark.
    """

    def gives_rows(delimiter: str) -> bool:
        rows = [split_cells(text, delimiter) for text in probes]
        return 2 * sum(sum(_shape(cells)) >= 2 for cells in rows) >= max(len(rows) - 4, 1)

    for delimiter in ";\t|":
        if any(delimiter in text for text in probes) and gives_rows(delimiter):
            return delimiter
    if not probes or any(re.search(r",\s|\s,", text) for text in probes[-3:]):
        return ","
    # In a row like `cat 2 b,1,2` the spaces are inside a cell.
    with_commas = (word for word in probes[-1].split() if "," in word)
    commas_are_decimal = all(NUMBER.fullmatch(word) and word.count(",") < 2 for word in with_commas)
    return " " if commas_are_decimal and gives_rows(" ") else ","


def _has_decimal_commas(rows: Sequence[list[str]], delimiter: str) -> bool:
    """Whether the commas in these rows' numbers mark decimals.

    The comma of 1,234 may separate thousands, so it counts only if the delimiter is a semicolon.
    """
    cells = (cell for row in rows for cell in row if cell.count(",") == 1 and "." not in cell)
    numbers = filter(NUMBER.fullmatch, cells)
    return any(delimiter == ";" or not THOUSANDS.fullmatch(number) for number in numbers)


def _shape(cells: Sequence[str]) -> Shape:
    return tuple(NUMBER.fullmatch(cell) is not None for cell in cells)


def _fits(cells: Sequence[str], shape: Shape) -> bool:
    """Whether a row has the usual width and, after its first cell, the usual numbers."""
    return len(cells) == len(shape) and all(
        NUMBER.fullmatch(cell) or not is_number
        for cell, is_number in zip(cells[1:], shape[1:], strict=True)
    )


def _is_data(cells: Sequence[str], shape: Shape) -> bool:
    """Whether a row is data. A damaged one counts, to be reported and not taken for a title."""
    own = [bool(NUMBER.fullmatch(cell) or (cell and cell.lower() in MISSING)) for cell in cells]
    matches = sum(mine and usual for mine, usual in zip(own, shape, strict=False))
    starts_alike = bool(own) and (own[0] or not shape[0] or len(own) == len(shape))
    is_damaged = any(_shape(cells)) and matches >= max(2, sum(shape) // 2) and starts_alike
    return _shape(cells) == shape or is_damaged


def _find_header(
    path: Path, above: Sequence[Line], width: int, widest: int, delimiter: str, is_named: bool
) -> tuple[int, list[str] | None]:
    """Find the header among the lines above the data: its line and headings, or 0 and None.

    `widest` is the greatest width of a row, with any empty cells at its end.
    """
    candidates = [(line, _headings(text, delimiter)) for line, text in reversed(above)]
    named = [(line, cells, list(map(column_name, cells))) for line, cells in candidates]
    for line, cells, names in named:
        if {"x", "y"} <= set(names) and width <= len(names) <= widest:
            return line, cells
    for line, cells, names in named:
        lists_axes = ("x", "y") in pairwise(names) or ("y", "x") in pairwise(names)
        is_prose = delimiter == " " and width == 3 and names[:3] == ["x", "y", "z"]
        if lists_axes and not (is_named or is_prose or any(_shape(cells))):
            raise broken(
                path,
                f"the header has {len(cells)} names, but the rows have {width} values; "
                "name every column with data.columns=[...]",
                line,
            )
    for line, cells, names in named:
        # With spaces as delimiters, any title of the right length would pass for a header.
        is_title = delimiter == " " and len(list(filter(_COLUMN_WORDS.fullmatch, names))) < 2
        if len(cells) == width and not is_title:
            return line, cells
    return 0, None


def _headings(text: str, delimiter: str) -> list[str]:
    text = COMMENT.sub("", text, 1) if COMMENT.match(text) else text
    if delimiter == " ":  # keep a unit such as (m) in one cell with its name
        text = re.sub(r"\s+([(\[][^)\]]*[)\]])", lambda unit: "_".join(unit[1].split()), text)
    return split_cells(text, delimiter)
