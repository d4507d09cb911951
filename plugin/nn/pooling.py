"""Pooling. Inactive sites take no part in it."""

from collections.abc import Sequence

from torch import Tensor

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.geometry import PerAxis
from sparselight.ops.pooling import pool_geometry

from .layer import Layer, SparseLayer
from .windows import Window


class Pool(SparseLayer):
    """A window that fits inputs of any dimension. `stride` defaults to `kernel_size`."""

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0
    ) -> None:
        super().__init__()
        self.window = (kernel_size, kernel_size if stride is None else stride, padding)
        lengths = [len(value) for value in self.window if isinstance(value, Sequence)]
        pool_geometry(max(lengths, default=1), *self.window)  # refuse bad values now

    def windows(self, dim: int) -> list[Window]:
        return [Window(pool_geometry(dim, *self.window))]

    def extra_repr(self) -> str:
        return "kernel_size={}, stride={}, padding={}".format(*self.window)


class MaxPool(Pool):
    """The greatest active input of each window."""

    def forward(self, x: SparseTensor) -> SparseTensor:
        return ops.max_pool(x, *self.window)


class AvgPool(Pool):
    """The mean of each window's active inputs; `count_inactive` divides by its volume instead."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        *,
        count_inactive: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.count_inactive = count_inactive

    def forward(self, x: SparseTensor) -> SparseTensor:
        return ops.avg_pool(x, *self.window, count_inactive=self.count_inactive)


class Unpool(Pool):
    """Undo a downsampling: each earlier site gets the sum of the windows that cover it."""

    def forward(self, x: SparseTensor, target: SparseTensor | None = None) -> SparseTensor:
        return ops.unpool(x, *self.window, target=target)

    def windows(self, dim: int) -> list[Window]:
        return [Window(pool_geometry(dim, *self.window), up=True)]


class GlobalPool(Layer):
    takes = ("sparse", "grid")
    gives = "vector"


class GlobalAvgPool(GlobalPool):
    """Each sample's mean over its sites, as a dense `[batch, channels]`; zeros if it has none."""

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        return x.flatten(2).mean(2) if isinstance(x, Tensor) else ops.global_avg_pool(x)


class GlobalMaxPool(GlobalPool):
    """Each sample's maximum over its sites, as a dense `[batch, channels]`; zeros if empty."""

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        return x.flatten(2).amax(2) if isinstance(x, Tensor) else ops.global_max_pool(x)
