"""The function of `flash_attn` that the point transformers call, on torch's own attention."""

import torch
from torch import Tensor

from sparselight import ops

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
    # Most processors are slow at 16 bits.
    wide = qkv if qkv.is_cuda else qkv.to(torch.promote_types(qkv.dtype, torch.float32))
    output = ops.sequence_attention(
        wide, cu_seqlens, scale=softmax_scale, dropout=dropout_p, causal=causal
    )
    return output.to(qkv.dtype)
