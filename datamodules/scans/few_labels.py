"""Scans in which few points have a label, as after someone has painted some patches by hand."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from ..core.samples import Array
from ..sources.items import Item
from .boxes import Rectangle
from .scan import Scan
from .store import ScanStore

_FEW = 0.25  # of a scan's points
_MOST_MARKS = 200_000  # of all scans together, besides one for each cell


class FewLabels(NamedTuple):
    """Where the labelled points of such a scan are.

    Attributes:
        total: their number.
        marks: the rows of some that stand for all.
        cells: the scan's cells that have any.
        lows, highs: their bounds in each of those cells.
    """

    total: int
    marks: Array
    cells: Array
    lows: Array
    highs: Array

    @staticmethod
    def of(scan: Scan, labels: Set[str], scans: int) -> "FewLabels | None":
        """Find the points that have one of these values. None if there are many, or none.

        Args:
            scans: how many there are, which share the memory for marks.
        """
        is_label = np.array([value in labels for value in scan.facts["values"]] or [False])
        share = is_label[scan.probe["code"]].mean() if len(scan) else 1
        if share >= _FEW:
            return None
        step = int(share * len(scan) * scans / _MOST_MARKS) + 1
        total, marks, cells, bounds = 0, [], [], []
        for cell in range(len(scan.counts)):
            rows = scan.cell_rows([cell])
            if len(rows := rows[is_label[rows["code"]]]):
                total, places = total + len(rows), scan.positions(rows)
                marks.append(rows[::step].copy())
                cells.append(cell)
                bounds.append((places.min(axis=0), places.max(axis=0)))
        if not total:
            return None
        lows, highs = np.array(bounds).swapaxes(0, 1)
        return FewLabels(total, np.concatenate(marks), np.array(cells), lows, highs)

    def marks_in(self, scan: Scan, region: Rectangle) -> Array:
        marks: Array = self.marks[region.contains(scan.positions(self.marks))]
        return marks

    def pieces(self, scan: Scan, region: Rectangle) -> Iterator[Array]:
        """Give the rows of a region, in the cells that have labels."""
        return (scan.rows_in(region, np.array([cell])) for cell in self.cells)

    def around_labels(self, box: Rectangle) -> Rectangle | None:
        """Shrink a box to the labelled points that it may hold. None if it holds none."""
        meets = box.meets(self.lows, self.highs)
        if not meets.any():
            return None
        low, high = self.lows[meets].min(axis=0), self.highs[meets].max(axis=0)
        return Rectangle.holding(low, high).within(box)


def find_few_labels(
    items: Sequence[Item], store: ScanStore, labels: Set[str]
) -> dict[int, FewLabels]:
    """Find the scans in which few points have one of these values. The keys are their rows."""
    rows = [row for row, item in enumerate(items) if set(item.entry.facts["values"]) - labels]
    found = {row: FewLabels.of(store.scan_of(items[row]), labels, len(rows)) for row in rows}
    return {row: few for row, few in found.items() if few}
