"""Numbers from a config, kept on the device that needs them at every step."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from sparselight.ops.common.tracers import is_exporting


def constant_like(like: Tensor, values: Sequence[float]) -> Tensor:
    """`like.new_tensor(values)`, which waits for the GPU, made only once. It is read only."""
    if is_exporting():  # a recorded tensor is of no use afterwards
        return like.new_tensor(values)
    return _constant(tuple(np.ravel(values).tolist()), like.dtype, like.device)


@lru_cache(maxsize=64)
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    # One that is made during validation may be saved for a gradient later.
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)
