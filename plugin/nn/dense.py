"""Torch's dense layers in one to three dimensions, for heads and for dense baselines."""

from typing import Any

from torch import Tensor, nn

from sparselight.ops.geometry import Geometry, PerAxis, per_axis, whole_number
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
        window = {name: getattr(geometry, name) for name in ("kernel_size", "stride", "padding")}
        factory = getattr(nn, f"{name}{whole_number('dim', geometry.dim, 1, 3)}d")
        self.layer = factory(*widths, **{**window, **options})

    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a dense tensor, got {type(x).__name__}; add to_dense before")
        output: Tensor = self.layer(x)
        return output

    def windows(self, dim: int) -> list[Window]:
        return [Window(self.geometry)]


class DenseConv(DenseLayer):
    """Torch's convolution. Unless `padding` is given, a stride of 1 keeps the size."""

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
    """Torch's transposed convolution."""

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
        return [Window(self.geometry, True, self.growth)]


class DenseMaxPool(DenseLayer):
    """Torch's max pooling."""

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0, *, dim: int
    ) -> None:
        super().__init__("MaxPool", pool_geometry(dim, kernel_size, stride, padding))


class DenseAvgPool(DenseLayer):
    """Torch's average pooling."""

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0, *, dim: int
    ) -> None:
        super().__init__("AvgPool", pool_geometry(dim, kernel_size, stride, padding))
