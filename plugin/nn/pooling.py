"""Pooling. Inactive sites take no part in it."""

from collections.abc import Sequence

from torch import Tensor

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import PerAxis
from sparselight.ops.core.routes import Route, route_down, route_up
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

    def _route(self, x: SparseTensor) -> Route:
        """Where the output goes, when no `target` is given."""
        return route_down(x, pool_geometry(x.dim, *self.window))

    def windows(self, dim: int) -> list[Window]:
        return [Window(pool_geometry(dim, *self.window))]

    def extra_repr(self) -> str:
        return "kernel_size={}, stride={}, padding={}".format(*self.window)


class MaxPool(Pool):
    """Take each channel's greatest value among the active sites of each window.

    Inactive sites do not count as zero, so the result may be negative.

    Args:
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows, or one for each axis. By default `kernel_size`.
        padding: the cells added at both ends of the grid, or a number for each axis.

    Shape:
        Sparse `[N, C]` features to `[M, C]`, with a site for every window that holds one. A side
        `n` becomes `(n + 2 * padding - kernel_size) // stride + 1`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> sl.nn.MaxPool(2)(x).to_dense()
    tensor([[[ 3., -2.]]])
    """

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Pool `x`, which may have any number of spatial axes."""
        return ops.max_pool(x, *self.window)


class AvgPool(Pool):
    """Average the active sites of each window.

    Args:
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows, or one for each axis. By default `kernel_size`.
        padding: the cells added at both ends of the grid, or a number for each axis.
        count_inactive: divide by the window's volume, as a dense pool does, instead of by the
            number of its active sites.

    Shape:
        Sparse `[N, C]` features to `[M, C]`, with a site for every window that holds one. A side
        `n` becomes `(n + 2 * padding - kernel_size) // stride + 1`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> sl.nn.AvgPool(2)(x).to_dense()
    tensor([[[ 2., -2.]]])
    >>> sl.nn.AvgPool(2, count_inactive=True)(x).to_dense()
    tensor([[[ 2., -1.]]])
    """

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
        """Pool `x`, which may have any number of spatial axes."""
        return ops.avg_pool(x, *self.window, count_inactive=self.count_inactive)


class Unpool(Pool):
    """Undo a downsampling: each earlier site gets the sum of the windows that cover it.

    The arguments must be those of the pool or `Conv` that it undoes, unless the call has a
    `target`.

    Args:
        kernel_size: the window's side, or one for each axis.
        stride: the step between windows, or one for each axis. By default `kernel_size`.
        padding: the cells added at both ends of the grid, or a number for each axis.

    Shape:
        Sparse `[N, C]` features to `[M, C]`, with the sites, order and size from before the
        downsampling.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> sl.nn.Unpool(2)(sl.nn.MaxPool(2)(x)).to_dense()
    tensor([[[ 3.,  3.,  0., -2.]]])
    """

    def forward(self, x: SparseTensor, target: SparseTensor | None = None) -> SparseTensor:
        """Spread a sparse tensor over finer sites.

        Args:
            x: the input.
            target: a tensor on the finer grid. If given, the output has its sites, in its order.
                Its features are not used.
        """
        return ops.unpool(x, *self.window, target=target)

    def _route(self, x: SparseTensor) -> Route:
        return route_up(x, pool_geometry(x.dim, *self.window))

    def windows(self, dim: int) -> list[Window]:
        return [Window(pool_geometry(dim, *self.window), up=True)]


class GlobalPool(Layer):
    """A layer that reduces each sample to one dense row."""

    takes = ("sparse", "grid")
    gives = "vector"


class GlobalAvgPool(GlobalPool):
    """Average each sample over its active sites. A sample without sites gives zeros.

    Shape:
        Sparse `[N, channels]` features, or dense `[batch, channels, *size]`, to a dense
        `[batch, channels]`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 0.0, 3.0]]]))
    >>> sl.nn.GlobalAvgPool()(x)
    tensor([[2.]])
    """

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        """Return the mean of each sample of `x`."""
        return x.flatten(2).mean(2) if isinstance(x, Tensor) else ops.global_avg_pool(x)


class GlobalMaxPool(GlobalPool):
    """Take each sample's maximum over its active sites. A sample without sites gives zeros.

    Shape:
        Sparse `[N, channels]` features, or dense `[batch, channels, *size]`, to a dense
        `[batch, channels]`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[-1.0, 0.0, -3.0]]]))
    >>> sl.nn.GlobalMaxPool()(x)
    tensor([[-1.]])
    """

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        """Return the maximum of each sample of `x`, channel by channel."""
        return x.flatten(2).amax(2) if isinstance(x, Tensor) else ops.global_max_pool(x)
