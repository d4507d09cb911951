"""Counting multiply-adds and hidden states."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from sparselight.ops import SparseTensor
from sparselight.ops.dispatch import Call, Proceed
from sparselight.ops.tensor import unpack

from ..nn.convolution import Convolution
from .tracking import Tracker


@dataclass
class LayerCost:
    multiply_adds: int = 0
    dense_multiply_adds: int = 0  # what the layer would cost if every site were active
    hidden_states: int = 0
    sites: int = 0  # of its outputs; a dense vector has one a sample
    channels: int = 0


@dataclass
class Costs:
    """Totals over all forward passes. `layers` has each layer's own share, in the order run."""

    layers: dict[str, LayerCost] = field(default_factory=lambda: defaultdict(LayerCost))

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers.values())

    @property
    def dense_multiply_adds(self) -> int:
        return sum(layer.dense_multiply_adds for layer in self.layers.values())

    @property
    def hidden_states(self) -> int:
        return sum(layer.hidden_states for layer in self.layers.values())


@contextmanager
def count_costs() -> Iterator[Costs]:
    """Count the work of sparse and dense convolutions and linear layers. Biases cost nothing.

    >>> from sparselight.nn import SubmanifoldConv
    >>> layer = SubmanifoldConv(1, 1, dim=1)
    >>> with count_costs() as costs:
    ...     _ = layer(SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0, 3.0]]])))
    >>> costs.multiply_adds, costs.hidden_states
    (5, 3)
    """
    counter = _Counter()
    with counter.watching():
        yield counter.costs


class _Counter(Tracker):
    def __init__(self) -> None:
        super().__init__()
        self.costs = Costs()

    def entered(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self.costs.layers.setdefault(self.layer, LayerCost())

    def observe(self, call: Call, proceed: Proceed) -> Any:
        output = proceed(call.tensors)
        if call.pairs is not None and (weight := call.tensors[1]) is not None:
            cost = self.costs.layers[self.layer]
            cost.multiply_adds += call.pairs(call.backend) * weight.shape[0] * weight.shape[1]
            cost.hidden_states += output.numel()
        return output

    def left(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        features = output.features if isinstance(output, SparseTensor) else output
        if not isinstance(features, Tensor) or features.dim() < 2:
            return
        cost = self.costs.layers[self.layer]
        cost.channels = features.shape[1]
        cost.sites += features.numel() // max(cost.channels, 1)
        if not isinstance(module, Convolution | _ConvNd | nn.Linear):
            return
        # A transposed convolution applies its whole kernel once for each input site.
        transposed = getattr(module, "transposed", False) and inputs
        grid, width = inputs[0] if transposed else output, module.weight.shape[0]
        weights = module.weight.numel()
        cells = _cells(grid) if isinstance(grid, SparseTensor) else grid.numel() // width
        cost.dense_multiply_adds += cells * weights
        if not isinstance(module, Convolution):
            cost.multiply_adds += (cells if isinstance(grid, Tensor) else len(features)) * weights
            cost.hidden_states += features.numel()


def _cells(x: SparseTensor) -> int:
    """An unbounded grid counts as the sites' bounding box."""
    return x.batch_size * math.prod(x.spatial_size or unpack(x)[1].indexed.box.extents[1:])
