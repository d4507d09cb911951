"""Knowing which layer is running."""

import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from sparselight.ops.runtime.dispatch import OperatorCall, Proceed, observing


class Tracker:
    """Follows module and operator calls. Layers are named by their path from the outermost one.

    Its hooks are global, so they leave the model as it is. While they are there, containers call
    their layers one by one.
    """

    def __init__(self, model: nn.Module | None = None) -> None:
        self.running: list[str] = []
        self._names = {layer: name for name, layer in model.named_modules()} if model else {}
        self._thread = threading.get_ident()

    @property
    def layer(self) -> str:
        """The name of the innermost running layer; empty outside any."""
        return self.running[-1] if self.running else ""

    def entered(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        """Called before each layer runs."""

    def left(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        """Called after each layer has run. `output` is None if it raised."""

    def observe(self, call: OperatorCall, proceed: Proceed) -> Any:
        """Called in place of each operator, which `proceed` runs."""
        return proceed(call.tensors)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow the calls that are made inside the `with` block."""
        with (
            modules.register_module_forward_pre_hook(self._enter),
            modules.register_module_forward_hook(self._leave, always_call=True),
            observing(self.observe),
            _without_compiling(),
        ):
            yield

    def _enter(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if threading.get_ident() != self._thread:
            return
        if not self.running and module not in self._names:
            self._names.update({layer: name for name, layer in module.named_modules()})
        self.running.append(self._names.get(module) or type(module).__name__)
        self.entered(module, inputs)

    def _leave(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if threading.get_ident() == self._thread and self.running:
            self.left(module, inputs, output)
            self.running.pop()


def _without_compiling() -> AbstractContextManager[Any]:
    """A compiled graph has no layers to follow. Until the compiler is loaded, there is none."""
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The dense tensors, and the features of the sparse ones, in nested containers."""
    if isinstance(features := getattr(value, "features", value), Tensor):
        yield features
    elif isinstance(value, Mapping | list | tuple):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(member)
