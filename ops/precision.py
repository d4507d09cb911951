"""Half-precision features are summed in float32."""

from typing import overload

import torch
from torch import Tensor

FLOAT_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, without its cost when there is nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


@overload
def widen(tensor: Tensor) -> Tensor: ...
@overload
def widen(tensor: None) -> None: ...
def widen(tensor: Tensor | None) -> Tensor | None:
    """A contiguous tensor of float32 or float64."""
    return None if tensor is None else cast(tensor, wide_type(tensor.dtype)).contiguous()
