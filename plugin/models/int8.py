"""Which layers of an optimised model compute in int8."""

import copy
import math
from collections.abc import Container, Sequence
from itertools import chain
from typing import Any

import torch
from torch.nn import Module

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import Geometry
from sparselight.ops.common.int8_weight import MAX_INPUTS, Int8Weight
from sparselight.ops.common.tracers import is_exporting
from sparselight.ops.convolution import autocast_features
from sparselight.ops.convolution_op import convolve_along
from sparselight.ops.core.routes import route_in_place
from sparselight.ops.runtime.dispatch import backend_name

from .. import nn
from ..nn.execution.steps import CallModule, Convolve, Step
from ..utils.errors import warn

# In a narrower layer, rounding the rows takes as long as the byte products save. Where windows do
# not overlap, a rounded row is used only once.
_FEWEST_CHANNELS = 16
_FEWEST_CHANNELS_WITHOUT_OVERLAP = 48


def check_for_int8(model: Module) -> None:
    """Refuse a model that is not in float32 on the CPU."""
    for name, tensor in chain(model.named_parameters(), model.named_buffers()):
        if not tensor.is_cpu:
            raise ValueError(f"int8 runs on the CPU, but {name} is on {tensor.device}")
    for name, tensor in model.named_parameters():
        if tensor.is_floating_point() and tensor.dtype != torch.float32:
            raise ValueError(f"int8 starts from float32, but {name} is {tensor.dtype}")


def quantize_steps(steps: Sequence[Step], head: Container[Step]) -> None:
    """Give the steps that gain by it a copy of their layer in int8.

    The stem and the `head` stay in float32: an input's channels have unlike scales, and nothing
    averages out the errors of the last layer.
    """
    weighted = [step for step in steps if type(step) is Convolve or _is_linear(step)]
    chosen = [step for step in weighted[1:] if step not in head and _gains(step)]
    if not chosen:
        warn(
            "No convolution of this model would gain from int8, so it runs in float32. Those "
            "inside a module of your own, or with a hook, are left as they are"
        )
        return
    for step in filter(_is_linear, weighted[: weighted.index(chosen[-1])]):
        step.layer = _SiteLinear(step.layer)
    for step in chosen:
        step.layer = quantized(step.layer)


def _gains(step: Step) -> bool:
    layer = step.layer
    if type(step) is not Convolve or layer.groups > 1 or layer.in_channels > MAX_INPUTS:
        return False
    overlaps = layer.geometry.volume > math.prod(layer.geometry.stride)
    fewest = _FEWEST_CHANNELS if overlaps else _FEWEST_CHANNELS_WITHOUT_OVERLAP
    return bool(min(layer.in_channels, layer.out_channels) >= fewest)


def quantized(layer: Any) -> Any:
    """Make a copy of a convolution whose weight is an `Int8Weight`."""
    layer = copy.deepcopy(layer)  # it may be in use elsewhere too
    weight = Int8Weight(layer.weight, layer.transposed)
    del layer.weight
    layer.weight = weight
    return layer


def _is_linear(step: Step) -> bool:
    return type(step) is CallModule and step.allocates and isinstance(step.layer, nn.Linear)


class _SiteLinear(nn.Linear):
    """A `Linear` whose result at a site is the same to the bit, however many sites there are.

    Torch's product of a few rows rounds in another way, which a later rounding to bytes magnifies.
    """

    def __init__(self, linear: nn.Linear) -> None:
        with torch.device("meta"):  # draws no random numbers
            super().__init__(linear.in_channels, linear.out_channels)
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, x: Any) -> Any:
        if not isinstance(x, SparseTensor) or is_exporting():
            return super().forward(x)
        route, weight = route_in_place(x, Geometry.centred(x.dim, 1)), self.weight[:, :, None]
        features, backend = autocast_features(x.features, weight), backend_name(x.device)
        return x.with_features(convolve_along(route, features, weight, self.bias, 1, backend))
