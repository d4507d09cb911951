"""A kernel's shape, and which cells it covers."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from sparselight.ops import per_axis

from ..checks import FailedCheck
from .options import RegionType

Size = tuple[int, ...]


class Window(NamedTuple):
    """A box-shaped kernel as our operators take it."""

    kernel_size: Size
    padding: Size
    dilation: Size


class KernelGenerator:
    """The shape of a convolution's or a pool's kernel.

    Along an axis, an odd kernel is centred on its site and an even one starts there. The sizes
    each take one number, or one for each axis.

    Args:
        kernel_size: the number of taps.
        stride: the factor by which the layer changes the tensor stride.
        dilation: the distance between taps, in tensor strides.
        is_transpose: has no effect; the layer decides.
        region_type: `HYPER_CUBE`, or `HYPER_CROSS`, which needs odd sizes.
        region_offsets: must be None. MinkowskiEngine 0.5 cannot run custom regions either.
        expand_coordinates: make a site wherever the kernel reaches. A convolution overwrites this
            with its own argument.
        axis_types: must be None, likewise.
        dimension: the number of spatial axes.

    >>> KernelGenerator(3, region_type=RegionType.HYPER_CROSS, dimension=3).kernel_volume
    7
    """

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Any = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int = -1,
    ) -> None:
        (self.dimension,) = per_axis("dimension", dimension, 1)
        self.region_type = RegionType(region_type)
        if self.region_type == RegionType.CUSTOM or region_offsets is not None:
            raise NotImplementedError("RegionType.CUSTOM and region_offsets are not supported")
        if axis_types is not None:
            raise NotImplementedError("axis_types is not supported: a kernel is a cube or a cross")
        self.kernel_size = list(per_axis("kernel_size", kernel_size, dimension))
        self.kernel_stride = list(per_axis("stride", stride, dimension))
        self.kernel_dilation = list(per_axis("dilation", dilation, dimension))
        self.expand_coordinates = expand_coordinates
        self.region_offsets = torch.empty(0, dtype=torch.int32)
        if self.region_type == RegionType.HYPER_CUBE:
            self.kernel_volume = math.prod(self.kernel_size)
        elif all(size % 2 for size in self.kernel_size):
            self.kernel_volume = 1 + sum(size - 1 for size in self.kernel_size)
        else:
            raise FailedCheck(f"a HYPER_CROSS needs odd sizes, got {self.kernel_size}")

    def get_kernel(
        self, tensor_stride: Any, is_transpose: bool
    ) -> tuple[RegionType, torch.Tensor, int]:
        """The region's type, its empty offsets and its volume, as `kernel_map` wants them.

        Args:
            tensor_stride, is_transpose: they would place a custom region, and so have no effect.
        """
        return self.region_type, self.region_offsets, self.kernel_volume

    def __repr__(self) -> str:
        return f"KernelGenerator({describe(self)})"


def kernel_of(
    given: KernelGenerator | None, kernel_size: Any, stride: Any, dilation: Any, dimension: Any
) -> KernelGenerator:
    """A layer's kernel: the generator that it was given, or else a box of its own sizes."""
    if given is None:
        return KernelGenerator(kernel_size, stride, dilation, dimension=dimension)
    if given.dimension != dimension:
        raise FailedCheck(
            f"the kernel_generator has dimension={given.dimension}, but the layer {dimension}"
        )
    return given


def describe(kernel: KernelGenerator) -> str:
    shape = ", HYPER_CROSS" if kernel.region_type == RegionType.HYPER_CROSS else ""
    return (
        f"kernel_size={kernel.kernel_size}, stride={kernel.kernel_stride}, "
        f"dilation={kernel.kernel_dilation}{shape}"
    )


def window_of(kernel: KernelGenerator) -> Window:
    """The kernel's bounding box, in steps of the tensor stride."""
    axes = zip(kernel.kernel_size, kernel.kernel_dilation, strict=True)
    padding = [size // 2 * step if size % 2 else 0 for size, step in axes]
    return Window(tuple(kernel.kernel_size), tuple(padding), tuple(kernel.kernel_dilation))


def stretched(window: Window, tensor_stride: Sequence[int]) -> Window:
    """The window in the units of the finest grid."""
    padding = tuple(map(operator.mul, window.padding, tensor_stride))
    dilation = tuple(map(operator.mul, window.dilation, tensor_stride))
    return Window(window.kernel_size, padding, dilation)


def offsets_of(kernel: KernelGenerator, tensor_stride: Sequence[int]) -> list[Size]:
    """Where each tap lies from its site, in the order of the weights, after a 0 for the sample."""
    window = stretched(window_of(kernel), tensor_stride)
    lines = [
        [tap * step - padding for tap in range(size)]
        for size, padding, step in zip(*window, strict=True)
    ]
    if kernel.region_type == RegionType.HYPER_CUBE:
        # The first axis varies fastest.
        return [(0, *backwards[::-1]) for backwards in itertools.product(*lines[::-1])]
    centre = (0,) * (1 + kernel.dimension)
    offsets = [centre]
    for column, line in enumerate(lines, start=1):
        middle = len(line) // 2
        for shift in line[middle + 1 :] + line[:middle]:
            offsets.append((*centre[:column], shift, *centre[column + 1 :]))
    return offsets
