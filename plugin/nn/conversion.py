"""Between sparse and dense tensors."""

import math

from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.geometry import PerAxis, Size, per_axis
from sparselight.ops.tensor import unpack

from .layer import Layer, features_of


class ToDense(Layer):
    """`[batch, channels, *size]`, zero at inactive sites. A dense input passes through."""

    takes = ("sparse", "grid")
    gives = "grid"

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        if isinstance(x, Tensor):
            return x
        unpack(x)
        return x.to_dense()


class FromDense(Layer):
    """The sites at which any channel is not zero. A sparse input passes through."""

    takes = ("sparse", "grid")
    gives = "sparse"

    def forward(self, x: SparseTensor | Tensor) -> SparseTensor:
        return x if isinstance(x, SparseTensor) else SparseTensor.from_dense(x)


class Unflatten(Layer):
    """A dense vector as a dense grid of `size`, a side or one for each axis."""

    takes = ("vector",)
    gives = "grid"

    def __init__(self, in_channels: int, size: PerAxis = 1, *, dim: int) -> None:
        super().__init__()
        self.output_size = per_axis("size", size, dim)
        self.out_channels, rest = divmod(in_channels, math.prod(self.output_size))
        if rest:
            raise ValueError(f"{in_channels} values do not fill a grid of size {self.output_size}")

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), self.out_channels, *self.output_size)


class Flatten(Layer):
    """Each sample's whole grid as one dense vector."""

    gives = "vector"

    def __init__(self, in_channels: int, *, spatial_size: Size) -> None:
        super().__init__()
        self.spatial_size = tuple(spatial_size)
        self.out_channels = in_channels * math.prod(spatial_size)

    def forward(self, x: SparseTensor | Tensor) -> Tensor:
        dense = x.to_dense(self.spatial_size) if isinstance(x, SparseTensor) else features_of(x)
        if dense.shape[1:].numel() != self.out_channels:
            raise ValueError(
                f"expected {self.out_channels} values a sample, from a grid of size "
                f"{self.spatial_size}; got shape {list(dense.shape)}"
            )
        return dense.flatten(1)
