"""Inference through a chain of convolutions and max pools in one native call: see chain.cpp."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..common.box import Box, IndexedCoords, reach_of, window_box
from ..common.geometry import Geometry, Size
from ..common.int8_weight import Int8Weight
from .kernel_map import window_shifts
from .library import call, call_for_result, int64_array
from .sites import packing, reach_axes

_NONE = -1
_WORD_BYTES = 8
_VALUES_IN_A_LINE = 16  # each weight starts on a cache line


class Link(NamedTuple):
    """A convolution with its activation, or a max pool if it has no weight."""

    geometry: Geometry
    keeps_sites: bool  # as a submanifold convolution does
    weight: Tensor | Int8Weight | None = None
    bias: Tensor | None = None
    groups: int = 1
    slope: float = 1.0


class Chain:
    """The links, for features of `like`'s width and type within one box of a bounded grid.

    It holds a packed copy of the weights, for the instruction set that is in use. The constructor
    raises a ValueError if the links do not fit each other or the input.
    """

    def __init__(self, links: Sequence[Link], like: Tensor, box: Box, size: Size) -> None:
        self._dtype, self._outputs = like.dtype, like.shape[1]
        self._tables, self._parts = b"", [like.new_zeros(0)]
        words: list[int] = []
        grid: Size | None = size
        planned: Geometry | None = None  # the window of the last plan, if that kept the sites
        for link in links:
            geometry, axes, target_box = link.geometry, _NONE, box
            if geometry.dim != len(size):
                raise ValueError("a window has other axes than the grid")
            if not link.keeps_sites:
                grid, target_box, _ = reach_of(grid, box, geometry, None)
                axes = self._add_table(reach_axes(geometry, target_box))
            if target_box.is_empty:
                raise ValueError("no site is left")
            plan = [_NONE] * 3
            if not (link.keeps_sites and geometry == planned):
                both = window_box(box, target_box, geometry)
                tables = (packing(both), packing(both, geometry), window_shifts(both, geometry))
                plan = [self._add_table(table) for table in tables]
            parameters = self._add_parameters(link)
            words += [axes, *plan, *parameters, geometry.volume, self._outputs, link.groups]
            box, planned = target_box, geometry if link.keeps_sites else None
        self._links, self._count = int64_array(words), len(links)
        self._parameters = torch.cat(self._parts)
        self._parts.clear()

    def sample_means(self, features: Tensor, sites: IndexedCoords, samples: int) -> Tensor:
        """`[samples, C]`: the mean of the last link's output over each sample's sites."""
        result = features.new_empty(samples, self._outputs)
        call(
            "run_chain",
            *(features.itemsize, sites.coords, sites.order, *sites.coords.shape),
            *(features, features.shape[1], self._links, self._count, self._tables),
            *(self._parameters, samples, result),
        )
        return result

    def _add_table(self, table: bytes) -> int:
        self._tables += table
        return (len(self._tables) - len(table)) // _WORD_BYTES

    def _add_parameters(self, link: Link) -> list[int]:
        """The places of the weight, its scales, the bias and the slope, and the weight's size."""
        weight, bias, inputs = link.weight, link.bias, self._outputs
        if weight is None:
            return [_NONE, _NONE, _NONE, _NONE, 0]
        self._outputs = outputs = weight.shape[0]
        if weight.shape != (outputs, inputs / link.groups, *link.geometry.kernel_size):
            raise ValueError("a weight does not fit its input")
        if outputs % link.groups or (bias is not None and bias.shape != (outputs,)):
            raise ValueError("the groups or the bias do not fit the weight")
        floats = (weight.scales if isinstance(weight, Int8Weight) else weight, bias)
        if any(t is not None and (t.dtype != self._dtype or not t.is_cpu) for t in floats):
            raise ValueError("a parameter has another type or device than the features")
        if isinstance(weight, Int8Weight):
            if self._dtype != torch.float32:
                raise ValueError("int8 needs float32")
            packed, scales = weight.words.flatten().view(self._dtype), weight.scales
        else:
            layout = (inputs, outputs, link.geometry.volume, link.groups, False)
            arguments = (weight.itemsize, weight.contiguous(), *layout)
            packed, scales = call_for_result("pack_weight", self._dtype, *arguments), None
        parts = (packed, scales, bias, packed.new_tensor([link.slope]))
        return [*(_NONE if part is None else self._add_part(part) for part in parts), len(packed)]

    def _add_part(self, values: Tensor) -> int:
        place = sum(map(len, self._parts))
        self._parts += [values, values.new_zeros(-len(values) % _VALUES_IN_A_LINE)]
        return place
