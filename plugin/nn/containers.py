"""Layers made of layers."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.geometry import PerAxis, Size, per_axis, whole_number

from .activation import LeakyReLU, ReLU
from .convolution import Convolution
from .dense import DenseLayer
from .layer import Layer
from .normalization import BatchNorm
from .windows import Window, input_size, windows_of


class Sequential(Layer, nn.Sequential):
    """Layers in a row. A batch norm and the (leaky) ReLU after it run as one operator.

    Keyword arguments of a call, such as `target` or `points`, go to the last layer.
    """

    def forward(self, input: Any, **for_last: Any) -> Any:
        x, layers = input, list(self)
        while layers:
            layer = layers.pop(0)
            if layers and _can_fuse(layer, layers[0]):
                x = layer(x, negative_slope=getattr(layers.pop(0), "negative_slope", 0.0))
            else:
                x = layer(x) if layers else layer(x, **for_last)
        return x

    def input_size(self, output_size: PerAxis) -> Size:
        """The smallest input size that gives this size to the last spatial layer's output.

        >>> from sparselight.nn import Conv, MaxPool
        >>> Sequential(*[MaxPool(3, 2)] * 3, Conv(1, 1, 3, dim=2)).input_size(10)
        (103, 103)
        """
        dims = (m.geometry.dim for m in self.modules() if isinstance(m, Convolution | DenseLayer))
        dim = len(output_size) if isinstance(output_size, Sequence) else next(dims, 1)
        windows = self.windows(dim)
        if windows is None:
            raise ValueError("a layer of this network does not say how it changes the size")
        return input_size(windows, per_axis("output_size", output_size, dim))

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of(self, dim)


def _can_fuse(norm: nn.Module, activation: nn.Module) -> bool:
    """A hook on either layer must still see that layer's own input and output."""
    return (
        type(norm) is BatchNorm
        and type(activation) in (ReLU, LeakyReLU)
        and norm.negative_slope == 1
        and not any("forward" in vars(m) for m in (norm, activation))
        and not any(
            m._forward_hooks or m._forward_pre_hooks or m._backward_hooks or m._backward_pre_hooks
            for m in (norm, activation)
        )
    )


class Repeat(Layer):
    """One layer applied `times` times, so its weights and running statistics are shared."""

    def __init__(self, layer: nn.Module, times: int) -> None:
        super().__init__()
        self.layer = layer
        self.times = whole_number("times", times, least=0)

    def forward(self, x: Any) -> Any:
        for _ in range(self.times):
            x = self.layer(x)
        return x

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of([self.layer] * self.times, dim)

    def extra_repr(self) -> str:
        return f"times={self.times}"


class Residual(Layer):
    """`body(x) + shortcut(x)`, where the shortcut is the identity unless one is given."""

    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: Any) -> Any:
        return add_values([self.body(x), x if self.shortcut is None else self.shortcut(x)])

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of([self.body], dim)


class Branches(Layer, nn.Sequential):
    """Run every branch on the same input, and give the list of their outputs."""

    def forward(self, x: Any) -> Any:
        return [branch(x) for branch in self]

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of(list(self)[:1], dim)


class Concat(Branches):
    """Run every branch on the same input, and join their channels by coordinate."""

    def forward(self, x: Any) -> Any:
        return join_values(super().forward(x))


class Sum(Branches):
    """Run every branch on the same input, and add their outputs by coordinate."""

    def forward(self, x: Any) -> Any:
        return add_values(super().forward(x))


class Add(Layer):
    """The sum of a list of tensors, by coordinate, on the union of their sites."""

    def forward(self, values: Sequence[Any]) -> SparseTensor | Tensor:
        return add_values(values)


class Join(Layer):
    """A list of tensors' channels side by side, by coordinate, on the union of their sites."""

    def forward(self, values: Sequence[Any]) -> SparseTensor | Tensor:
        return join_values(values)


class Union(Layer):
    """Each tensor of a list on the union of all their sites, with zeros where it had none."""

    def forward(self, values: Sequence[SparseTensor]) -> list[SparseTensor]:
        return ops.union(values)


class UNet(Layer):
    """Encode, go down, come back up, join the skip before the result, and decode, at each level.

    `encode` has a layer for every level; the others have one for every level but the deepest.
    """

    def __init__(
        self,
        encode: Sequence[nn.Module],
        down: Sequence[nn.Module],
        up: Sequence[nn.Module],
        decode: Sequence[nn.Module],
    ) -> None:
        super().__init__()
        if not len(encode) - 1 == len(down) == len(up) == len(decode):
            raise ValueError(
                "encode needs one layer more than down, up and decode; "
                f"got {len(encode)}, {len(down)}, {len(up)} and {len(decode)}"
            )
        self.encode = nn.ModuleList(encode)
        self.down = nn.ModuleList(down)
        self.up = nn.ModuleList(up)
        self.decode = nn.ModuleList(decode)

    def forward(self, x: Any) -> Any:
        skips = []
        for encode, down in zip(self.encode, self.down, strict=False):
            skips.append(encode(x))
            x = down(skips[-1])
        x = self.encode[-1](x)
        for level in reversed(range(len(skips))):
            x = join_values([skips.pop(), self.up[level](x)])
            x = self.decode[level](x)
        return x

    def windows(self, dim: int) -> list[Window] | None:
        descent = [layer for pair in zip(self.encode, self.down, strict=False) for layer in pair]
        ascent = [layer for pair in zip(self.decode, self.up, strict=True) for layer in pair]
        return windows_of([*descent, self.encode[-1], *reversed(ascent)], dim)


def _all_dense(values: Sequence[Any]) -> bool:
    if not isinstance(values, list | tuple):
        raise TypeError(f"expected a list of tensors, got {type(values).__name__}")
    return bool(values) and all(isinstance(value, Tensor) for value in values)


def add_values(values: Sequence[Any]) -> SparseTensor | Tensor:
    if _all_dense(values):
        if len({value.shape for value in values}) > 1:
            raise ValueError(f"cannot add the shapes {[list(value.shape) for value in values]}")
        total: Tensor = functools.reduce(operator.add, values)
        return total
    return ops.add(values)


def join_values(values: Sequence[Any]) -> SparseTensor | Tensor:
    if _all_dense(values):
        return torch.cat(list(values), dim=1)
    return ops.concat(values)
