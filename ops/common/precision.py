"""Half-precision features are summed in float32."""

from typing import Any, overload

import torch
from torch import Tensor

FLOAT_TYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
WIDE_TYPES = FLOAT_TYPES[:2]

# How far two backends' results may differ, as a share of the largest magnitude.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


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
    if tensor is None:
        return None
    return (tensor if tensor.dtype in WIDE_TYPES else tensor.float()).contiguous()


def uses_tf32(dtype: torch.dtype) -> bool:
    """Whether torch lets a GPU convolution of this dtype round its factors to TF32."""
    cudnn: Any = torch.backends.cudnn
    return dtype == torch.float32 and cudnn.conv.fp32_precision == "tf32"
