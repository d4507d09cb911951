"""Between sparse and dense tensors."""

import math

from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import PerAxis, Size, per_axis
from sparselight.ops.core.tensor import unpack

from .layer import Layer, features_of


class ToDense(Layer):
    """Make a sparse tensor dense, with zeros at inactive sites. A dense input passes through.

    An unbounded grid runs from 0 to its last site; a negative coordinate is an error.

    Shape:
        Sparse `[N, channels]` features to `[batch, channels, *size]`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.tensor([[5.0]]), torch.tensor([[0, 2]]), spatial_size=4)
    >>> sl.nn.ToDense()(x)
    tensor([[[0., 0., 5., 0.]]])
    """

    takes = ("sparse", "grid")
    gives = "grid"

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        """Return `x` as a dense tensor."""
        if isinstance(x, Tensor):
            return x
        unpack(x)  # raises unless it is a valid sparse tensor
        return x.to_dense()


class FromDense(Layer):
    """Make a site of each cell at which any channel is not zero. A sparse input passes through.

    Shape:
        Dense `[batch, channels, *size]` to sparse `[N, channels]` features on a grid of that size.

    >>> import sparselight as sl
    >>> sl.nn.FromDense()(torch.tensor([[[0.0, 0.0, 5.0, 0.0]]])).coords
    tensor([[0, 2]])
    """

    takes = ("sparse", "grid")
    gives = "sparse"

    def forward(self, x: SparseTensor | Tensor) -> SparseTensor:
        """Return `x` as a sparse tensor."""
        return x if isinstance(x, SparseTensor) else SparseTensor.from_dense(x)


class Unflatten(Layer):
    """Reshape each sample's dense vector into a dense grid.

    Args:
        in_channels: the vector's length, a multiple of the grid's number of cells.
        size: the grid's side, or one for each axis.
        dim: the number of spatial axes.

    Shape:
        `[batch, in_channels]` to `[batch, in_channels / cells, *size]`.

    >>> import sparselight as sl
    >>> sl.nn.Unflatten(12, size=2, dim=2)(torch.ones(5, 12)).shape
    torch.Size([5, 3, 2, 2])
    """

    takes = ("vector",)
    gives = "grid"

    def __init__(self, in_channels: int, size: PerAxis = 1, *, dim: int) -> None:
        super().__init__()
        self.output_size = per_axis("size", size, dim)
        self.out_channels, rest = divmod(in_channels, math.prod(self.output_size))
        if rest:
            raise ValueError(f"{in_channels} values do not fill a grid of size {self.output_size}")

    def forward(self, x: Tensor) -> Tensor:
        """Reshape the vectors `x` into grids."""
        return x.reshape(x.shape[0], self.out_channels, *self.output_size)


class Flatten(Layer):
    """Make each sample's whole grid one dense vector, channel after channel.

    Args:
        in_channels: the input's width.
        spatial_size: the grid's size, with an entry for each axis.

    Shape:
        Sparse `[N, in_channels]` features, or dense `[batch, in_channels, *spatial_size]`, to
        `[batch, in_channels * cells]`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> sl.nn.Flatten(1, spatial_size=(4,))(x)
    tensor([[ 1.,  3.,  0., -2.]])
    """

    gives = "vector"

    def __init__(self, in_channels: int, *, spatial_size: Size) -> None:
        super().__init__()
        self.spatial_size = tuple(spatial_size)
        self.out_channels = in_channels * math.prod(spatial_size)

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        """Flatten each sample of `x`, with zeros for inactive sites."""
        dense = x.to_dense(self.spatial_size) if isinstance(x, SparseTensor) else features_of(x)
        if dense.shape[1:].numel() != self.out_channels:
            raise ValueError(
                f"expected {self.out_channels} values a sample, from a grid of size "
                f"{self.spatial_size}; got shape {list(dense.shape)}"
            )
        return dense.flatten(1)
