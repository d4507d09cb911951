"""The rewrite pass: from a tree of layers to a flat list of steps, with neighbours fused.

It reads the `_role` that each of our layers declares, and treats every other module as a closed
box. It costs little and is done anew for each call, so a network may be edited at any time.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..layer import ROLES
from ..torch_modules import is_hooked_or_patched, may_overwrite_input
from .steps import AddValues, CallModule, Convolve, JoinValues, Keep, Normalize, Step, Swap


class Lowering:
    """Collects the steps of the layers that are added, in order.

    Args:
        by_layer: call every module, so that global hooks see it. Only an activation after a batch
            norm is still fused.
        for_inference: the steps will never be trained, whatever torch's mode is now.
    """

    def __init__(self, *, by_layer: bool = False, for_inference: bool = False) -> None:
        self.steps: list[Step] = []
        self._by_layer = by_layer
        self._for_inference = for_inference
        self._has_gradients = torch.is_grad_enabled() and not for_inference

    def add(self, layer: Any) -> None:
        """Apply a module to the current value."""
        role = ROLES.get(type(layer))
        if role and is_hooked_or_patched(layer, forward_only=self._for_inference):
            role = None
        last = self.steps[-1] if self.steps else None
        if role == "activation" and self._fuse_activation(last, layer):
            return
        if role == "norm":
            self.add_norm(layer)
        elif self._by_layer:
            self.steps.append(CallModule(layer))
        elif role == "container":
            layer._add_steps(self)
        elif role == "convolution":
            if type(last) is Normalize and last.add is None:
                self.steps[-1] = Convolve(layer, before=last)
            else:
                self.steps.append(Convolve(layer))
        elif not (role == "identity" or (role == "dropout" and not layer.training)):
            self.steps.append(CallModule(layer, allocates=role == "allocating"))

    def add_norm(self, layer: Any) -> None:
        """Apply one of our batch norms to the current value."""
        self.steps.append(Normalize(layer))

    def keep(self) -> None:
        """Put the current value aside, for a later `join` or `sum`."""
        self.steps.append(Keep())

    def add_to_kept(self, layer: nn.Module) -> None:
        """Apply a module to the value that was last put aside."""
        self.steps.append(Swap())
        self.add(layer)
        self.steps.append(Swap())

    def branches(self, branches: Iterable[nn.Module]) -> int:
        """Apply each to the current value and leave their results. Returns their number."""
        layers = list(branches)
        if not layers:
            raise ValueError("expected at least one branch")
        for layer in layers[:-1]:
            self.keep()
            self.add(layer)
            self.steps.append(Swap())
        self.add(layers[-1])
        return len(layers)

    def join(self, container: nn.Module, count: int) -> None:
        """Join the channels of `count` values: those that were put aside, and the current one."""
        self.steps.append(JoinValues(container, count))

    def sum(self, container: nn.Module, count: int, top_first: bool = False) -> None:
        """As `join`, for a sum. With `top_first`, the current value is the first operand."""
        add, last = AddValues(container, count, top_first), self.steps[-1] if self.steps else None
        can_fuse = count == 2 and not self._by_layer
        if can_fuse and isinstance(last, Normalize | Convolve) and last.slope == 1 and not last.add:
            last.add = add
        else:
            self.steps.append(add)

    def residual(self, container: nn.Module, body: nn.Module, shortcut: nn.Module | None) -> None:
        """Add the results of `body` and of `shortcut`, which is the identity if it is None."""
        if shortcut is None:
            self.keep()
            self.add(body)
            self.sum(container, 2, top_first=True)
        elif self._for_inference and not any(map(may_overwrite_input, (body, shortcut))):
            # The body goes last: it can then do the sum, and the input is freed once it is read.
            self.sum(container, self.branches([shortcut, body]), top_first=True)
        else:
            self.sum(container, self.branches([body, shortcut]))

    def _fuse_activation(self, last: Step | None, activation: Any) -> bool:
        """Make the activation the end of the last step, if that can do it."""
        if last is None or last.slope != 1:
            return False
        slope = activation.negative_slope if isinstance(activation, nn.LeakyReLU) else 0.0
        if type(last) is Normalize and last.add is None:
            fits = True
        elif self._by_layer or (self._has_gradients and slope != 0):
            # Its backward would read the output, which callers may overwrite, unlike a ReLU's.
            fits = False
        elif type(last) is CallModule:
            fits = last.allocates and self._for_inference
        else:
            fits = isinstance(last, Normalize | Convolve) or (
                type(last) is AddValues and last.count > 1
            )
        if fits:
            last.slope = slope
        return fits
