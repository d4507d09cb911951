"""Adding and joining the outputs of branches, sparse or dense."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparselight import ops
from sparselight.ops import SparseTensor


def _all_dense(values: Sequence[Any]) -> bool:
    if not isinstance(values, list | tuple):
        raise TypeError(f"expected a list of tensors, got {type(values).__name__}")
    return len(values) > 0 and all(isinstance(value, Tensor) for value in values)


def add_values(values: Sequence[Any]) -> SparseTensor | Tensor:
    """Add dense tensors of one shape, or sparse tensors by coordinate."""
    if _all_dense(values):
        if any(value.shape != values[0].shape for value in values):
            raise ValueError(f"cannot add the shapes {[list(value.shape) for value in values]}")
        total: Tensor = functools.reduce(operator.add, values)
        return total
    return ops.add(values)


def join_values(values: Sequence[Any]) -> SparseTensor | Tensor:
    """Concatenate the channels of dense tensors, or of sparse tensors by coordinate."""
    if _all_dense(values):
        return torch.cat(list(values), dim=1)
    return ops.concat(values)
