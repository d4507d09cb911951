"""Many lines of numbers at once, also when their lengths differ."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..core.samples import Array
from .lines import Lines
from .text import number_rows


@dataclass(frozen=True)
class Rows:
    """Rows of any lengths, laid end to end.

    >>> Rows(np.array([1, 2, 3]), np.array([2, 1])).column(1)
    array([ 2., nan])
    """

    values: Array
    lengths: Array

    @property
    def starts(self) -> Array:
        starts: Array = self.lengths.cumsum() - self.lengths
        return starts

    def column(self, index: int, among: Array | bool = True) -> Array:
        """Return one value per row; NaN where a row is too short or not `among` those wanted."""
        has_it = (self.lengths > index) & among
        values = np.full(len(self.lengths), np.nan)
        values[has_it] = self.values[self.starts[has_it] + index]
        return values

    def parts(self, firsts: Array | int, lengths: Array) -> "Rows":
        """Slice each row to `lengths` values, starting at the index `firsts`."""
        return Rows(self.values[ranges(self.starts + firsts, lengths)], lengths)

    def all(self, is_right: Array) -> Array:
        """Reduce a flag per value to a flag per row: whether all of the row's flags are set."""
        right_rows = np.ones(len(self.lengths), bool)
        right_rows[np.searchsorted(self.lengths.cumsum(), np.flatnonzero(~is_right), "right")] = 0
        return right_rows


def ranges(starts: Array, lengths: Array, step: int = 1) -> Array:
    """Concatenate the ranges that have these starts and lengths.

    >>> ranges(np.array([10, 20]), np.array([2, 3]))
    array([10, 11, 20, 21, 22])
    """
    before = lengths.cumsum() - lengths
    places: Array = np.repeat(starts - before * step, lengths) + np.arange(lengths.sum()) * step
    return places


def is_whole_below(values: Array, limit: Array | int) -> Array:
    is_whole: Array = (values >= 0) & (values < limit) & (values == np.floor(values))
    return is_whole


def read_rows(path: Path, lines: Lines) -> Rows:
    """Parse the numbers on each line, however many it has."""
    if (table := _equal_rows(lines)) is not None:
        return Rows(table.ravel(), np.full(len(table), table.shape[1]))
    lengths = np.fromiter(map(len, map(str.split, lines.texts)), np.int64, len(lines))
    rows = Rows(np.empty(lengths.sum()), lengths)
    starts = rows.starts
    for width in np.unique(lengths[lengths > 0]).tolist():
        alike = np.flatnonzero(lengths == width)
        places = starts[alike, None] + np.arange(width)
        rows.values[places] = read_equal_rows(path, lines[alike], width)
    return rows


def read_equal_rows(path: Path, lines: Lines, width: int) -> Array:
    """Parse lines into a `[lines, width]` table, refusing a line of another length."""
    table = _equal_rows(lines)
    if table is not None and table.shape[1] == width:
        return table
    return number_rows(path, lines.pairs(), width)


def _equal_rows(lines: Lines) -> Array | None:
    if lines and all(lines.texts):
        with suppress(ValueError):
            table = np.loadtxt(lines.texts, comments=None, ndmin=2)
            return table if len(table) == len(lines) else None
    return None
