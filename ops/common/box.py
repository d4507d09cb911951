"""Bounding boxes, which number their cells so that a site becomes one sortable key."""

import itertools
import math
import operator
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .geometry import Geometry, Size, format_size

MAX_CELLS = 2**62
MAX_COORDINATE = 2**44  # times the largest stride, this still fits 64 bits
MAX_SITES = 2**31 - 1
COORDS_CHANGED = "a SparseTensor's coords were changed in place; they are read only"


class Box(NamedTuple):
    """Inclusive bounds for each column of the coordinates, the sample index first."""

    low: Size
    high: Size

    @property
    def extents(self) -> Size:
        return tuple(max(high - low + 1, 1) for low, high in zip(self.low, self.high, strict=True))

    @property
    def is_empty(self) -> bool:
        return any(high < low for low, high in zip(self.low, self.high, strict=True))

    @property
    def steps(self) -> Size:
        """How much a key grows for one step along each column."""
        return tuple(itertools.accumulate(self.extents[:0:-1], operator.mul, initial=1))[::-1]

    def checked(self) -> "Box":
        if math.prod(self.extents) > MAX_CELLS:
            raise ValueError(
                f"the sites' bounding box, with any kernel's reach, is {format_size(self.extents)} "
                "(samples first), beyond the limit of 2**62 cells; use larger voxels, fewer "
                "samples in a batch, or crop the scene"
            )
        return self

    def keys(self, coords: Tensor) -> Tensor:
        return ((coords - coords.new_tensor(self.low)) * coords.new_tensor(self.steps)).sum(-1)

    def coords(self, keys: Tensor) -> Tensor:
        """The inverse of `keys`."""
        cells = keys[:, None] // keys.new_tensor(self.steps) % keys.new_tensor(self.extents)
        return cells + keys.new_tensor(self.low)

    def union(self, other: "Box") -> "Box":
        return Box(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))

    def clipped(self, size: Size | None) -> "Box":
        if size is None:
            return self
        lows = (max(low, 0) for low in self.low[1:])
        highs = (min(high, side - 1) for high, side in zip(self.high[1:], size, strict=True))
        return Box((self.low[0], *lows), (self.high[0], *highs))

    def finer(self, geometry: Geometry) -> "Box":
        """The cells that the windows of this box's cells cover."""
        axes = zip(self.low, self.high, ((0, 1, 0), *geometry.axes()), strict=True)
        ranges = [(low * s - p, high * s - p + span) for low, high, (span, s, p) in axes]
        return Box(*zip(*ranges, strict=True))

    def coarser(self, geometry: Geometry) -> "Box":
        """The cells whose windows touch this box."""
        axes = zip(self.low, self.high, ((0, 1, 0), *geometry.axes()), strict=True)
        ranges = [(-((span - p - low) // s), (high + p) // s) for low, high, (span, s, p) in axes]
        return Box(*zip(*ranges, strict=True))


@lru_cache(maxsize=256)
def window_box(fine: Box, coarse: Box, geometry: Geometry) -> Box:
    """Room for every window, or an offset would carry over into the next row of keys."""
    return fine.union(coarse.finer(geometry)).checked()


@lru_cache(maxsize=256)
def reach_of(
    size: Size | None, box: Box, geometry: Geometry, output_padding: Size | None
) -> tuple[Size | None, Box, int]:
    """The size of the new grid, the box of its sites, and the most that one site can reach."""
    transposed, new_size = output_padding is not None, size_after(size, geometry, output_padding)
    box = (box.finer(geometry) if transposed else box.coarser(geometry)).clipped(new_size).checked()
    if max(*box.high, -min(box.low)) > MAX_COORDINATE:
        raise ValueError(f"a window with {geometry} passes the limit on a coordinate, 2**44")
    return new_size, box, 0 if box.is_empty else fan_out_of(geometry, transposed)


def size_after(size: Size | None, geometry: Geometry, output_padding: Size | None) -> Size | None:
    """Of the grid that a convolution writes; with `output_padding`, a transposed one."""
    if size is None:
        return None
    if output_padding is None:
        new_size = geometry.coarse_size(size)
    else:
        new_size = tuple(map(operator.add, geometry.fine_size(size), output_padding))
    if min(new_size) < 1:
        raise ValueError(
            f"a window with {geometry} takes the spatial size from {format_size(size)} "
            f"to {format_size(new_size)}; use a larger grid, padding, or fewer strided layers"
        )
    return new_size


@lru_cache(maxsize=256)
def fan_out_of(geometry: Geometry, transposed: bool) -> int:
    """The most cells that one site can reach."""
    axes = zip(geometry.kernel_size, geometry.spans, geometry.stride, strict=True)
    return math.prod(
        size if transposed else min(size, span // stride + 1) for size, span, stride in axes
    )


class IndexedCoords(NamedTuple):
    """Distinct int64 coordinates `[N, 1 + D]`, with what a search through them needs."""

    coords: Tensor
    order: Tensor | None  # the rows in coordinate order; None if they are in it already
    box: Box  # holds every site, not always tightly

    def checked(self) -> "IndexedCoords":
        """Callers see `coords`, and `resize_` or `.data =` could have changed its form."""
        rows = self.coords.shape[:1] if self.order is None else self.order.shape
        if self.coords.shape != (*rows, len(self.box.low)) or self.coords.dtype != torch.int64:
            raise ValueError(COORDS_CHANGED)
        return self
