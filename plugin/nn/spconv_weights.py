"""Weights from spconv."""

from torch import Tensor

from sparselight.ops.geometry import MAX_DIM


def weight_from_spconv(
    weight: Tensor, *, transposed: bool = False, strided: bool = False
) -> Tensor:
    """Turn a weight of spconv 2.2 or later, `[out, *kernel, in]`, into torch's layout.

    `transposed` is for `SparseInverseConv` and `SparseConvTranspose`, which become `ConvTranspose`.
    spconv reads a kernel of one offset as `[in, out]`, unless the layer is `strided`.
    """
    if not 3 <= weight.dim() <= 2 + MAX_DIM:
        raise ValueError(f"expected a weight [out, *kernel, in], got shape {list(weight.shape)}")
    converted = weight.movedim(-1, 1)
    if weight.shape[1:-1].numel() == 1 and not strided:
        converted = weight.reshape(weight.shape[-1], -1).T.reshape(converted.shape)
    return (converted.transpose(0, 1) if transposed else converted).contiguous()
