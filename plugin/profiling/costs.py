"""Counting multiply-adds and hidden states."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from sparselight.ops import SparseTensor
from sparselight.ops.core.tensor import sites_of, unpack
from sparselight.ops.patches import patches_of
from sparselight.ops.runtime.dispatch import OperatorCall, Proceed

from ..nn.attention import Attention
from ..nn.convolution import Convolution
from ..nn.torch_modules import TorchConvolution
from .tracking import Tracker


@dataclass
class LayerCost:
    """One layer's own work, summed over its calls. Its children's is not included.

    Attributes:
        multiply_adds: those that its convolution, linear map or attention needed.
        dense_multiply_adds: what it would need if every site were active. An unbounded grid counts
            as the sites' bounding box. It stays 0 for a convolution that is not of `sl.nn`.
        hidden_states: the output values of its convolution or linear map.
        sites: the sites or dense cells of its outputs. A dense vector has one a sample.
        channels: the width of its last output.
    """

    multiply_adds: int = 0
    dense_multiply_adds: int = 0
    hidden_states: int = 0
    sites: int = 0
    channels: int = 0


@dataclass
class Costs:
    """What `count_costs` counted, summed over all forward passes.

    Attributes:
        layers: each layer's own share, by its path in the model, in the order in which they ran.
            The outermost module is under its class's name.
    """

    layers: dict[str, LayerCost] = field(default_factory=lambda: defaultdict(LayerCost))

    @property
    def multiply_adds(self) -> int:
        """The multiply-adds of all layers."""
        return sum(layer.multiply_adds for layer in self.layers.values())

    @property
    def dense_multiply_adds(self) -> int:
        """The multiply-adds that all layers would need if every site were active."""
        return sum(layer.dense_multiply_adds for layer in self.layers.values())

    @property
    def hidden_states(self) -> int:
        """The output values of all convolutions and linear layers."""
        return sum(layer.hidden_states for layer in self.layers.values())


@contextmanager
def count_costs() -> Iterator[Costs]:
    """Count the work of the convolutions, linear layers and attention inside the `with` block.

    Sparse and dense layers both count. Biases, norms, activations and pools cost nothing.

    Yields:
        A `Costs` that fills as layers run. It has the totals `multiply_adds`, `dense_multiply_adds`
        and `hidden_states`, and each layer's share in `layers`.

    >>> import sparselight as sl
    >>> layer = sl.nn.SubmanifoldConv(1, 1, dim=1)
    >>> with sl.count_costs() as costs:
    ...     _ = layer(sl.SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0, 3.0]]])))
    >>> costs.multiply_adds, costs.dense_multiply_adds, costs.hidden_states
    (5, 12, 3)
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

    def observe(self, call: OperatorCall, proceed: Proceed) -> Any:
        output = proceed(call.tensors)
        if call.pairs is not None and (weight := call.tensors[1]) is not None:
            cost = self.costs.layers[self.layer]
            cost.multiply_adds += call.pairs(call.backend) * weight.shape[0] * weight.shape[1]
            cost.hidden_states += output.numel()
        return output

    def left(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        features = getattr(output, "features", output)  # the stand-ins' tensors have them too
        if not isinstance(features, Tensor) or features.dim() < 2:
            return
        cost = self.costs.layers[self.layer]
        cost.channels = features.shape[1]
        cost.sites += features.numel() // max(cost.channels, 1)
        if isinstance(module, Attention):
            _count_attention(cost, module, output)
        if not isinstance(module, Convolution | TorchConvolution | nn.Linear):
            return
        # A transposed convolution applies its whole kernel once for each input site.
        is_transposed = getattr(module, "transposed", False)
        grid = inputs[0] if is_transposed and inputs else output
        weights = module.weight.numel()
        if isinstance(grid, SparseTensor):
            cells, active_cells = _cells(grid), len(features)
        else:
            cells = active_cells = grid.numel() // module.weight.shape[0]
        cost.dense_multiply_adds += cells * weights
        if not isinstance(module, Convolution):  # `observe` has counted those, pair by pair
            cost.multiply_adds += active_cells * weights
            cost.hidden_states += features.numel()


def _count_attention(cost: LayerCost, layer: Attention, x: SparseTensor) -> None:
    """A pair of sites takes one multiply-add a channel for its score, and one for its value."""
    pairs = int(patches_of(sites_of(x), layer.patch_size).lengths.sum())
    dense_pairs = _cells(x) * min(layer.patch_size, _cells(x) // max(x.batch_size, 1))
    cost.multiply_adds += 2 * layer.channels * pairs
    cost.dense_multiply_adds += 2 * layer.channels * dense_pairs


def _cells(x: SparseTensor) -> int:
    """The cells of all samples' grids. An unbounded grid counts as the sites' bounding box."""
    return x.batch_size * math.prod(x.spatial_size or unpack(x)[1].indexed.box.extents[1:])
