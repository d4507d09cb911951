"""Pools over windows, on the sites that `MinkowskiConvolution` would write."""

import operator
from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from .kernels import KernelGenerator, Window, kernel_of, window_of
from .keys import CoordinateMapKey
from .options import PoolingMode, RegionType
from .tensors import SparseTensor
from .windowed import Coordinates, Windowed

_BOX_POOLS: dict[PoolingMode, Any] = {
    PoolingMode.LOCAL_SUM_POOLING: ops.sum_pool,
    PoolingMode.LOCAL_AVG_POOLING: ops.avg_pool,
    PoolingMode.LOCAL_MAX_POOLING: ops.max_pool,
}


class LocalPooling(Windowed):
    """What the pools share. They look at active sites only, and a window without one gives 0.

    If `kernel_size` equals `stride`, a window is the cell that is rounded down to its site,
    whatever the dilation, and even for an odd size.

    Args:
        kernel_size, stride, dilation: as in `KernelGenerator`.
        kernel_generator: the window's shape, which then replaces the three sizes.
        dimension: the number of spatial axes.
    """

    pooling_mode: PoolingMode

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        kernel = kernel_of(kernel_generator, kernel_size, stride, dilation, dimension)
        super().__init__(kernel, is_transpose=False)

    def forward(self, input: SparseTensor, coordinates: Coordinates = None) -> SparseTensor:
        """Pool `[N, C]` features to `[M, C]`.

        Args:
            input: a tensor with `dimension` axes.
            coordinates: the sites to write, in place of the layer's own.
        """
        key = self._output_key(input, coordinates)
        window = self._window(input, key)
        if window is None:
            return input._on(key, self._reduce(*self._gather(input, key)))
        pool = ops.unpool if self.is_transpose else _BOX_POOLS[self.pooling_mode]
        x, target, stride, padding, dilation = self._operands(input, key, window)
        pooled = pool(x, window.kernel_size, stride, padding, dilation=dilation, target=target)
        return input._on(key, pooled.features)

    def _output_key(self, input: SparseTensor, coordinates: Any) -> CoordinateMapKey:
        if self.kernel_generator.expand_coordinates and not self.is_transpose:
            raise NotImplementedError("a pool's kernel_generator cannot have expand_coordinates")
        return super()._output_key(input, coordinates)

    def _window(self, input: SparseTensor, key: CoordinateMapKey) -> Window | None:
        """None for a kernel that is no box."""
        kernel = self.kernel_generator
        if kernel.kernel_size == kernel.kernel_stride:
            fine, coarse = self._strides(input, key)
            cell = tuple(max(1, size) for size in map(operator.floordiv, coarse, fine))
            return Window(cell, (0,) * self.dimension, (1,) * self.dimension)
        return window_of(kernel) if kernel.region_type == RegionType.HYPER_CUBE else None

    def _reduce(self, taps: Tensor, is_active: Tensor) -> Tensor:
        counts = is_active.sum(1, keepdim=True)
        if self.pooling_mode == PoolingMode.LOCAL_MAX_POOLING:
            return taps.where(is_active[:, :, None], -torch.inf).max(1).values.where(counts > 0, 0)
        if self.pooling_mode == PoolingMode.LOCAL_AVG_POOLING:
            return taps.sum(1) / counts.clamp(min=1)
        return taps.sum(1)


class MinkowskiSumPooling(LocalPooling):
    """Each channel's sum over the active sites of a window."""

    pooling_mode = PoolingMode.LOCAL_SUM_POOLING


class MinkowskiAvgPooling(LocalPooling):
    """Each channel's mean over the active sites of a window.

    >>> x = SparseTensor(torch.tensor([[1.0], [3.0]]), torch.tensor([[0, 0], [0, 3]]))
    >>> MinkowskiAvgPooling(4, 4, dimension=1)(x).F
    tensor([[2.]])
    """

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiMaxPooling(LocalPooling):
    """Each channel's maximum over the active sites of a window."""

    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(LocalPooling):
    """Gives each finer site the sum of the windows that cover it.

    Its sites are those that `MinkowskiConvolutionTranspose` would write.

    Args:
        expand_coordinates: make a site wherever a window reaches. A `kernel_generator` brings its
            own setting.
    """

    pooling_mode = PoolingMode.LOCAL_SUM_POOLING

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.is_transpose = True
        if kernel_generator is None:
            self.kernel_generator.expand_coordinates = expand_coordinates
