"""The modules that are recorded: functions from named tensors to named tensors."""

from collections.abc import Callable, Iterator, Sequence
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

from ..prediction.decoders import ClassDecoder, Decoder, ValueDecoder, head_key
from ..prediction.heads import Decoders
from .preparation import Preparation, Prepared

Outputs = dict[str, Tensor]

BATCH_SIZE = "batch_size"  # the name of a `SiteGraph`'s optional input
UP_TO_LAST_SITE = -1  # its default: samples are counted up to the greatest index


@dataclass(frozen=True)
class GraphDecoder(Decoder):
    """Gives a graph's outputs: the network's own, and then those of the model's decoder.

    Standardised values are of no use to a caller, so there `values` are the only output.
    """

    decoder: Decoder | None = None

    @property
    def has_vectors(self) -> bool:
        return self.decoder is not None and self.decoder.has_vectors

    def turned(self, outputs: Tensor, turn: Callable[[Tensor], Tensor]) -> Tensor:
        return outputs if self.decoder is None else self.decoder.turned(outputs, turn)

    def decode(self, outputs: Tensor) -> Outputs:
        decoded = {} if self.decoder is None else self.decoder.decode(outputs)
        if isinstance(self.decoder, ValueDecoder):
            return decoded
        first = "logits" if isinstance(self.decoder, ClassDecoder) else "outputs"
        return {first: outputs} | decoded


class Graph(nn.Module):
    """A network with the decoding of its outputs. `inputs` name the arguments of `forward`."""

    inputs: Sequence[str]

    def __init__(self, network: nn.Module, decoders: Decoders) -> None:
        super().__init__()
        self.network, self.decoders = network, decoders

    def _outputs(self, x: SparseTensor) -> Iterator[tuple[str, Tensor, bool]]:
        """Give each output's name and rows, and whether those are for sites."""
        outputs = self.decoders.by_head(self.network(x))
        for head, decoder in self.decoders.each.items():
            y = outputs[head]
            if decoder.per_point and sites_of(y) is not sites_of(x):
                y = sum_pool(y, 1, target=x)  # the same cells, which a layer has found anew
            for key, rows in decoder.decode(y.features if decoder.per_point else y).items():
                yield head_key(head, key), rows, decoder.per_point


class SiteGraph(Graph):
    """From sites and their features, and the number of samples unless that is `UP_TO_LAST_SITE`."""

    inputs = ("coords", "features")

    def __init__(self, network: nn.Module, decoders: Decoders, shape: InputShape) -> None:
        super().__init__(network, decoders)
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
        x = SparseTensor(features, coords, self.spatial_size, samples)
        return {name: rows for name, rows, _ in self._outputs(x)}


class PointGraph(Graph):
    """From one drawing, shape or scan in the data's own units."""

    def __init__(self, network: nn.Module, decoders: Decoders, preparation: Preparation) -> None:
        super().__init__(network, decoders)
        self.preparation, self.inputs = preparation, preparation.inputs

    def forward(self, *inputs: Tensor) -> Outputs:
        prepared = self.preparation.prepare(*_of_any_length(inputs, self.inputs))
        has_points = any(decoder.per_point for decoder in self.decoders.each.values())
        sites = _site_of_each_point(prepared) if has_points else None
        outputs = {}
        for name, rows, per_point in self._outputs(prepared.x):
            if per_point and sites is not None:
                rows = with_last_row(rows, _blank_for(rows)).index_select(0, sites)
            elif prepared.is_seen is not None:
                rows = rows.where((~prepared.is_seen).long().sum() == 0, _blank_for(rows))
            outputs[name] = rows
        return outputs


def _site_of_each_point(prepared: Prepared) -> Tensor:
    """Give each point its site's row. One without a prediction gets the row after the last."""
    x, point_sites, is_usable, is_seen = prepared
    places = (is_usable.long().cumsum(0) - 1).where(is_usable, point_sites.shape[0])
    blank = point_sites.new_full((1,), x.coords.shape[0])
    if is_seen is not None:
        point_sites = point_sites.where(is_seen, blank)
    return torch.cat([point_sites, blank]).index_select(0, places)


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
