"""Folding batch norm into the layer before it."""

import copy
from typing import Any

import torch
from torch.nn import Module, Parameter

from ..convolution import ConvTranspose
from ..dense import DenseConv
from ..normalization import BatchNorm
from ..torch_modules import is_hooked_or_patched
from .lowering import Lowering
from .steps import CallModule, Convolve, Step


class FoldingLowering(Lowering):
    """Lowers a model for inference. A layer that takes in a batch norm is replaced by a copy."""

    def __init__(self) -> None:
        super().__init__(for_inference=True)
        self._unfolded: dict[Step, Module] = {}

    def steps_of(self, part: Module) -> set[Step]:
        """The steps whose layer is `part` or lies in it, or did before it took in a norm."""
        layers = set(part.modules())
        return {step for step in self.steps if self._unfolded.get(step, step.layer) in layers}

    def add_norm(self, layer: Any) -> None:
        last = self.steps[-1] if self.steps else None
        is_linear = (type(last) is Convolve and last.add is None) or (
            type(last) is CallModule and last.allocates
        )
        if last and is_linear and last.slope == 1 and (folded := _folded(last.layer, layer)):
            self._unfolded.setdefault(last, last.layer)
            last.layer, last.slope = folded, layer.negative_slope
        else:
            super().add_norm(layer)


@torch.no_grad()
def _folded(layer: Module, batch_norm: BatchNorm) -> Module | None:
    """A copy of `layer` that also does the norm's scaling and shifting; None if none can."""
    norm = batch_norm.norm
    if norm.running_var is None or norm.running_mean is None:
        return None
    if isinstance(layer, DenseConv):
        is_torchs = type(layer.layer).__module__ == "torch.nn.modules.conv"
        if not is_torchs or is_hooked_or_patched(layer.layer, forward_only=True):
            return None
    layer = copy.deepcopy(layer)  # it may be in use elsewhere too
    holder: Any = layer.layer if isinstance(layer, DenseConv) else layer
    scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    bias = ((0 if holder.bias is None else holder.bias) - norm.running_mean) * scale
    if isinstance(layer, ConvTranspose):
        # The weight is `[in, out / groups, ...]`, so an output channel lies within one group.
        by_group = holder.weight.flatten(2).unflatten(0, (layer.groups, -1))
        weight = by_group * scale.view(layer.groups, 1, -1, 1)
    else:
        weight = holder.weight.flatten(1) * scale[:, None]
    holder.weight = Parameter(weight.view_as(holder.weight))
    holder.bias = Parameter(bias + (norm.bias if norm.affine else 0))
    return layer
