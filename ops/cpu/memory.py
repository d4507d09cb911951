"""Memory for the kernels' large results.

Torch's aligned allocations cannot reuse a freed block of their own size under glibc, so the heap
grows well past what is in use. Large results take plain blocks, and align themselves. The last few
that were freed are kept, since the system would take them back and clear them again.
"""

import math
import weakref
from collections import deque
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LARGE_BYTES = 2**20
_MOST_SPARE_BYTES = 2**26  # of one block
_ALIGNMENT = 64
_NUMPY_TYPES = {torch.float32: np.dtype("f4").str, torch.float64: np.dtype("f8").str}


class _Loan(weakref.ref[NDArray[Any]]):
    """A block, and a weak reference to the array that uses it."""

    block: NDArray[np.uint8] = np.empty(0, np.uint8)  # until it is set, a block that fits nothing


_returned: deque[_Loan] = deque(maxlen=2)


def new_result(like: Tensor, *shape: int) -> Tensor:
    """Uninitialised memory of `like`'s type."""
    size = like.itemsize * math.prod(shape)
    if size < _LARGE_BYTES:
        return like.new_empty(shape)
    block = _block(size + _ALIGNMENT)
    start = block.__array_interface__["data"][0]
    layout = {
        "version": 3,
        "shape": shape,
        "typestr": _NUMPY_TYPES[like.dtype],
        "data": (start + -start % _ALIGNMENT, False),
    }
    owner = SimpleNamespace(__array_interface__=layout, block=block)  # the array keeps it alive
    array = np.asarray(owner)
    if block.size <= _MOST_SPARE_BYTES:
        # The callback is a built-in: Python would throw away a Ctrl-C that came during one of ours.
        owner.loan = _Loan(array, _returned.append)
        owner.loan.block = block
    return torch.from_numpy(array)


def _block(size: int) -> NDArray[np.uint8]:
    """Spare blocks that do not fit are freed first, so that they never add to a new peak."""
    try:
        while _returned:
            if size <= (block := _returned.pop().block).size <= size * 1.125:
                return block
            del block
    except IndexError:  # another thread took the last one
        pass
    return np.empty(size, np.uint8)
