"""The steps that a network is lowered to. They work on a stack, whose top is the current value.

A step that stands for several layers gives the same bits as they do. Where its input is out of the
ordinary, such as a dense tensor or a sum over different sites, it calls them one by one.
"""

from collections.abc import Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from sparselight.ops import SparseTensor
from sparselight.ops.common.finishing import finish_in_place
from sparselight.ops.common.int8_weight import Int8Weight
from sparselight.ops.common.tracers import is_watched_by_torch
from sparselight.ops.convolution import autocast_features
from sparselight.ops.convolution_op import NOT_PACKED, Packed, convolve_along, pack_for_cuda
from sparselight.ops.core.sites import Parent, Sites
from sparselight.ops.core.tensor import on_sites, unpack
from sparselight.ops.int8_convolution import int8_along
from sparselight.ops.normalization import normalize
from sparselight.ops.runtime.dispatch import backend_name

from ..layer import features_of, name_layer
from .merging import add_values, join_values

Stack = list[Any]


class SharedState:
    """What the steps of one call share."""

    _device: torch.device | None = None
    _backend = ""

    def __init__(self, steps: Sequence["Step"]) -> None:
        self._steps = steps
        self._packed: dict[Step, Packed] = {}

    def backend_of(self, device: torch.device) -> str:
        """It is looked up once, unless a layer changes the device."""
        if device != self._device:
            self._device, self._backend = device, backend_name(device)
        return self._backend

    def packed_for(self, step: "Convolve", features: Tensor) -> Packed:
        """A step's weight for the CUDA kernels. Those of the next steps are packed along with it.

        That ends at a step which might change a weight, so no packed weight is ever stale.
        """
        if step not in self._packed and not is_watched_by_torch():
            ahead = self._steps[self._steps.index(step) :]
            convolutions, weights = [], []
            for later in takewhile(attrgetter("leaves_weights_alone"), ahead):
                if type(later) is Convolve and (weight := later.packable_weight(features)):
                    convolutions.append(later)
                    weights.append(weight)
            if weights:
                packed = pack_for_cuda(weights, features.dtype)
                self._packed = dict(zip(convolutions, packed, strict=True))
        return self._packed.pop(step, NOT_PACKED)


class Step:
    """One operator's worth of a network.

    Attributes:
        layer: the layer that the step stands for, or the main one. It is named in errors.
        slope: that of the leaky ReLU that ends the step; 1 for none.
        leaves_weights_alone: false if the step may run a user's code.
    """

    layer: Any = None
    slope = 1.0
    leaves_weights_alone = True

    def run(self, stack: Stack, run: SharedState) -> None:
        self.run_layers(stack)

    def run_layers(self, stack: Stack) -> None:
        """Do the same by calling modules."""
        raise NotImplementedError

    def _activate(self, stack: Stack) -> None:
        """The value on top is new, so nothing else reads it."""
        if self.slope != 1:
            finish_in_place(features_of(stack[-1]), None, self.slope)


class Keep(Step):
    """Put the current value aside for a later step."""

    def run_layers(self, stack: Stack) -> None:
        stack.append(stack[-1])


class Swap(Step):
    """Put a branch's result aside, and return to the input of the branches."""

    def run_layers(self, stack: Stack) -> None:
        stack[-2], stack[-1] = stack[-1], stack[-2]


class CallModule(Step):
    """Call a module. If it `allocates` its output, an activation may follow in place."""

    def __init__(self, layer: Any, allocates: bool = False) -> None:
        self.layer, self.allocates = layer, allocates
        self.leaves_weights_alone = allocates  # only our own layers say so

    def run_layers(self, stack: Stack) -> None:
        stack.append(self.layer(stack.pop()))
        self._activate(stack)


class JoinValues(Step):
    """Join the channels of the top `count` values."""

    def __init__(self, layer: Any, count: int) -> None:
        self.layer, self.count = layer, count

    def run_layers(self, stack: Stack) -> None:
        stack.append(join_values(take(stack, self.count)))


class AddValues(Step):
    """Add the top `count` values. The first operand, which gives the row order, may be on top."""

    def __init__(self, layer: Any, count: int, top_first: bool = False) -> None:
        self.layer, self.count, self.top_first = layer, count, top_first

    def run_layers(self, stack: Stack) -> None:
        try:
            stack.append(add_values(self.operands(stack)))
        except (ValueError, TypeError) as error:
            name_layer(error, self.layer)  # not the layer that this sum is fused with
            raise
        self._activate(stack)

    def operands(self, stack: Stack) -> list[Any]:
        """Remove them from the stack, and return them from the first on."""
        values = take(stack, self.count)
        return values[::-1] if self.top_first else values

    def fusable_operand(
        self, stack: Stack, sites: Sites, parent: Parent | None, like: Tensor, channels: int
    ) -> tuple[Tensor, Parent | None] | None:
        """The other operand's features and the sum's parent, if its rows match the top one's."""
        if type(stack[-2]) is not SparseTensor:
            return None
        features, own_sites, own_parent = unpack(stack[-2])
        if own_sites is not sites or features.shape[1] != channels or features.dtype != like.dtype:
            return None
        return features, parent if self.top_first else own_parent


class Normalize(Step):
    """Batch norm, then optionally a sum, then an activation."""

    add: AddValues | None = None

    def __init__(self, layer: Any) -> None:
        self.layer, self.slope = layer, layer.negative_slope

    def run(self, stack: Stack, run: SharedState) -> None:
        if type(stack[-1]) is not SparseTensor:
            return self.run_layers(stack)
        features, sites, parent = unpack(stack[-1])
        residual = None
        if self.add is not None:
            operand = self.add.fusable_operand(stack, sites, parent, features, features.shape[1])
            if operand is None:
                return self.run_layers(stack)
            residual, parent = operand
        backend = run.backend_of(features.device)
        fusable = self.layer._fusable_norm(features, float(self.slope), backend)
        if fusable is None:
            return self.run_layers(stack)
        norm, is_batch = fusable
        output = normalize(features, residual, norm, is_batch, backend)
        stack[-1 if self.add is None else -2 :] = [on_sites(output, sites, parent)]

    def run_layers(self, stack: Stack) -> None:
        if self.add is None:
            stack.append(self.layer(stack.pop(), negative_slope=self.slope))
        else:
            stack.append(self.layer(stack.pop()))
            self.add.run_layers(stack)
            self._activate(stack)


class Convolve(Step):
    """A sparse convolution and an activation, maybe with a `Normalize` before and a sum between."""

    add: AddValues | None = None

    def __init__(self, layer: Any, before: Normalize | None = None) -> None:
        self.layer, self.before = layer, before

    def run(self, stack: Stack, run: SharedState) -> None:
        x, layer = stack[-1], self.layer
        if type(x) is not SparseTensor:
            return self.run_layers(stack)
        route, features, weight = layer._route(x), x.features, layer.weight
        fits = weight.shape[2:] == layer.geometry.kernel_size
        is_int8 = type(weight) is Int8Weight
        if (
            not fits
            or autocast_features(features, weight.scales if is_int8 else weight) is not features
        ):
            return self.run_layers(stack)
        residual, parent = None, route.parent
        if self.add is not None:
            operand = self.add.fusable_operand(
                stack, route.sites, parent, features, layer.out_channels
            )
            if operand is None:
                return self.run_layers(stack)
            residual, parent = operand
        backend, norm, is_batch = run.backend_of(features.device), None, False
        if self.before is not None:
            fusable = self.before.layer._fusable_norm(features, float(self.before.slope), backend)
            if fusable is None:
                return self.run_layers(stack)
            norm, is_batch = fusable
        slope = float(self.slope)
        if is_int8:
            inputs = (
                features if norm is None else normalize(features, None, norm, is_batch, backend)
            )
            output = int8_along(route, inputs, weight, layer.bias, backend, residual, slope)
        else:
            output = convolve_along(
                route,
                features,
                weight,
                layer.bias,
                layer.groups,
                backend,
                norm=norm,
                is_batch=is_batch,
                residual=residual,
                slope=slope,
                packed=run.packed_for(self, features) if backend == "cuda" else NOT_PACKED,
            )
        stack[-1 if self.add is None else -2 :] = [on_sites(output, route.sites, parent)]

    def packable_weight(self, like: Tensor) -> tuple[Tensor, int, bool] | None:
        """The weight with its `groups` and `transposed`, if it suits features like these."""
        layer = self.layer
        weight = layer.weight
        is_plain = type(weight) is Parameter and weight.shape[2:] == layer.geometry.kernel_size
        if (
            is_plain
            and weight.device == like.device
            and weight.dtype in (like.dtype, torch.float32)
        ):
            return weight, layer.groups, layer.transposed
        return None

    def run_layers(self, stack: Stack) -> None:
        if self.before is not None:
            self.before.run_layers(stack)
        stack.append(self.layer(stack.pop()))
        if self.add is not None:
            self.add.run_layers(stack)
        self._activate(stack)


def take(stack: Stack, count: int) -> list[Any]:
    """Remove the top `count` values, and return them from the lowest up."""
    return [stack.pop() for _ in range(count)][::-1]
