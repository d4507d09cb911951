"""The cells of a delimited table, and the names of its columns."""

import csv
import re
from collections.abc import Sequence

COMMENT = re.compile(r'\s*"?(#(?!N/A|[A-Z/0]+[!?])|//|%)')  # #DIV/0! is a broken cell
NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?((\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))"
)
# A number in any spelling, with a currency or with groups of thousands; not a date or a time.
AMOUNT = re.compile(
    r"[^\w\s]{0,2}(\d{1,3}([.,'\s\udca0]\d{3})+|\d+)([.,]\d*)?([eEdD][-+]?\d+)?"
    r"|[-+]?(nan|inf)"
)
THOUSANDS = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})*|0)")
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}

_ALIASES = {"easting": "x", "northing": "y", "elevation": "z"}


def raw_cells(text: str, delimiter: str) -> list[str]:
    """Split a row into cells, keeping their spaces and any empty cells at the end."""
    if '"' not in text:
        return text.split(None if delimiter == " " else delimiter)
    text = text.strip() if delimiter == " " else text
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def split_cells(text: str, delimiter: str) -> list[str]:
    # Exports of fixed width pad their texts with zero bytes.
    cells = [cell.rstrip("\0").strip() for cell in raw_cells(text, delimiter)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def has_values(text: str) -> bool:
    return bool(text.strip(' \t\n\f\xa0\x1a\ufeff,;|"'))


def column_name(written: str) -> str:
    """Normalise a heading: `X (m)`, `x [m]` and ` "x" ` all become `x`."""
    name = re.sub(r"[\s-]+", "_", re.sub(r"[(\[].*", "", written).strip(" \t\xa0\"'*:").lower())
    return _ALIASES.get(name, name)


def distinct_column_names(headings: Sequence[str]) -> list[str]:
    """Normalise headings, keeping all the words of those that would collide.

    `Intensity (raw)` and `Intensity (dB)` become `intensity_raw` and `intensity_db`.
    """
    names = [column_name(heading) for heading in headings]
    return [
        "_".join(re.findall(r"\w+", heading.lower())) if names.count(name) > 1 else name
        for heading, name in zip(headings, names, strict=True)
    ]


def unit_in(heading: str) -> str:
    """Return the unit in a heading, such as the `ft` of `Z (ft)`, or an empty string."""
    found = re.search(r"[(\[]([^)\]]*)", heading)
    return found[1] if found else ""
