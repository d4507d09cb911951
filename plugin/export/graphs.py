"""The modules that are recorded: functions from named tensors to named tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sparselight.datamodules.kinds.inputs import InputShape
from sparselight.ops import SparseTensor, sum_pool
from sparselight.ops.common.tracers import is_exporting
from sparselight.ops.core.tensor import sites_of
from sparselight.ops.core.traced.checks import checked
from sparselight.ops.core.traced.keys import row_numbers, true_rows, with_last_row

from ..prediction.decoders import ClassDecoder, Decoder, ValueDecoder
from .preparation import Preparation

Outputs = dict[str, Tensor]

BATCH_SIZE = "batch_size"  # the name of a `SiteGraph`'s optional input
UP_TO_LAST_SITE = -1  # its default: samples are counted up to the greatest index


@dataclass(frozen=True)
class GraphDecoder(Decoder):
    """Gives a graph's outputs: the network's own, and then those of the model's decoder.

    Standardised values are of no use to a caller, so there `values` are the only output.
    """

    decoder: Decoder | None = None

    def decode(self, outputs: Tensor) -> Outputs:
        decoded = {} if self.decoder is None else self.decoder.decode(outputs)
        if isinstance(self.decoder, ValueDecoder):
            return decoded
        first = "logits" if isinstance(self.decoder, ClassDecoder) else "outputs"
        return {first: outputs} | decoded


class Graph(nn.Module):
    """A network with the decoding of its outputs. `inputs` name the arguments of `forward`."""

    inputs: Sequence[str]

    def __init__(self, network: nn.Module, decoder: GraphDecoder) -> None:
        super().__init__()
        self.network, self.decoder = network, decoder

    def _outputs(self, x: SparseTensor) -> Outputs:
        y = self.network(x)
        if not self.decoder.per_point:
            return self.decoder.decode(y)
        if sites_of(y) is not sites_of(x):
            y = sum_pool(y, 1, target=x)  # the same cells, which a layer has found anew
        return self.decoder.decode(y.features)


class SiteGraph(Graph):
    """From sites and their features, and the number of samples unless that is `UP_TO_LAST_SITE`."""

    inputs = ("coords", "features")

    def __init__(self, network: nn.Module, decoder: GraphDecoder, shape: InputShape) -> None:
        super().__init__(network, decoder)
        self.spatial_size = shape.spatial_size

    def forward(
        self, coords: Tensor, features: Tensor, batch_size: Tensor | None = None
    ) -> Outputs:
        if is_exporting():
            coords, features = _of_any_length([coords, features], self.inputs)
        samples: Any = None
        if batch_size is not None:
            counted = with_last_row(coords[:, 0], -1).amax(0) + 1
            samples = counted.where(batch_size == UP_TO_LAST_SITE, batch_size).item()
        return self._outputs(SparseTensor(features, coords, self.spatial_size, samples))


class PointGraph(Graph):
    """From one drawing, shape or scan in the data's own units."""

    def __init__(self, network: nn.Module, decoder: GraphDecoder, preparation: Preparation) -> None:
        super().__init__(network, decoder)
        self.preparation, self.inputs = preparation, preparation.inputs

    def forward(self, *inputs: Tensor) -> Outputs:
        prepared = self.preparation.prepare(*_of_any_length(inputs, self.inputs))
        x, point_sites, is_usable, is_seen = prepared
        outputs = self._outputs(x)
        if not self.decoder.per_point:
            if is_seen is None:
                return outputs
            all_seen = (~is_seen).long().sum() == 0
            return {name: rows.where(all_seen, _blank_for(rows)) for name, rows in outputs.items()}
        # A point that is not usable reads a blank row, which comes after those of the sites.
        places = (is_usable.long().cumsum(0) - 1).where(is_usable, point_sites.shape[0])
        blank = point_sites.new_full((1,), x.coords.shape[0])
        if is_seen is not None:
            point_sites = point_sites.where(is_seen, blank)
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
        lengths = [first.new_full((), rows.shape[0]) for rows in (first, other)]
        rule = f"{names[0]} and {name} must have equally many rows"
        first = checked(first, lengths[0] != lengths[1], rule)
    numbers = true_rows(row_numbers(first) >= 0)
    return [rows.index_select(0, numbers) for rows in (first, *others)]


def _blank_for(rows: Tensor) -> float:
    return torch.nan if rows.is_floating_point() else 0 if rows.dtype == torch.bool else -1
