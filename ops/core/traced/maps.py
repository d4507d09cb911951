"""Kernel maps as tables of rows, and the operators that follow them."""

import itertools
import math
from functools import cached_property

from torch import Tensor

from ...common.geometry import Geometry
from ..kernel_map import KernelMap
from .checks import refuse_backends
from .keys import row_numbers, take, with_last_row
from .products import multiply, multiply_gathered


class TracedMap(KernelMap):
    """A map that no backend lays out: it does the operators' work by itself."""

    def __init__(self, source_rows: int, target_rows: int, volume: int = 1) -> None:
        super().__init__(refuse_backends, source_rows, target_rows, volume)

    def sum(self, features: Tensor, reverse: bool) -> Tensor:
        """As `sum_along`."""
        raise NotImplementedError

    def max(self, features: Tensor, reverse: bool, floor_at_zero: bool) -> Tensor:
        """As `max_along`."""
        greatest = self._greatest(features, reverse)
        return greatest.relu() if floor_at_zero else greatest.masked_fill(greatest == -math.inf, 0)

    def _greatest(self, features: Tensor, reverse: bool) -> Tensor:
        """Minus infinity for a row that meets none."""
        raise NotImplementedError


class IndexMap(TracedMap):
    """To each row `i` from the row `index[i]`. Reversed, it groups the rows."""

    def __init__(self, index: Tensor, source_rows: int) -> None:
        super().__init__(source_rows, index.shape[0])
        self._index = index

    def sum(self, features: Tensor, reverse: bool) -> Tensor:
        if not reverse:
            return take(features, self._index)
        # The rows are added one by one, which in float32 would lose the last of a large sample.
        return self._grouped(features.double(), "sum", 0).to(features.dtype)

    def _greatest(self, features: Tensor, reverse: bool) -> Tensor:
        return self._grouped(features, "amax", -math.inf) if reverse else self.sum(features, False)

    def _grouped(self, features: Tensor, reduce: str, start: float) -> Tensor:
        groups = features.new_full((self.source_rows, features.shape[1]), start)
        return groups.scatter_reduce(0, self._index[:, None].expand_as(features), features, reduce)


class WindowMap(TracedMap):
    """From fine sites to the coarse sites whose windows hold them.

    Args:
        table: `[coarse sites, offsets]`, the fine site's row at each offset of each window. Where
            there is no site, it is the number of fine sites.
        fine_rows: that number.
        geometry: of the windows.
    """

    def __init__(self, table: Tensor, fine_rows: int, geometry: Geometry) -> None:
        super().__init__(fine_rows, table.shape[0], geometry.volume)
        self._table, self._geometry = table, geometry

    def sum(self, features: Tensor, reverse: bool) -> Tensor:
        return self._gathered(features, reverse, 0).sum(1)

    def _greatest(self, features: Tensor, reverse: bool) -> Tensor:
        return self._gathered(features, reverse, -math.inf).amax(1)

    def convolve(
        self, features: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
    ) -> Tensor:
        """The weight has torch's layout."""
        if transposed:
            output = self._spread(features, weight, groups)
        else:
            output = self._collect(features, weight, groups)
        return output if bias is None else output + bias

    def _collect(self, features: Tensor, weight: Tensor, groups: int) -> Tensor:
        """Gather each window's rows side by side, and multiply."""
        weight = weight.movedim(1, -1).flatten(1)
        return multiply_gathered(with_last_row(features, 0), self._table, weight, groups)

    def _spread(self, features: Tensor, weight: Tensor, groups: int) -> Tensor:
        """Multiply first, since a fine site meets few of the offsets, and then gather."""
        by_group = weight.flatten(2).unflatten(0, (groups, -1))
        products = multiply(features[:, None], by_group.transpose(1, 3).flatten(0, 2), groups)
        by_cell = products.unflatten(1, (groups, self.volume, -1)).transpose(1, 2).flatten(2)
        return take(with_last_row(by_cell.flatten(0, 1), 0), self._cells).sum(1)

    def _gathered(self, features: Tensor, reverse: bool, absent: float) -> Tensor:
        table = self._cells // self.volume if reverse else self._table
        return take(with_last_row(features, absent), table)

    @cached_property
    def _cells(self) -> Tensor:
        """For each fine site, the cells of the flat table that name it, padded with its size."""
        slots = _slots(self._geometry)
        width = max(slots) + 1
        places = (self._table * width + self._table.new_tensor(slots)).flatten()
        cells = places.new_full(((self.source_rows + 1) * width,), places.shape[0])
        cells = cells.scatter(0, places, row_numbers(places)).view(self.source_rows + 1, width)
        return cells.narrow(0, 0, self.source_rows)


def strides_to_taps(geometry: Geometry) -> list[list[int]]:
    """For each axis, how many whole strides each tap lies from the window's origin."""
    axes = zip(geometry.kernel_size, geometry.stride, geometry.dilation, strict=True)
    return [[tap * d // s for tap in range(size)] for size, s, d in axes]


def _slots(geometry: Geometry) -> list[int]:
    """A small number for each offset, which differs between offsets that can meet one fine site."""
    # Two taps can meet one site only if they are a whole number of strides apart.
    strides = strides_to_taps(geometry)
    numbers: dict[tuple[int, ...], int] = {}
    return [numbers.setdefault(slot, len(numbers)) for slot in itertools.product(*strides)]
