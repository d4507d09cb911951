"""Sorting a scan's points into cells, so that a crop or a tile is read without the rest.

A point is a row of a structured array. A cell is a rectangle with some thousands of them, and so
is small where the scan is dense. The result is three arrays:

| Key | Holds |
|---|---|
| `rows` | The bytes of all rows, cell by cell |
| `cells` | For each cell: its count, its least and greatest position, and one of its points |
| `probe` | The bytes of evenly spread rows, in the file's order. Empty if there is one cell |
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.samples import Array
from ..core.spool import Buckets, Spool

CELL_POINTS = 5000  # also the most in the probe
_BUCKET_POINTS = 250_000  # are sorted in memory at a time

Positions = Callable[[Array], Array]  # of rows


class Sorted(NamedTuple):
    arrays: dict[str, Any]
    dtype: np.dtype[Any]  # of the rows


def sort_into_cells(pieces: Iterable[Array], positions_of: Positions) -> Sorted:
    """Later pieces may have wider types. If there are several, all waits on the disk."""
    pieces = iter(pieces)
    first_two = list(itertools.islice(pieces, 2))
    if len(first_two) > 1:
        return _sort_on_disk(itertools.chain(first_two, pieces), positions_of)
    (rows,) = first_two
    ordered, cells = _in_cells(rows, positions_of(rows))
    probe = rows[:: _probe_step(len(rows))] if len(cells) > 1 else rows[:0]
    return Sorted({"rows": _bytes(ordered), "cells": cells, "probe": _bytes(probe)}, rows.dtype)


def _sort_on_disk(pieces: Iterable[Array], positions_of: Positions) -> Sorted:
    waiting, runs, count = Spool(), [], 0
    for rows in pieces:
        runs.append((rows.dtype, waiting.append(rows.tobytes()), waiting.size))
        count += len(rows)
    widest = np.result_type(*{dtype for dtype, _, _ in runs})

    def again() -> Iterator[Array]:
        for dtype, start, stop in runs:
            yield np.frombuffer(waiting.spans([(start, stop)]), dtype).astype(widest, copy=False)

    step, seen, probed = _probe_step(count), 0, []
    for rows in again():
        probed.append(rows[-seen % step :: step].tobytes())
        seen += len(rows)
    probe = np.frombuffer(b"".join(probed), widest)

    parts = _Parts.of(positions_of(probe), count / _BUCKET_POINTS)
    buckets = Buckets(parts.total)
    for rows in again():
        buckets.add(rows, parts.numbers(positions_of(rows)))
    table, cells = Spool(), []
    for bucket in range(buckets.count):
        rows = buckets.read(bucket)
        ordered, own = _in_cells(rows, positions_of(rows))
        table.append(ordered.tobytes())
        cells.append(own)
    return Sorted({"rows": table, "cells": np.concatenate(cells), "probe": _bytes(probe)}, widest)


def _in_cells(rows: Array, positions: Array) -> tuple[Array, Array]:
    if len(rows) == 0:
        return rows, np.zeros((0, 1 + 3 * positions.shape[1]))
    counts = np.array([len(rows)])
    if len(rows) > CELL_POINTS:
        parts = _Parts.of(positions[::16], len(rows) / CELL_POINTS)
        numbers = parts.numbers(positions)
        order = np.argsort(numbers, kind="stable")
        rows, positions = rows.take(order), positions.take(order, axis=0)
        counts = np.bincount(numbers)
        counts = counts[counts > 0]
    starts = counts.cumsum() - counts
    low, high = np.minimum.reduceat(positions, starts), np.maximum.reduceat(positions, starts)
    return rows, np.column_stack([counts, low, high, positions[starts + counts // 2]])


class _Parts(NamedTuple):
    """The ground in columns, and each column in rectangles that have equally many points."""

    x_edges: Array
    y_edges: Array  # [columns, rectangles in each - 1]

    @staticmethod
    def of(probe: Array, wanted: float) -> "_Parts":
        if wanted <= 1:
            return _Parts(np.zeros(0), np.zeros((1, 0)))
        low, high = np.quantile(probe[:, :2], (0.05, 0.95), axis=0, method="nearest")
        width, height = np.maximum(high / 2 - low / 2, 1e-9).tolist()
        columns = round(min(max(math.sqrt(wanted * width / height), 1), wanted))
        groups = np.array_split(probe[np.argsort(probe[:, 0])], columns)
        shares = np.linspace(0, 1, math.ceil(wanted / columns) + 1)[1:-1]
        return _Parts(
            np.array([group[-1, 0] for group in groups[:-1]]),
            np.array([np.quantile(group[:, 1], shares, method="nearest") for group in groups]),
        )

    @property
    def total(self) -> int:
        return self.y_edges.size + len(self.y_edges)

    def numbers(self, positions: Array) -> Array:
        columns = np.searchsorted(self.x_edges, positions[:, 0])
        numbers = np.zeros(len(positions), np.min_scalar_type(self.total))
        for column, edges in enumerate(self.y_edges):
            rows = np.flatnonzero(columns == column)
            numbers[rows] = column * (len(edges) + 1) + np.searchsorted(edges, positions[rows, 1])
        return numbers


def _probe_step(count: int) -> int:
    return count // CELL_POINTS + 1


def _bytes(rows: Array) -> Array:
    return np.ascontiguousarray(rows).view(np.uint8)
