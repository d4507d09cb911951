"""One parsed scan, of which any part can be read by itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core.samples import Array
from ..core.spool import Spool
from ..core.targets import Instances
from ..reading.features import depends_on_sensor
from ..reading.scales import Scales
from ..sources.cache import Entry, Record
from .boxes import EVERYWHERE, Rectangle
from .objects import ScanObjects
from .sensors import Curve, Histogram, sensor_free_curve

Spans = Sequence[tuple[int, int]]

_CELLS_AT_A_TIME = 50


def positions_of(rows: Array, steps: Sequence[Sequence[float]] | None) -> Array:
    """In the file's units. `steps` are the scales and offsets of whole-number coordinates."""
    stored = rows["xyz"].T
    axes = np.empty(stored.shape)  # NumPy is several times as fast along an axis as across them
    axes[...] = stored
    if steps is not None:
        axes *= np.array(steps[0])[:, None]
        axes += np.array(steps[1])[:, None]
    return axes.T


class Scan:
    """Gives rows, and from those their positions and features in the data's units.

    A row has the fields `xyz`, `row` (in the file), `code` (its label's place in the facts'
    `values`), and `feature0`, `target0` and so on.

    Attributes:
        counts, lows, highs, marks: each cell's number of points, their bounds, and one of them.
    """

    def __init__(
        self,
        arrays: Mapping[str, Array],
        read: Callable[[Spans], bytes],
        facts: Mapping[str, Any],
        scales: Scales,
        names: Sequence[str],
        any_sensor: bool,
    ) -> None:
        self.facts, self.names, self.any_sensor = facts, names, any_sensor
        self._arrays, self._read, self.scales = arrays, read, scales
        self._dtype = np.dtype([(name, kind, tuple(shape)) for name, kind, shape in facts["row"]])
        self.counts = arrays["cells"][:, 0].astype(np.int64)
        places = np.split(arrays["cells"][:, 1:], 3, axis=1)
        self.lows, self.highs, self.marks = (scales.points(part, facts) for part in places)
        self._edges = np.append(0, self.counts.cumsum()) * self._dtype.itemsize
        self._objects: dict[tuple[int, ...], ScanObjects] = {}

    @staticmethod
    def cached(entry: Entry, row: int, *settings: Any) -> "Scan":
        arrays = entry.arrays(row, "cells") | entry.arrays(row, "probe")
        arrays |= entry.arrays(row, "objects")
        return Scan(arrays, partial(entry.spans, row, "rows"), entry.facts, *settings)

    @staticmethod
    def parsed(record: Record, facts: Mapping[str, Any], *settings: Any) -> "Scan":
        rows = record.arrays["rows"]
        read = rows.spans if isinstance(rows, Spool) else partial(_spans_of, rows)
        return Scan(record.arrays, read, facts, *settings)

    @staticmethod
    def as_stored(record: Record, facts: Mapping[str, Any], names: Sequence[str]) -> "Scan":
        """A parsed scan in its file's own units."""
        return Scan.parsed(record, {**facts, "metres": None}, Scales(None, None), names, False)

    def __len__(self) -> int:
        return int(self.counts.sum())

    # Rows.

    def cell_rows(self, cells: Sequence[int | np.integer[Any]] | Array) -> Array:
        cells = np.asarray(cells, np.int64)
        spans = zip(self._edges[:-1][cells].tolist(), self._edges[1:][cells].tolist(), strict=True)
        return np.frombuffer(self._read(list(spans)), self._dtype)

    def cells_in(self, box: Rectangle) -> Array:
        return np.flatnonzero(box.meets(self.lows, self.highs))

    def rows_in(self, box: Rectangle, cells: Array | None = None) -> Array:
        """Read the rows in a box; with `cells`, only those of these cells."""
        return self._inside(box, self.cell_rows(self.cells_in(box) if cells is None else cells))

    def pieces(self, box: Rectangle = EVERYWHERE) -> Iterator[Array]:
        """The rows in a box, in parts of bounded size. There is always one."""
        cells = self.cells_in(box)
        for start in range(0, max(len(cells), 1), _CELLS_AT_A_TIME):
            yield self._inside(box, self.cell_rows(cells[start : start + _CELLS_AT_A_TIME]))

    @cached_property
    def probe(self) -> Array:
        """Some thousands of rows that stand for all."""
        stored = self._arrays["probe"]
        return stored.view(self._dtype) if len(stored) else self.rows_in(EVERYWHERE)

    def part(self, cells: Array, read: Callable[[Spans], bytes]) -> "Scan":
        """Make a scan of some of the cells, whose rows `read` gives. Its features stay the same."""
        arrays = {"cells": self._arrays["cells"][cells], "probe": self._arrays["probe"]}
        part = Scan(arrays, read, self.facts, self.scales, self.names, self.any_sensor)
        part.curves = self.curves
        return part

    def _inside(self, box: Rectangle, rows: Array) -> Array:
        if box is EVERYWHERE:
            return rows
        return rows.take(np.flatnonzero(box.contains(self.positions(rows))))

    # What they hold.

    def positions(self, rows: Array) -> Array:
        return self.scales.points(positions_of(rows, self.facts["steps"]), self.facts)

    def measured(self, rows: Array) -> Array:
        """`[n, features]` as the sensor gave them."""
        return self.scales.features(self._matrix(rows, {}), self.names, self.facts)

    def features(self, rows: Array) -> Array:
        """`[n, features]`, not yet standardised."""
        if not (self.any_sensor and len(rows)):
            return self.measured(rows)
        return self.scales.lengths(self._matrix(rows, self.curves), self.names, self.facts)

    def _matrix(self, rows: Array, curves: Mapping[str, Curve]) -> Array:
        columns = np.empty((len(self.names), len(rows)))
        for place, name in enumerate(self.names):
            values = rows[f"feature{place}"]
            columns[place] = curves[name](values) if name in curves else values
        return columns.T

    @cached_property
    def sensor_fields(self) -> dict[str, str]:
        """The fields of a row that `any_sensor` looks after, with the names of their features."""
        return {
            f"feature{place}": name
            for place, name in enumerate(self.names)
            if self.any_sensor and depends_on_sensor(name) and name not in self.facts["texts"]
        }

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """What `any_sensor` does to each feature. A survey sets those that its files share."""
        curves = {
            name: sensor_free_curve(name, Histogram.of(self.probe[field]))
            for field, name in self.sensor_fields.items()
        }
        return {name: curve for name, curve in curves.items() if curve is not None}

    # Its objects.

    def list_objects(self, field: str) -> ScanObjects:
        """Read all rows, whose objects' numbers are in `field`. The classes are their codes."""
        return ScanObjects.of_points(
            (Instances(rows[field].ravel()).as_rows(), rows["code"], self.positions(rows))
            for rows in self.pieces()
        )

    def objects(self, classes: Sequence[int]) -> ScanObjects:
        """Those that parsing has listed, given the class of each code."""
        if (key := tuple(classes)) not in self._objects:
            listed = ScanObjects.from_table(self._arrays["objects"]).reclassed(classes)
            places = (self.scales.points(own, self.facts) for own in listed[2:])
            self._objects[key] = ScanObjects(listed.keys, listed.counts, *places)
        return self._objects[key]

    # The whole.

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.lows.min(axis=0), self.highs.max(axis=0)

    @property
    def density(self) -> float | None:
        """Points for each unit of area, where the scan has any. None if it covers no area."""
        with np.errstate(over="ignore"):
            areas = (self.highs - self.lows)[:, :2].prod(axis=1)
        has_area = (areas > 0) & np.isfinite(areas) & (self.counts >= 100)
        return float(np.median(self.counts[has_area] / areas[has_area])) if has_area.any() else None


def in_file_order(rows: Array) -> Array:
    return rows.take(np.argsort(rows["row"], kind="stable"))


def _spans_of(data: Array, spans: Spans) -> bytes:
    return b"".join(data[start:stop].data for start, stop in spans)
