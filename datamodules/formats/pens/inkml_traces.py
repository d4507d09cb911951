"""The points of an InkML trace, from its text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.samples import Array
from ..guards import broken

# Values need no space between them where a prefix or a sign parts them: 3-5'2
_VALUE = re.compile(
    r""" ?([!'"]?) ?([-+]? ?(?:\#[0-9A-Fa-f]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|[TF*?])"""
)
_ORDERS = {"!": 0, "'": 1, '"': 2}  # a value, a difference, or a difference of differences


class Channels(NamedTuple):
    names: tuple[str, ...] = ("X", "Y")
    regular: int = 2  # how many of them every point has; the others may be left out
    reversed: frozenset[str] = frozenset()  # those that grow against the usual direction


class _Value(NamedTuple):
    prefix: str
    word: str
    line: int


def trace_points(path: Path, text: str, line: int, channels: Channels) -> tuple[Array, int]:
    """Parse a trace; return `[n, 2]` points with y upwards, and a count of the other values."""
    if not {"X", "Y"} <= set(channels.names[: channels.regular]):
        got = ", ".join(channels.names)[:200] or "none"
        raise broken(path, f"expected the channels X and Y, got {got}", line)
    if not text.strip():
        return np.zeros((0, 2)), 0
    axes = [channels.names.index(axis) for axis in "XY"]
    signs = (-1 if "X" in channels.reversed else 1, 1 if "Y" in channels.reversed else -1)
    texts = text.rstrip().removesuffix(",").split(",")
    if (table := _plain_numbers(texts)) is not None:
        _check_widths(path, [table.shape[1]], [line], channels)
        return table[:, axes] * signs + 0.0, table.size - 2 * len(table)
    lines = list(_line_numbers(texts, line))
    points = [list(_values(path, *pair)) for pair in zip(texts, lines, strict=True)]
    widths = [len(point) for point in points]
    _check_widths(path, widths, lines, channels)
    columns = [list(_absolute_positions(path, [point[axis] for point in points])) for axis in axes]
    return np.array(columns).T * signs + 0.0, sum(widths) - 2 * len(points)


def _plain_numbers(texts: list[str]) -> Array | None:
    """Parse a trace of plain numbers, the usual kind, in one call. Return None for any other."""
    rows = [" ".join(text.split()) for text in texts]
    if all(rows):
        with suppress(ValueError):
            table = np.loadtxt(rows, comments=None, ndmin=2)
            return table if np.isfinite(table).all() else None
    return None


def _line_numbers(texts: Sequence[str], line: int) -> Iterator[int]:
    for text in texts:
        yield line + text.count("\n") - text.lstrip().count("\n")
        line += text.count("\n")


def _values(path: Path, text: str, line: int) -> Iterator[_Value]:
    place, text = 0, " ".join(text.split())
    while place < len(text):
        value = _VALUE.match(text, place)
        if value is None:
            raise broken(path, f"expected a point's numbers, got {text[:40]!r}", line)
        yield _Value(value[1], value[2].replace(" ", ""), line)
        place = value.end()


def _check_widths(
    path: Path, widths: Sequence[int], lines: Sequence[int], channels: Channels
) -> None:
    # Files often declare a time or a pressure that they lack, or have one that they do not declare.
    # If X and Y come first and all points are alike, that leaves no doubt about those two.
    if set(channels.names[:2]) == {"X", "Y"} and len(set(widths)) == 1 and 2 <= widths[0] <= 3:
        return
    for width, line in zip(widths, lines, strict=True):
        if not channels.regular <= width <= len(channels.names):
            names = " ".join(channels.names)[:200]
            raise broken(path, f"expected {names} between commas, got {width} value(s)", line)


def _absolute_positions(path: Path, values: Sequence[_Value]) -> Iterator[float]:
    """Yield one channel's positions, summing the values that are written as differences.

    A prefix holds until the next one, and * repeats the last value.
    """
    order, position, velocity, acceleration = 0, 0.0, 0.0, 0.0
    for index, (prefix, word, line) in enumerate(values):
        order = _ORDERS.get(prefix, order)
        if index < order or (index == 0 and word == "*"):
            raise broken(path, "the trace has a difference with too few points before it", line)
        if word in ("T", "F", "?"):
            raise broken(path, f"expected a number for X and Y, got {word}", line)
        if word == "*":
            value = (position, velocity, acceleration)[order]
        else:
            value = int(word.replace("#", ""), 16) if "#" in word else float(word)
        step = (value - position, value, velocity + value)[order]
        position = position + step if order else value
        velocity, acceleration = step, step - velocity
        yield position
