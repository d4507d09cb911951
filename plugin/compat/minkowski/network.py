"""The base class of models, and the settings that scripts touch before they build one."""

from typing import Any

import torch
from torch import nn

from .options import GPUMemoryAllocatorType


class MinkowskiNetwork(nn.Module):
    """A torch module that remembers its number of axes.

    Args:
        D: the number of spatial axes.
    """

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


def is_cuda_available() -> bool:
    """Whether torch finds a GPU."""
    return torch.cuda.is_available()


def set_gpu_allocator(backend: Any) -> None:
    """Check the choice, and do nothing: it changes no result, and torch always allocates.

    Args:
        backend: a `GPUMemoryAllocatorType`.
    """
    GPUMemoryAllocatorType(backend)
