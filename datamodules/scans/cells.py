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

from sparselight.utils.overlap import made_ahead

from ..core.samples import Array
from ..core.spool import Buckets, Spool, bytes_of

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
    ordered, cells = _in_cells(rows, *_numbered(positions_of(rows)))
    probe = rows[:: _probe_step(len(rows))] if len(cells) > 1 else rows[:0]
    return Sorted({"rows": bytes_of(ordered), "cells": cells, "probe": bytes_of(probe)}, rows.dtype)


def _sort_on_disk(pieces: Iterable[Array], positions_of: Positions) -> Sorted:
    buckets, probe = _in_buckets(pieces, positions_of)
    table, cells = Spool(), []
    read = map(buckets.read, range(buckets.count))
    with made_ahead((rows, *_numbered(positions_of(rows))) for rows in read) as numbered:
        for parts in numbered:
            ordered, own = _in_cells(*parts)
            table.append(bytes_of(ordered).data)
            cells.append(own)
    arrays = {"rows": table, "cells": np.concatenate(cells), "probe": bytes_of(probe)}
    return Sorted(arrays, probe.dtype)


def _in_buckets(pieces: Iterable[Array], positions_of: Positions) -> tuple[Buckets, Array]:
    """Sort the rows into rectangles that each fit in memory, and give the probe."""
    waiting, runs, probed, count = Spool(), [], [], 0
    for rows in pieces:
        runs.append((rows.dtype, waiting.append(bytes_of(rows).data), waiting.size))
        count += len(rows)
    widest = np.result_type(*{dtype for dtype, _, _ in runs})

    def again() -> Iterator[Array]:
        for dtype, start, stop in runs:
            yield np.frombuffer(waiting.spans([(start, stop)]), dtype).astype(widest, copy=False)

    step, seen = _probe_step(count), 0
    for rows in again():
        probed.append(rows[-seen % step :: step].tobytes())
        seen += len(rows)
    probe = np.frombuffer(b"".join(probed), widest)

    parts = _Parts.of(positions_of(probe), count / _BUCKET_POINTS)
    buckets = Buckets(parts.total)
    with made_ahead((rows, parts.numbers(positions_of(rows))) for rows in again()) as numbered:
        for rows, numbers in numbered:
            buckets.add(rows, numbers)
    return buckets, probe


def _numbered(positions: Array) -> tuple[Array, Array | None]:
    """Give the positions, and the cell of each; None if they make one cell."""
    if len(positions) <= CELL_POINTS:
        return positions, None
    return positions, _Parts.of(positions[::16], len(positions) / CELL_POINTS).numbers(positions)


def _in_cells(rows: Array, positions: Array, numbers: Array | None) -> tuple[Array, Array]:
    if len(rows) == 0:
        return rows, np.zeros((0, 1 + 3 * positions.shape[1]))
    counts = np.array([len(rows)])
    if numbers is not None:
        order = np.argsort(numbers, kind="stable")
        rows, positions = rows.take(order), positions.T.take(order, axis=1).T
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
