"""Memory for the kernels' large results.

Torch's aligned allocations cannot reuse a freed block of their own size under glibc, so the heap
grows well past what is in use. Large results take plain blocks, and align themselves. The last few
that were freed are kept, since the system would take them back and clear them again.
"""

import ctypes
import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LARGE_BYTES = 2**20
_MOST_SPARE_BYTES = 2**26  # of one block
_ALIGNMENT = 64
_NUMPY_TYPES = {torch.float32: "f4", torch.float64: "f8"}

_spare: deque[NDArray[np.uint8]] = deque(maxlen=2)


def new_result(like: Tensor, *shape: int) -> Tensor:
    """Uninitialised memory of `like`'s type."""
    size = math.prod(shape) * like.itemsize
    if size < _LARGE_BYTES:
        return like.new_empty(shape)
    block = _block(size + _ALIGNMENT)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % _ALIGNMENT
    array = np.ndarray(shape, _NUMPY_TYPES[like.dtype], block, start)
    if len(block) <= _MOST_SPARE_BYTES:
        weakref.finalize(array, _spare.append, block)
    return torch.from_numpy(array)


def _block(size: int) -> NDArray[np.uint8]:
    """Spare blocks that do not fit are freed first, so that they never add to a new peak."""
    with suppress(IndexError):  # another thread may take the last one
        while _spare:
            if size <= len(block := _spare.pop()) <= size * 1.125:
                return block
            del block
    return np.empty(size, np.uint8)
