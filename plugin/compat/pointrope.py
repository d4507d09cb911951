"""LitePT's compiled function for rotary positions, in plain torch."""

import torch
from torch import Tensor

from sparselight import ops

__all__ = ["pointrope"]

_AXES = 3


@torch.no_grad()
def pointrope(tokens: Tensor, positions: Tensor, base: float, direction: float) -> None:
    """Rotate `[B, N, heads, width]` in place: a third of each head by each of `[B, N, 3]`.

    The angles are multiplied by `direction`, so -1 undoes the rotation.
    """
    if tokens.dim() != 4 or tokens.shape[3] % (2 * _AXES):
        raise ValueError(
            f"tokens must be [B, N, heads, a multiple of 6], got shape {list(tokens.shape)}"
        )
    if positions.shape != (*tokens.shape[:2], _AXES):
        raise ValueError(
            f"positions must be {[*tokens.shape[:2], _AXES]}, got shape {list(positions.shape)}"
        )
    thirds = tokens.unflatten(3, (_AXES, tokens.shape[3] // _AXES))
    thirds.copy_(ops.rotary(thirds, direction * positions[:, :, None, :, None], base))
