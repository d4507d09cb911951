"""Joining tensors that have the same sites, and converting to and from dense ones."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..checks import FailedCheck, FailedTypeCheck
from .pointwise import MinkowskiLinear as MinkowskiLinear
from .rows import Rows
from .tensors import SparseTensor, TensorField
from .windowed import MinkowskiModuleBase


def cat(*sparse_tensors: Any) -> Any:
    """Put the channels of tensors side by side.

    Args:
        *sparse_tensors: `SparseTensor`s or `TensorField`s with one key, or a list of them.
    """
    first, features = _features_of(sparse_tensors)
    return first._with(torch.cat(features, dim=1))


def _sum(*sparse_tensors: Any) -> Any:
    """Add tensors.

    Args:
        *sparse_tensors: as in `cat`.
    """
    first, features = _features_of(sparse_tensors)
    return first._with(functools.reduce(operator.add, features))


def mean(*sparse_tensors: Any) -> Any:
    """The mean of tensors, entry by entry.

    Args:
        *sparse_tensors: as in `cat`.
    """
    first, features = _features_of(sparse_tensors)
    return first._with(torch.stack(features).mean(0))


def var(*sparse_tensors: Any) -> Any:
    """The biased variance of tensors, entry by entry.

    Args:
        *sparse_tensors: as in `cat`.
    """
    first, features = _features_of(sparse_tensors)
    return first._with(torch.stack(features).var(0, correction=0))


def _features_of(given: Sequence[Any]) -> tuple[Rows, list[Tensor]]:
    tensors = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    if not tensors or not all(isinstance(tensor, Rows) for tensor in tensors):
        got = [type(tensor).__name__ for tensor in tensors]
        raise FailedTypeCheck(f"expected SparseTensors or TensorFields, got {got}")
    return tensors[0], [tensors[0]._operand(tensor) for tensor in tensors]


class MinkowskiStackCat(nn.Sequential):
    """Runs each of its layers on the input, and gives the `cat` of their results."""

    def forward(self, input: Any) -> Any:
        return cat([layer(input) for layer in self])


class MinkowskiStackSum(nn.Sequential):
    """Runs each of its layers on the input, and gives the `sum` of their results."""

    def forward(self, input: Any) -> Any:
        return _sum([layer(input) for layer in self])


class MinkowskiStackMean(nn.Sequential):
    """Runs each of its layers on the input, and gives the `mean` of their results."""

    def forward(self, input: Any) -> Any:
        return mean([layer(input) for layer in self])


class MinkowskiStackVar(nn.Sequential):
    """Runs each of its layers on the input, and gives the `var` of their results."""

    def forward(self, input: Any) -> Any:
        return var([layer(input) for layer in self])


def dense_coordinates(shape: Sequence[int]) -> Tensor:
    """The int32 coordinates of every cell of a dense tensor, sorted.

    Args:
        shape: its `[batch, C, *size]`.
    """
    if len(shape) < 3:
        raise FailedCheck(f"expected the shape [batch, channels, *size], got {list(shape)}")
    return torch.cartesian_prod(*map(torch.arange, (shape[0], *shape[2:]))).int()


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: None = None, device: Any = None
) -> SparseTensor:
    """Keep the cells of a dense tensor at which any channel is not zero.

    Args:
        x: the dense tensor.
        format: a letter for each axis: `B` first, `C` for the channels, and any other for the
            rest, as in `"BXXC"`. By default the channels come second.
        coordinates: must be None. MinkowskiEngine takes sites here, but does not use them.
        device: where to move the result.
    """
    format = format or "BC" + "X" * (x.dim() - 2)
    if len(format) != x.dim() or x.dim() < 3 or format.rfind("B") != 0 or format.count("C") != 1:
        raise FailedCheck(f"the format {format!r} does not fit the shape {list(x.shape)}")
    if coordinates is not None:
        raise NotImplementedError("to_sparse cannot be given coordinates; use to_sparse_all")
    channels_last = x.movedim(format.index("C"), -1)
    coords = (channels_last != 0).any(-1).nonzero()
    return SparseTensor(channels_last[coords.unbind(1)], coords, device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    """Make a site of every cell of a dense tensor.

    Args:
        dense_tensor: `[batch, C, *size]`.
        coordinates: what `dense_coordinates` gives for its shape, to save making them again.
    """
    if coordinates is None:
        coordinates = dense_coordinates(dense_tensor.shape)
    return SparseTensor(dense_tensor.movedim(1, -1).flatten(0, -2), coordinates)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """Turns a `TensorField` or a dense tensor into a `SparseTensor`.

    Args:
        remove_zeros: use `to_sparse` for a dense tensor, not `to_sparse_all`. As in
            MinkowskiEngine 0.5, this holds only if `coordinates` are given too.
        coordinates: those of `to_sparse_all`.
    """

    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        if not isinstance(input, Tensor):
            raise FailedTypeCheck(
                f"expected a TensorField or a torch.Tensor, got {type(input).__name__}"
            )
        if self.remove_zeros and self.coordinates is not None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    """Turns a `SparseTensor` into a dense `[batch, C, *size]` tensor.

    Args:
        shape: that of `SparseTensor.dense`.
    """

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    """Gives the features of a `SparseTensor` or a `TensorField`."""

    def forward(self, x: Rows) -> Tensor:
        return x.F
