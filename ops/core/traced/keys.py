"""Sorting, searching and grouping coordinates inside a graph."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...common.box import MAX_CELLS, MAX_COORDINATE, MAX_SITES
from ...common.geometry import Size
from ...common.torch_internals import promise_within
from .checks import checked


class TracedBox(NamedTuple):
    """A `Box` whose bounds are found when the graph runs. Fields have a value for each column."""

    low: Tensor
    steps: Tensor

    @staticmethod
    def around(coords: Tensor, room: Size | None = None) -> "TracedBox":
        """The box of `coords`, with `room` for more cells at the high end of each column."""
        low, high = bounds(coords, 2 * MAX_COORDINATE)
        beyond = 1 if room is None else coords.new_tensor([cells + 1 for cells in room])
        extents = (high - low).clamp(min=0) + beyond
        rule = "the sites' bounding box, with any kernel's reach, must have at most 2**62 cells"
        extents = checked(extents, extents.double().prod() > float(MAX_CELLS), rule)
        steps = [coords.new_ones(1)]
        for extent in extents.split(1)[:0:-1]:
            steps.insert(0, steps[0] * extent)
        return TracedBox(low, torch.cat(steps))

    def keys(self, coords: Tensor) -> Tensor:
        return self.distances(coords - self.low)

    def distances(self, moves: Tensor) -> Tensor:
        """How much a key grows for each row of `moves`."""
        # ONNX Runtime rounds a sum of integers as if they were floats, but not a running sum.
        return (moves * self.steps).cumsum(1)[:, -1]


def bounds(rows: Tensor, limit: float) -> tuple[Tensor, Tensor]:
    """Each column's least and greatest value. Without rows they are `limit` and `-limit`."""
    return with_last_row(rows, limit).amin(0), with_last_row(rows, -limit).amax(0)


def with_last_row(rows: Tensor, value: float) -> Tensor:
    """One more row, to be read wherever there is no real one."""
    return functional.pad(rows, (0, 0) * (rows.dim() - 1) + (0, 1), value=value)


def take(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]` of a matrix, as ONNX's `Gather`. Indexing would become the slow `GatherND`."""
    return functional.embedding(index, rows)


def row_numbers(rows: Tensor) -> Tensor:
    return torch.arange(rows.shape[0], device=rows.device)


def inverse_of(order: Tensor) -> Tensor:
    """The place of each row in `order`."""
    return order.scatter(0, order, row_numbers(order))


def search(keys: Tensor, wanted: Tensor) -> Tensor:
    """For each of the `wanted` keys, how many of `keys` are less than it.

    Both are sorted together: a binary search would need a loop whose length depends on the input.
    """
    count = wanted.shape[0]
    _, order = torch.cat([2 * wanted, 2 * keys + 1]).sort()
    keys_before = (order >= count).long().cumsum(0)
    return order.scatter(0, order, keys_before).index_select(0, row_numbers(wanted))


def sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The rows in the order of their keys, and whether each differs from the one before it."""
    keys, order = keys.sort()
    before = torch.cat([keys.new_full((1,), -1), keys]).index_select(0, row_numbers(keys))
    return order, keys != before


def group(coords: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct coordinates in their order, and each row's place among them."""
    order, is_new = sort(TracedBox.around(coords).keys(coords))
    distinct = coords.index_select(0, select(order, is_new))
    return distinct, order.scatter(0, order, is_new.long().cumsum(0) - 1)


def true_rows(mask: Tensor) -> Tensor:
    """The numbers of the rows at which `mask` is true."""
    rows = mask.nonzero()[:, 0]
    promise_within(rows.shape[0], 0, MAX_SITES)  # the bounds that torch infers overflow int64
    return rows


def select(rows: Tensor, keep: Tensor) -> Tensor:
    """`rows[keep]`."""
    return rows.index_select(0, true_rows(keep))
