"""Running the start of an optimised classifier, up to its global pool, in one native call."""

from collections.abc import Sequence
from typing import Any

import torch

from sparselight.ops import SparseTensor
from sparselight.ops.common.int8_weight import Int8Weight
from sparselight.ops.common.precision import WIDE_TYPES
from sparselight.ops.common.torch_internals import is_intercepted, version_of
from sparselight.ops.core.coordinates import is_small_grid
from sparselight.ops.core.tensor import unpack
from sparselight.ops.cpu import library
from sparselight.ops.cpu.chain import Chain, Link
from sparselight.ops.pooling import pool_geometry

from .. import nn
from ..nn.execution.running import run_steps
from ..nn.execution.steps import CallModule, Convolve, SharedState, Stack, Step
from ..nn.torch_modules import is_hooked_or_patched

# A larger batch spends its time in the kernels anyway.
_MOST_SITES = 2**14


def chain_length(steps: Sequence[Step]) -> int:
    """How many of the first steps are plain convolutions and max pools, and then a global mean."""
    for index, step in enumerate(steps):
        if _calls(step, nn.GlobalAvgPool):
            return index + 1
        is_plain = type(step) is Convolve and not (step.before or step.add or step.layer.transposed)
        if not (is_plain or _calls(step, nn.MaxPool)):
            break
    return 0


class RunChain(Step):
    """Steps that `chain_length` counted. `separate` does the same where no chain can."""

    def __init__(self, steps: Sequence[Step], separate: Sequence[Step]) -> None:
        self._links, self._separate = steps[:-1], separate
        self._convolutions = [step.layer for step in steps if isinstance(step, Convolve)]
        # The last chain, what it was built for, and the parameters that it was built from.
        self._built: tuple[Chain | None, Any, Any] = (None, None, None)

    def run(self, stack: Stack, run: SharedState) -> None:
        x = stack[-1]
        chain = self._chain_for(x, run) if type(x) is SparseTensor else None
        if chain is None:
            del x
            return run_steps(self._separate, stack, by_layer=False)
        features, sites, _ = unpack(x)
        stack[-1] = chain.sample_means(features, sites.indexed.checked(), sites.grid.batch_size)

    def run_layers(self, stack: Stack) -> None:
        run_steps(self._separate, stack, by_layer=True)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": (None, None, None)}

    def _chain_for(self, x: SparseTensor, run: SharedState) -> Chain | None:
        features, sites, _ = unpack(x)
        if not (is_small_grid(sites.grid) and 0 < sites.count <= _MOST_SITES):
            return None
        if features.dtype not in WIDE_TYPES or run.backend_of(features.device) != "cpu":
            return None
        if (
            type(features) is not torch.Tensor
            or is_intercepted()
            or torch.is_autocast_enabled("cpu")
        ):
            return None
        parameters = [tensor for layer in self._convolutions for tensor in _tensors_of(layer)]
        versions = [(tensor.data_ptr(), version_of(tensor)) for tensor in parameters]
        form = (features.shape[1], features.dtype, sites.indexed.box, sites.grid)
        key = (form, library.active_isa(), versions)
        chain, built_for, _ = self._built
        if key != built_for:
            try:
                links = [_link(step, sites.dim) for step in self._links]
                chain = Chain(links, features, sites.indexed.box, x.spatial_size or ())
            except ValueError:
                chain = None  # the separate steps say what is wrong, and in which layer
            # Holding the parameters' memory keeps other tensors from taking their addresses.
            self._built = (chain, key, [tensor.detach() for tensor in parameters])
        return chain


def _tensors_of(convolution: Any) -> list[torch.Tensor]:
    weight, bias = convolution.weight, convolution.bias
    tensors = [weight.words, weight.scales] if type(weight) is Int8Weight else [weight]
    return tensors if bias is None else [*tensors, bias]


def _calls(step: Step, kind: type) -> bool:
    is_call = type(step) is CallModule and type(step.layer) is kind
    return is_call and not is_hooked_or_patched(step.layer, forward_only=True)


def _link(step: Step, dim: int) -> Link:
    layer = step.layer
    if isinstance(layer, nn.MaxPool):
        return Link(pool_geometry(dim, *layer.window), keeps_sites=False)
    keeps_sites = isinstance(layer, nn.SubmanifoldConv)
    return Link(layer.geometry, keeps_sites, layer.weight, layer.bias, layer.groups, step.slope)
