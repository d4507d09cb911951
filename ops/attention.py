"""Attention within patches, by torch's `scaled_dot_product_attention`, and rotary positions."""

import torch
from torch import Tensor
from torch.nn import functional

from .common.tracers import is_exporting
from .core.traced.keys import take, with_last_row
from .curves import Order
from .patches import Patches

_CUDA_ALIGNMENT = 8  # for other head widths, torch would store every pair's score


def attend(
    qkv: Tensor,
    patches: Patches,
    order: Order | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    causal: bool = False,
) -> Tensor:
    """Let each row attend to the rows of its patch.

    Args:
        qkv: `[N, 3, heads, width]` queries, keys and values.
        patches: of the sequence of rows.
        order: that sequence; by default, the rows as they are.
        scale: multiplies the scores; by default `width ** -0.5`.
        dropout: the probability that an attention weight is zeroed.
        causal: a row sees no later one.

    Returns:
        `[N, heads * width]`.
    """
    _, _, heads, width = qkv.shape
    if not patches.groups or (not is_exporting() and qkv.shape[0] == 0):
        return qkv[:, 2].flatten(1)
    padding = -width % _CUDA_ALIGNMENT if qkv.is_cuda else 0
    features = (functional.pad(qkv, (0, padding)) if padding else qkv).flatten(1)
    rows = None if order is None else order.rows
    if is_exporting() and rows is not None:  # a graph has patches even without a site
        features, rows = with_last_row(features, 0), with_last_row(rows, 0)
    outputs = []
    for places, is_real in patches.groups:
        read = places.flatten() if rows is None else rows.index_select(0, places.flatten())
        batch = features.index_select(0, read).view(*places.shape, 3, heads, width + padding)
        output = functional.scaled_dot_product_attention(
            *(part.transpose(1, 2) for part in batch.unbind(2)),
            # Padding comes last, so a causal mask hides it too.
            attn_mask=None if is_real is None or causal else is_real[:, None, None],
            dropout_p=dropout,
            is_causal=causal,
            scale=width**-0.5 if scale is None else scale,
        )
        outputs.append(output.transpose(1, 2)[..., :width].reshape(-1, heads * width))
    slots = patches.slots if order is None else patches.slots.index_select(0, order.places)
    return torch.cat(outputs).index_select(0, slots)


def rotary_angles(positions: Tensor, count: int, base: float) -> Tensor:
    """`[..., D, count]`: each coordinate times frequencies that fall from 1 towards `1 / base`."""
    exponents = torch.arange(count, dtype=positions.dtype, device=positions.device) / count
    return positions[..., None] * base**-exponents


def rotate(values: Tensor, angles: Tensor) -> Tensor:
    """Turn each pair of channels `i` and `i + half` of the last axis by `angles[..., i]`."""
    cos, sin = angles.cos(), angles.sin()
    partners = torch.cat(values.chunk(2, -1)[::-1], -1)
    return values * torch.cat([cos, cos], -1) + partners * torch.cat([-sin, sin], -1)
