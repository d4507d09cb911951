"""Weights from spconv."""

from torch import Tensor

from sparselight.ops.common.geometry import MAX_DIM


def weight_from_spconv(
    weight: Tensor, *, transposed: bool = False, strided: bool = False
) -> Tensor:
    """Turn a convolution weight of spconv 2.2 or later into torch's layout, which is ours.

    Args:
        weight: `[out, *kernel, in]`.
        transposed: true for `SparseInverseConv` and `SparseConvTranspose`, which become
            `ConvTranspose`.
        strided: whether the layer has a stride. It matters only for a kernel of one offset, whose
            memory spconv reads as `[in, out]` unless the layer is strided.

    Returns:
        `[out, in, *kernel]`, or `[in, out, *kernel]` if `transposed`.

    >>> import sparselight as sl
    >>> sl.nn.weight_from_spconv(torch.ones(32, 3, 3, 3, 16)).shape
    torch.Size([32, 16, 3, 3, 3])
    """
    if not 3 <= weight.dim() <= 2 + MAX_DIM:
        raise ValueError(f"expected a weight [out, *kernel, in], got shape {list(weight.shape)}")
    converted = weight.movedim(-1, 1)
    if weight.shape[1:-1].numel() == 1 and not strided:
        converted = weight.reshape(weight.shape[-1], -1).T.reshape(converted.shape)
    return (converted.transpose(0, 1) if transposed else converted).contiguous()
