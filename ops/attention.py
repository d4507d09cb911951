"""Attention within patches, by torch's `scaled_dot_product_attention`."""

import torch
from torch import Tensor
from torch.nn import functional

from .common.tracers import is_exporting
from .core.traced.keys import with_last_row
from .curves import Order
from .patches import Patches, Spans, pack

# By device. A head is padded to a multiple of this, or torch would store every pair's score.
_ALIGNMENTS = {"cuda": 8}


def sequence_attention(
    qkv: Tensor,
    offsets: Tensor,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    causal: bool = False,
) -> Tensor:
    """Attend within each of several sequences of rows, which may differ in length.

    It reads `offsets`, and so waits for a GPU. `sl.nn.Attention` plans its sequences only once.

    Args:
        qkv: `[N, 3, heads, width]` queries, keys and values.
        offsets: the first row of each sequence, and then `N`.
        scale: multiplies the scores; by default `width ** -0.5`.
        dropout: the probability that an attention weight is zeroed.
        causal: a row sees no later one.

    Returns:
        `[N, heads, width]`.

    >>> qkv = torch.tensor([[0.0, 0.0, 1.0], [0.0, 0.0, 3.0], [0.0, 0.0, 7.0]])[..., None, None]
    >>> sequence_attention(qkv, torch.tensor([0, 2, 3])).flatten()
    tensor([2., 2., 7.])
    """
    if qkv.dim() != 4 or qkv.shape[1] != 3:
        raise ValueError(f"qkv must be [N, 3, heads, width], got shape {list(qkv.shape)}")
    bounds = offsets.to(qkv.device, torch.int64).unique_consecutive()  # drops empty sequences
    lengths = bounds.diff()
    if bounds[:1].tolist() != [0] or bounds[-1] != len(qkv) or (lengths < 0).any():
        raise ValueError(f"the sequences' offsets must rise from 0 to {len(qkv)}, got {offsets}")
    patches = pack(Spans(bounds[:-1], lengths, torch.repeat_interleave(lengths)))
    output = attend(qkv, patches, scale=scale, dropout=dropout, causal=causal)
    return output.view(qkv[:, 0].shape)


def attend(
    qkv: Tensor,
    patches: Patches,
    order: Order | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    causal: bool = False,
) -> Tensor:
    """Let each row attend to the rows of its patch, and give `[N, heads * width]`.

    The patches cut the rows in this `order`, or else as they are. See `sequence_attention`.
    """
    _, _, heads, width = qkv.shape
    if not is_exporting() and qkv.shape[0] == 0:
        return qkv[:, 2].flatten(1)
    padding = -width % _ALIGNMENTS.get(qkv.device.type, 1)
    features = (functional.pad(qkv, (0, padding)) if padding else qkv).flatten(1)
    rows = None if order is None else order.rows
    if is_exporting() and rows is not None:  # a graph has patches even without a site
        features, rows = with_last_row(features, 0), with_last_row(rows, 0)
    outputs = []
    for places, is_real in patches.groups:
        read = places.flatten() if rows is None else rows.index_select(0, places.flatten())
        batch = features.index_select(0, read).view(*places.shape, 3, heads, width + padding)
        queries, keys, values = (part.transpose(1, 2) for part in batch.unbind(2))
        output = functional.scaled_dot_product_attention(
            queries,
            keys,
            values,
            # Padding comes last, so a causal mask hides it too.
            attn_mask=None if is_real is None or causal else is_real[:, None, None],
            dropout_p=dropout,
            is_causal=causal,
            scale=width**-0.5 if scale is None else scale,
        )
        outputs.append(output.transpose(1, 2)[..., :width].reshape(-1, heads * width))
    slots = patches.slots if order is None else patches.slots.index_select(0, order.places)
    return torch.cat(outputs).index_select(0, slots)
