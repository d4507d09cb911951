"""Checks that keep a kernel inside the memory of its arguments."""

from collections.abc import Sequence

from torch import Tensor

from .interface import Norm


def require_shape(name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"expected {name} of shape {list(shape)}, got {list(tensor.shape)}")


def require_matrix(name: str, tensor: Tensor) -> None:
    if tensor.ndim != 2 or tensor.shape[1] == 0:
        raise ValueError(f"expected {name} of shape [rows, channels], got {list(tensor.shape)}")


def check_norm(features: Tensor, norm: Norm, alike: Tensor | None = None) -> None:
    """`alike` is a gradient or a residual, which must have the features' shape."""
    require_matrix("features", features)
    shape = features.shape
    require_shape("a gradient or residual", alike, shape)
    channels = shape[1:]
    for vector in (norm.mean, norm.variance, norm.weight, norm.bias):
        require_shape("batch norm's statistics and parameters", vector, channels)
