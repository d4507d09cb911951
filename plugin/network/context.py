"""Where the builder is in a spec, and what value arrives there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

from torch.nn import Module

from sparselight.ops.common.geometry import Size

from ..nn.layer import Kind
from ..nn.windows import Window, output_size, stride_of
from .scope import Scope


@dataclass(frozen=True)
class TensorInfo:
    """What is known, before anything runs, of the value between two steps. None means unknown.

    Attributes:
        channels: its width.
        dim: the number of spatial axes.
        input_size: the size of the grid that `windows` start from: the network's input, or the
            output of the last `unflatten`.
        kind: sparse, a dense grid, a dense vector, or a list.
        windows: the resamplings since that grid.
        branches: for a list, the same for each of its members.
    """

    channels: int
    dim: int
    input_size: Size | None
    kind: Kind | None = None
    windows: tuple[Window, ...] | None = ()
    branches: tuple["TensorInfo", ...] = ()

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
    """A step's module, and what is known of its output."""

    module: Module
    output: TensorInfo


@dataclass(frozen=True)
class Context:
    """All that is needed to build the step at one position in a spec.

    Attributes:
        path: the position, as errors show it.
        scope: the parameters that `$name` can read there.
        input: what is known of the value that arrives.
        build_step: builds any step; through it, structures build the steps inside them.
        head_widths: the width of each of the task's further heads.
        depth: how many steps enclose this one.
    """

    path: str
    scope: Scope
    input: TensorInfo
    build_step: Callable[[Any, "Context"], Built]
    head_widths: Mapping[str, int]
    depth: int = 0

    def child(self, key: str | int, input: TensorInfo | None = None) -> "Context":
        """The context under `key`, with another input if one is given."""
        return replace(self, path=f"{self.path}.{key}", input=input or self.input)

    def build(self, step: Any) -> Built:
        """Build `step` here, one level deeper."""
        return self.build_step(step, replace(self, depth=self.depth + 1))

    def evaluate(self, written: Any) -> Any:
        """Replace every `$` expression in a piece of the spec by its value here."""
        return self.scope.evaluate(written, self.input.channels)

    def resolve_step(self, written: Any) -> tuple[Any, "Context"]:
        """Follow `$name`s to the step that they stand for, and the context to build it in."""
        step, scope = self.scope.resolve_step(written, self.input.channels)
        return step, replace(self, scope=scope)
