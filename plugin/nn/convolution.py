"""Convolutions. Their weights have the layout and initial distribution of torch's."""

import math
from typing import ClassVar

import torch
from torch import nn

from sparselight.ops import SparseTensor
from sparselight.ops.convolution import convolve, grid_growth
from sparselight.ops.dispatch import eager
from sparselight.ops.geometry import Geometry, PerAxis, whole_number
from sparselight.ops.resampling import route_down, route_in_place, route_up

from .layer import SparseLayer
from .windows import Window


class Convolution(SparseLayer):
    """The parameters that the three convolutions have in common."""

    transposed: ClassVar[bool] = False

    def __init__(
        self, in_channels: int, out_channels: int, geometry: Geometry, groups: int, bias: bool
    ) -> None:
        super().__init__()
        self.in_channels = whole_number("in_channels", in_channels)
        self.out_channels = whole_number("out_channels", out_channels)
        self.groups = whole_number("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide in_channels={in_channels} "
                f"and out_channels={out_channels}"
            )
        self.geometry = geometry
        first, second = (out_channels, in_channels)[:: -1 if self.transposed else 1]
        self.weight = nn.Parameter(torch.empty(first, second // groups, *geometry.kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.weight[0].numel())
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" if self.groups > 1 else ""
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {self.geometry}{groups}{bias}"


class SubmanifoldConv(Convolution):
    """Convolution at the input's own sites, so that the data stays as sparse as it came.

    >>> x = SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> SubmanifoldConv(3, 16, dim=2)(x).features.shape
    torch.Size([2, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis = 3,
        *,
        dim: int,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        geometry = Geometry.centred(dim, kernel_size, dilation)
        super().__init__(in_channels, out_channels, geometry, groups, bias)

    @eager
    def forward(self, x: SparseTensor) -> SparseTensor:
        return convolve(x, route_in_place(x, self.geometry), self.weight, self.bias, self.groups)


class DepthwiseConv(SubmanifoldConv):
    """A submanifold convolution of each channel alone."""

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis = 3,
        *,
        dim: int,
        dilation: PerAxis = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            channels, channels, kernel_size, dim=dim, dilation=dilation, groups=channels, bias=bias
        )


class Conv(Convolution):
    """Convolution at every window that holds an active site, or at the sites of `target`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        *,
        dim: int,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        geometry = Geometry.of(dim, kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, geometry, groups, bias)

    @eager
    def forward(self, x: SparseTensor, target: SparseTensor | None = None) -> SparseTensor:
        route = route_down(x, self.geometry, target)
        return convolve(x, route, self.weight, self.bias, self.groups)

    def windows(self, dim: int) -> list[Window]:
        return [Window(self.geometry)]


class ConvTranspose(Convolution):
    """Transposed convolution back to the sites, order and size that its input was taken from.

    `target` in the call names other sites. With `generative` it makes every site that it reaches.
    """

    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        *,
        dim: int,
        generative: bool = False,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        geometry = Geometry.of(dim, kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, geometry, groups, bias)
        self.growth = grid_growth(geometry, generative, output_padding)

    @eager
    def forward(self, x: SparseTensor, target: SparseTensor | None = None) -> SparseTensor:
        route = route_up(x, self.geometry, target, self.growth)
        return convolve(x, route, self.weight, self.bias, self.groups)

    def windows(self, dim: int) -> list[Window]:
        return [Window(self.geometry, True, self.growth)]

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.growth is None else ", generative=True")
