"""Convolutions with MinkowskiEngine's sites and weight layout."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight import ops

from .kernels import KernelGenerator, kernel_of, window_of
from .keys import CoordinateMapKey
from .options import ConvolutionMode, RegionType
from .tensors import SparseTensor, require_sparse
from .windowed import Coordinates, Windowed


class Weighted(Windowed):
    """A layer whose `kernel` has a weight for each tap, the first axis varying fastest."""

    def __init__(
        self,
        kernel_generator: KernelGenerator,
        is_transpose: bool,
        channels: tuple[int, int],
        kernel_shape: tuple[int, ...],
        bias: bool,
    ) -> None:
        super().__init__(kernel_generator, is_transpose)
        self.in_channels, self.out_channels = ops.per_axis("the channels", channels, 2)
        self.kernel = nn.Parameter(torch.empty(kernel_shape))
        self.bias = nn.Parameter(torch.empty(1, self.out_channels)) if bias else None
        self.reset_parameters(is_transpose)

    def reset_parameters(self, is_transpose: bool = False) -> None:
        """Draw the kernel and the bias uniformly, within one over the root of the fan-in.

        Args:
            is_transpose: count the output's channels, not the input's.
        """
        channels = self.out_channels if is_transpose else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_generator.kernel_volume)
        for parameter in (self.kernel, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"

    def _flat_bias(self) -> Tensor | None:
        return None if self.bias is None else self.bias.flatten()

    def _convolve_box(
        self, input: SparseTensor, key: CoordinateMapKey, kernel: Tensor, groups: int = 1
    ) -> Tensor:
        """`kernel` is `[taps, in_channels / groups, out_channels]`."""
        window = window_of(self.kernel_generator)
        # Reversing all axes gives torch's `[out, in, *size]`, as a view.
        weight = kernel.unflatten(0, window.kernel_size[::-1])
        weight = weight.permute(*range(self.dimension + 1, -1, -1))
        x, target, stride, padding, dilation = self._operands(input, key, window)
        settings = (self._flat_bias(), stride, padding, dilation, groups)
        if self.is_transpose:
            return ops.conv_transpose(x, weight.transpose(0, 1), *settings, target=target).features
        return ops.conv(x, weight, *settings, target=target).features


class MinkowskiConvolutionBase(Weighted):
    """What the convolutions share. `kernel` is `[taps, in, out]`, and `bias` is `[1, out]`.

    A kernel of one tap without a stride is `[in, out]`, and always keeps the input's sites.

    Args:
        in_channels, out_channels: the widths of the input and of the output.
        kernel_size, stride, dilation: as in `KernelGenerator`.
        bias: learn a bias for each output channel.
        kernel_generator: the kernel's shape, which then replaces the three sizes.
        is_transpose: go to a finer tensor stride, with the kernel around the input's sites.
        expand_coordinates: make new sites, wherever the kernel reaches on the output's grid.
        convolution_mode: changes no result, and has no effect here.
        dimension: the number of spatial axes.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        kernel = kernel_of(kernel_generator, kernel_size, stride, dilation, dimension)
        kernel.expand_coordinates = expand_coordinates
        use_mm = kernel.kernel_volume == 1 and set(kernel.kernel_stride) == {1}
        channels = (in_channels, out_channels)
        shape = channels if use_mm else (kernel.kernel_volume, *channels)
        super().__init__(kernel, is_transpose, channels, shape, bias)
        self.use_mm = use_mm
        self.convolution_mode = convolution_mode

    def forward(self, input: SparseTensor, coordinates: Coordinates = None) -> SparseTensor:
        """Convolve `[N, in_channels]` features to `[M, out_channels]`.

        Args:
            input: a tensor with `dimension` axes.
            coordinates: the sites to write, in place of the layer's own.
        """
        if self.use_mm:
            require_sparse(input, self.dimension)
            return input._with(functional.linear(input.F, self.kernel.T, self._flat_bias()))
        key = self._output_key(input, coordinates)
        if self.kernel_generator.region_type == RegionType.HYPER_CUBE:
            return input._on(key, self._convolve_box(input, key, self.kernel))
        taps, _ = self._gather(input, key)
        weight = self.kernel.flatten(0, 1).T
        return input._on(key, functional.linear(taps.flatten(1), weight, self._flat_bias()))


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """A convolution at the input's sites, rounded down to the stride, whatever the kernel.

    >>> x = SparseTensor(torch.ones(3, 2), torch.tensor([[0, -1], [0, 2], [0, 3]]))
    >>> y = MinkowskiConvolution(2, 8, kernel_size=3, stride=2, dimension=1)(x)
    >>> y.C.tolist(), y.tensor_stride
    ([[0, -2], [0, 2]], [2])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        shape = (in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator)
        super().__init__(*shape, False, expand_coordinates, convolution_mode, dimension)


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """A transposed convolution, onto the first sites that the batch had at the finer stride.

    If it had none, the layer makes a site wherever its kernel reaches.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        shape = (in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator)
        super().__init__(*shape, True, expand_coordinates, convolution_mode, dimension)


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """A transposed convolution that makes a site wherever its kernel reaches."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        shape = (in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator)
        super().__init__(*shape, True, True, convolution_mode, dimension)


class MinkowskiChannelwiseConvolution(Weighted):
    """A `MinkowskiConvolution` of each channel by itself. `kernel` is `[taps, in_channels]`.

    Args:
        in_channels: the width of the input and of the output.
        kernel_size, stride, dilation: as in `KernelGenerator`.
        bias: learn a bias for each channel.
        kernel_generator: the kernel's shape, which then replaces the three sizes.
        dimension: the number of spatial axes.
    """

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        kernel = kernel_of(kernel_generator, kernel_size, stride, dilation, dimension)
        shape = (kernel.kernel_volume, in_channels)
        super().__init__(kernel, False, (in_channels, in_channels), shape, bias)

    def forward(self, input: SparseTensor, coords: None = None) -> SparseTensor:
        """Convolve `[N, in_channels]` features to `[M, in_channels]`.

        Args:
            input: a tensor with `dimension` axes.
            coords: must be None. MinkowskiEngine takes sites here, but does not use them.
        """
        if coords is not None:
            raise NotImplementedError("a channelwise convolution cannot be given its output sites")
        require_sparse(input, self.dimension)
        stride = self.kernel_generator.kernel_stride
        key = input.coordinate_manager.stride(input.coordinate_map_key, stride)
        if self.kernel_generator.region_type == RegionType.HYPER_CUBE:
            features = self._convolve_box(input, key, self.kernel[:, None], self.in_channels)
            return input._on(key, features)
        features = (self._gather(input, key)[0] * self.kernel).sum(1)
        return input._on(key, features if self.bias is None else features + self.bias)


# Its name in the fork of MinkowskiEngine that ConvNeXt V2 is written for.
MinkowskiDepthwiseConvolution = MinkowskiChannelwiseConvolution
