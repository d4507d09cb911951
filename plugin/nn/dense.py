"""Torch's dense layers in one to three dimensions, for heads and for dense baselines."""

from typing import Any

from torch import Tensor, nn

from sparselight.ops.common.geometry import Geometry, PerAxis, per_axis, whole_number
from sparselight.ops.pooling import pool_geometry

from .layer import Layer
from .windows import Window


class DenseLayer(Layer):
    """Holds torch's `<name><dim>d` as its child `layer`."""

    takes = ("grid",)
    gives = "grid"

    def __init__(self, name: str, geometry: Geometry, *widths: int, **options: Any) -> None:
        super().__init__()
        self.geometry = geometry
        window = {key: getattr(geometry, key) for key in ("kernel_size", "stride", "padding")}
        factory = getattr(nn, f"{name}{whole_number('dim', geometry.dim, 1, 3)}d")
        self.layer = factory(*widths, **{**window, **options})

    def forward(self, x: Tensor) -> Tensor:
        """Apply torch's layer to `x`, a dense `[batch, channels, *size]` tensor."""
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a dense tensor, got {type(x).__name__}; add to_dense before")
        output: Tensor = self.layer(x)
        return output

    def windows(self, dim: int) -> list[Window]:
        return [Window(self.geometry)]


class DenseConv(DenseLayer):
    """Torch's convolution of a dense grid, held as the child `layer`.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows, or one for each axis.
        padding: the zeros added at both ends of the grid, or a number for each axis. By default a
            stride of 1 keeps the size, and any other has no padding.
        dim: the number of spatial axes, 1 to 3.
        dilation: the distance between the kernel's taps, or one for each axis.
        groups: the number of channel groups that are convolved separately. It must divide both
            widths.
        bias: whether to add a learnt bias.

    Shape:
        `[batch, in_channels, *size]` to `[batch, out_channels, *new_size]`, by torch's rule.

    >>> import sparselight as sl
    >>> sl.nn.DenseConv(3, 8, dim=2)(torch.ones(1, 3, 5, 5)).shape
    torch.Size([1, 8, 5, 5])
    """

    _role = "allocating"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis = 1,
        padding: PerAxis | None = None,
        *,
        dim: int,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        geometry = Geometry.of(dim, kernel_size, stride, padding or 0, dilation)
        same = padding is None and set(geometry.stride) == {1}
        options = {"dilation": geometry.dilation, "groups": groups, "bias": bias}
        options["padding"] = "same" if same else geometry.padding
        super().__init__("Conv", geometry, in_channels, out_channels, **options)
        self.keeps_size = same

    def windows(self, dim: int) -> list[Window]:
        return [] if self.keeps_size else super().windows(dim)


class DenseConvTranspose(DenseLayer):
    """Torch's transposed convolution of a dense grid, held as the child `layer`.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows on the output's grid, or one for each axis.
        padding: the cells cut from both ends of the output's grid, or a number for each axis.
        dim: the number of spatial axes, 1 to 3.
        output_padding: the cells added at the far end of the output's grid, or a number for each
            axis.
        groups: the number of channel groups that are convolved separately. It must divide both
            widths.
        bias: whether to add a learnt bias.

    Shape:
        `[batch, in_channels, *size]` to `[batch, out_channels, *new_size]`. A side `n` becomes
        `(n - 1) * stride - 2 * padding + kernel_size + output_padding`.

    >>> import sparselight as sl
    >>> sl.nn.DenseConvTranspose(3, 8, 2, stride=2, dim=2)(torch.ones(1, 3, 5, 5)).shape
    torch.Size([1, 8, 10, 10])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        *,
        dim: int,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        growth = per_axis("output_padding", output_padding, dim, least=0)
        geometry = Geometry.of(dim, kernel_size, stride, padding)
        options = {"output_padding": growth, "groups": groups, "bias": bias}
        super().__init__("ConvTranspose", geometry, in_channels, out_channels, **options)
        self.growth = growth

    def windows(self, dim: int) -> list[Window]:
        return [Window(self.geometry, up=True, growth=self.growth)]


class DenseMaxPool(DenseLayer):
    """Torch's max pooling of a dense grid.

    Args:
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows, or one for each axis. By default `kernel_size`.
        padding: the cells added at both ends of the grid, or a number for each axis. They never
            hold the maximum.
        dim: the number of spatial axes, 1 to 3.

    Shape:
        `[batch, channels, *size]` to `[batch, channels, *new_size]`. A side `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`.

    >>> import sparselight as sl
    >>> sl.nn.DenseMaxPool(2, dim=1)(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    tensor([[[3., 0.]]])
    """

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0, *, dim: int
    ) -> None:
        super().__init__("MaxPool", pool_geometry(dim, kernel_size, stride, padding))


class DenseAvgPool(DenseLayer):
    """Torch's average pooling of a dense grid.

    Args:
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows, or one for each axis. By default `kernel_size`.
        padding: the cells added at both ends of the grid, or a number for each axis. They count as
            zeros.
        dim: the number of spatial axes, 1 to 3.

    Shape:
        `[batch, channels, *size]` to `[batch, channels, *new_size]`. A side `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`.

    >>> import sparselight as sl
    >>> sl.nn.DenseAvgPool(2, dim=1)(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    tensor([[[ 2., -1.]]])
    """

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0, *, dim: int
    ) -> None:
        super().__init__("AvgPool", pool_geometry(dim, kernel_size, stride, padding))
