"""Weights whose axes lie in another order in memory, as other libraries' do.

The kernels pack a weight anyway, so they read such a view where it lies. Copying it into torch's
order first would take longer than a deep layer's arithmetic.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

from .library import int64_array


def is_permuted(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a tensor is not contiguous, but would be with its axes in some other order."""
    axes = [(stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1]
    from_innermost, step = sorted(axes), 1
    for stride, size in from_innermost:
        if stride != step:
            return False
        step *= size
    return from_innermost != axes[::-1]


@lru_cache(maxsize=512)
def volume_and_steps(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, bytes | None]:
    """A weight's number of offsets, and if it is permuted, the `steps` of weights.h."""
    volume = math.prod(shape[2:])
    if not is_permuted(shape, strides):
        return volume, None
    axes = zip(shape[2:], strides[2:], strict=True)
    along_axes = [[tap * stride for tap in range(size)] for size, stride in axes]
    return volume, int64_array([*strides[:2], *map(sum, itertools.product(*along_axes))])
