"""The function of `flash_attn` that the point transformers call, on torch's own attention."""

import torch
from torch import Tensor

from sparselight.ops.attention import attend
from sparselight.ops.common.precision import widen
from sparselight.ops.patches import Spans, pack

__all__ = ["flash_attn_varlen_qkvpacked_func"]


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor:
    """Attend within each sequence: `[N, 3, heads, width]` to `[N, heads, width]`.

    `cu_seqlens` has the first row of each sequence, and then `N`.
    """
    if tuple(window_size) != (-1, -1) or softcap or alibi_slopes is not None or return_attn_probs:
        raise NotImplementedError(
            "sparselight's flash_attn has no window_size, softcap, alibi_slopes or "
            "return_attn_probs; install flash-attn for those"
        )
    if qkv.dim() != 4 or qkv.shape[1] != 3:
        raise ValueError(f"qkv must be [N, 3, heads, width], got shape {list(qkv.shape)}")
    bounds = cu_seqlens.long().unique_consecutive()  # without the empty sequences
    lengths = bounds.diff()
    if bounds[0] != 0 or bounds[-1] != len(qkv) or (lengths < 0).any():
        raise ValueError(f"cu_seqlens must rise from 0 to {len(qkv)}, got {cu_seqlens}")
    patches = pack(Spans(bounds[:-1], lengths, torch.repeat_interleave(lengths)))
    wide = qkv if qkv.is_cuda else widen(qkv)  # most processors are slow at 16 bits
    output = attend(wide, patches, scale=softmax_scale, dropout=dropout_p, causal=causal)
    return output.unflatten(1, qkv.shape[2:]).to(qkv.dtype)
