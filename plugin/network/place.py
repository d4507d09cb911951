"""Where the builder is in a spec, and what value arrives there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from torch.nn import Module

from sparselight.ops.geometry import Size

from ..nn.layer import Kind
from ..nn.windows import Window, output_size, stride_of
from .scope import Scope


@dataclass(frozen=True)
class Flow:
    """What is known of the value between two steps. None stands for unknown."""

    channels: int
    dim: int
    input_size: Size | None
    kind: Kind | None = None
    windows: tuple[Window, ...] | None = ()  # since the network's input
    branches: tuple["Flow", ...] = ()  # the members of a list

    @property
    def size(self) -> Size | None:
        if self.kind == "vector":
            return ()
        if self.input_size is None or self.windows is None:
            return None
        return output_size(self.windows, self.input_size)

    @property
    def stride(self) -> tuple[Fraction, ...] | None:
        if self.windows is None or self.kind == "vector":
            return None
        return stride_of(self.windows, self.dim)


class Built(NamedTuple):
    module: Module
    flow: Flow


@dataclass(frozen=True)
class Place:
    path: str
    scope: Scope
    flow: Flow
    build_step: Callable[[Any, "Place"], Built]
    depth: int = 0

    def at(self, key: str | int, flow: Flow | None = None) -> "Place":
        return replace(self, path=f"{self.path}.{key}", flow=flow or self.flow)

    def build(self, step: Any) -> Built:
        return self.build_step(step, replace(self, depth=self.depth + 1))

    def value(self, written: Any) -> Any:
        return self.scope.value(written, self.flow.channels)

    def follow(self, written: Any) -> tuple[Any, "Place"]:
        """What a parameter that stands for steps holds, and the place to build that in."""
        step, scope = self.scope.step(written, self.flow.channels)
        return step, replace(self, scope=scope)
