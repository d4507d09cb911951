"""The modules that are recorded: functions from named tensors to named tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sparselight.datamodules.inputs import InputShape
from sparselight.ops import SparseTensor, sum_pool
from sparselight.ops.tensor import sites_of
from sparselight.ops.traced.checks import checked
from sparselight.ops.traced.keys import select, with_last_row

from ..prediction.decoders import ClassDecoder, Decoder, ValueDecoder
from .preparation import Preparation

Outputs = dict[str, Tensor]


class Graph(nn.Module):
    """A network with the decoding of its outputs.

    Attributes:
        inputs: the names of the arguments of `forward`.
        per_site: whether the network gives a row for each site, and not for each sample.
    """

    inputs: Sequence[str]

    def __init__(self, network: nn.Module, decoder: Decoder | None, per_site: bool) -> None:
        super().__init__()
        self.network, self.decoder, self.per_site = network, decoder, per_site

    def _rows(self, x: SparseTensor) -> Tensor:
        y = self.network(x)
        if self.per_site and sites_of(y) is not sites_of(x):
            y = sum_pool(y, 1, target=x)  # the same cells, which a layer has found anew
        rows: Tensor = y.features if self.per_site else y
        return rows

    def _decoded(self, rows: Tensor) -> Outputs:
        if self.decoder is None:
            return {"outputs": rows}
        decoded = self.decoder.decode(rows)
        if isinstance(self.decoder, ValueDecoder):
            return decoded
        return {"logits" if isinstance(self.decoder, ClassDecoder) else "outputs": rows} | decoded


class SiteGraph(Graph):
    """From sites and their features."""

    inputs = ("coords", "features")

    def __init__(
        self, network: nn.Module, decoder: Decoder | None, per_site: bool, shape: InputShape
    ) -> None:
        super().__init__(network, decoder, per_site)
        self.spatial_size = shape.spatial_size

    def forward(self, coords: Tensor, features: Tensor) -> Outputs:
        if torch.compiler.is_exporting():
            coords, features = _of_any_length([coords, features], self.inputs)
        return self._decoded(self._rows(SparseTensor(features, coords, self.spatial_size)))


class PointGraph(Graph):
    """From one drawing, shape or scan in the data's own units."""

    def __init__(
        self, network: nn.Module, decoder: Decoder | None, per_site: bool, preparation: Preparation
    ) -> None:
        super().__init__(network, decoder, per_site)
        self.preparation, self.inputs = preparation, preparation.inputs

    def forward(self, *inputs: Tensor) -> Outputs:
        x, point_sites, is_usable = self.preparation.prepare(*_of_any_length(inputs, self.inputs))
        outputs = self._decoded(self._rows(x))
        if not self.per_site:
            return outputs
        # A point that is not usable reads a blank row, which comes after those of the sites.
        places = (is_usable.long().cumsum(0) - 1).where(is_usable, point_sites.shape[0])
        blank = point_sites.new_full((1,), x.coords.shape[0])
        sites = torch.cat([point_sites, blank]).index_select(0, places)
        return {
            name: with_last_row(rows, _blank_for(rows)).index_select(0, sites)
            for name, rows in outputs.items()
        }


def _of_any_length(inputs: Sequence[Tensor], names: Sequence[str]) -> list[Tensor]:
    """The same rows, but now their number is unknown while they are recorded.

    A layer that reads that number then fails, and can be named. Otherwise torch would take the
    example's number for the only one.
    """
    first, *others = inputs
    for name, other in zip(names[1:], others, strict=True):
        lengths: Any = [first.new_full((), rows.shape[0]) for rows in (first, other)]
        rule = f"{names[0]} and {name} must have equally many rows"
        first = checked(first, lengths[0] != lengths[1], rule)
    numbers = torch.arange(first.shape[0])
    numbers = select(numbers, numbers >= 0)
    return [rows.index_select(0, numbers) for rows in (first, *others)]


def _blank_for(rows: Tensor) -> float:
    return torch.nan if rows.is_floating_point() else 0 if rows.dtype == torch.bool else -1
