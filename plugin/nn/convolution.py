"""Convolutions. Their weights have the layout and initial distribution of torch's."""

import math
from typing import ClassVar

import torch
from torch import nn

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import Geometry, PerAxis, whole_number
from sparselight.ops.convolution import convolve, grid_growth
from sparselight.ops.core.routes import Route, route_down, route_in_place, route_up
from sparselight.ops.runtime.dispatch import eager_unless_planned

from .layer import SparseLayer
from .windows import Window


class Convolution(SparseLayer):
    """The parameters that the three convolutions have in common."""

    transposed: ClassVar[bool] = False
    _role = "convolution"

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
        if self.transposed:
            widths = (in_channels, out_channels // groups)
        else:
            widths = (out_channels, in_channels // groups)
        self.weight = nn.Parameter(torch.empty(*widths, *geometry.kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias again, from the uniform distribution that torch uses."""
        bound = 1 / math.sqrt(self.weight[0].numel())
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def _route(self, x: SparseTensor) -> Route:
        """Where the output goes, when no `target` is given."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" if self.groups > 1 else ""
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {self.geometry}{groups}{bias}"


class SubmanifoldConv(Convolution):
    """Convolve at the input's own sites, so that the data stays as sparse as it came.

    At each site the result is that of torch's convolution with `padding="same"` on the zero-filled
    input. The weight is `[out_channels, in_channels / groups, *kernel_size]`.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.
        kernel_size: the window's side, or one for each axis. An even kernel reaches further towards
            higher coordinates.
        dim: the number of spatial axes, 1 to 10.
        dilation: the distance between the kernel's taps, or one for each axis.
        groups: the number of channel groups that are convolved separately. It must divide both
            widths.
        bias: whether to add a learnt bias.

    Shape:
        Sparse `[N, in_channels]` features to `[N, out_channels]`, on the same sites in the same
        order.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> sl.nn.SubmanifoldConv(3, 16, dim=2)(x).features.shape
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

    @eager_unless_planned
    def forward(self, x: SparseTensor) -> SparseTensor:
        """Convolve `x` at its own sites."""
        return convolve(x, route_in_place(x, self.geometry), self.weight, self.bias, self.groups)

    def _route(self, x: SparseTensor) -> Route:
        return route_in_place(x, self.geometry)


class DepthwiseConv(SubmanifoldConv):
    """A submanifold convolution of each channel alone. The weight is `[channels, 1, *kernel_size]`.

    Args:
        channels: the width of the input and of the output.
        kernel_size: the window's side, or one for each axis.
        dim: the number of spatial axes, 1 to 10.
        dilation: the distance between the kernel's taps, or one for each axis.
        bias: whether to add a learnt bias.

    Shape:
        Sparse `[N, channels]` features to the same shape, on the same sites in the same order.

    >>> import sparselight as sl
    >>> sl.nn.DepthwiseConv(8, dim=2).weight.shape
    torch.Size([8, 1, 3, 3])
    """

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
    """Convolve at every window that holds an active site; with a stride, this downsamples.

    At each output site the result is that of torch's convolution on the zero-filled input. The
    weight is `[out_channels, in_channels / groups, *kernel_size]`. The output remembers the input's
    sites, so that `ConvTranspose` can return to them.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows, or one for each axis.
        padding: the cells added at both ends of the grid, or a number for each axis.
        dim: the number of spatial axes, 1 to 10.
        dilation: the distance between the kernel's taps, or one for each axis.
        groups: the number of channel groups that are convolved separately. It must divide both
            widths.
        bias: whether to add a learnt bias.

    Shape:
        Sparse `[N, in_channels]` features to `[M, out_channels]` on new, sorted sites. A side `n`
        becomes `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> y = sl.nn.Conv(3, 16, kernel_size=2, stride=2, dim=2)(x)
    >>> y.coords, y.features.shape
    (tensor([[0, 2, 2]]), torch.Size([1, 16]))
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
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        geometry = Geometry.of(dim, kernel_size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, geometry, groups, bias)

    @eager_unless_planned
    def forward(self, x: SparseTensor, target: SparseTensor | None = None) -> SparseTensor:
        """Convolve a sparse tensor.

        Args:
            x: the input.
            target: a tensor on the output's grid. If given, the output has its sites, in its order.
                Its features are not used.
        """
        route = route_down(x, self.geometry, target)
        return convolve(x, route, self.weight, self.bias, self.groups)

    def _route(self, x: SparseTensor) -> Route:
        return route_down(x, self.geometry)

    def windows(self, dim: int) -> list[Window]:
        return [Window(self.geometry)]


class ConvTranspose(Convolution):
    """A transposed convolution, which upsamples.

    By default it undoes the latest `Conv` or pool that is not undone yet: it returns to the sites,
    order and size from before that layer, whose kernel size, stride, padding and dilation it must
    have. The weight is `[in_channels, out_channels / groups, *kernel_size]`, as in torch.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows on the output's grid, or one for each axis.
        padding: the cells cut from both ends of the output's grid, or a number for each axis.
        dim: the number of spatial axes, 1 to 10.
        generative: make every site that the kernel reaches, instead of returning to earlier ones.
        output_padding: the cells added at the far end of the output's grid, or a number for each
            axis. It needs `generative`.
        dilation: the distance between the kernel's taps, or one for each axis.
        groups: the number of channel groups that are convolved separately. It must divide both
            widths.
        bias: whether to add a learnt bias.

    Shape:
        Sparse `[N, in_channels]` features to `[M, out_channels]`. With `generative`, a side `n`
        becomes `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + 1`, plus
        `output_padding`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> coarse = sl.nn.Conv(3, 8, 2, 2, dim=2)(x)
    >>> sl.nn.ConvTranspose(8, 3, 2, 2, dim=2)(coarse).coords.tolist()
    [[0, 4, 4], [0, 4, 5]]
    >>> sl.nn.ConvTranspose(8, 3, 2, 2, dim=2, generative=True)(coarse).coords.tolist()
    [[0, 4, 4], [0, 4, 5], [0, 5, 4], [0, 5, 5]]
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

    @eager_unless_planned
    def forward(self, x: SparseTensor, target: SparseTensor | None = None) -> SparseTensor:
        """Upsample a sparse tensor.

        Args:
            x: the input.
            target: a tensor on the output's grid. If given, the output has its sites, in its order,
                even with `generative`. Its features are not used.
        """
        route = route_up(x, self.geometry, target, self.growth)
        return convolve(x, route, self.weight, self.bias, self.groups)

    def _route(self, x: SparseTensor) -> Route:
        return route_up(x, self.geometry, None, self.growth)

    def windows(self, dim: int) -> list[Window]:
        return [Window(self.geometry, up=True, growth=self.growth)]

    def extra_repr(self) -> str:
        return super().extra_repr() + ("" if self.growth is None else ", generative=True")
