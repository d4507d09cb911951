"""A convolution's weight, rounded to small integers and laid out for byte products."""

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_INPUTS = 2**16  # channels, whose products 32 bits can sum
BLOCK_COLUMNS = 16  # mirrored in int8.cpp
_INPUT_STEP = 8  # mirrored in int8_rows.h
# Some processors sum four products in 16 bits. Rounding takes the four levels' sum to 128 at most,
# and 128 times 255 fits.
_MAX_SUM_OF_FOUR = 126
_LEAST_RANGE = 2.0**-100  # keeps a scale out of the floats that have fewer bits


class Int8Weight(nn.Module):
    """Stands in for the weight of a convolution with one group. All processors share its layout.

    Args:
        weight: in torch's layout.
        transposed: whether that is a transposed convolution's.

    Attributes:
        shape: that of `weight`.
        words: `[offsets, blocks, words + 1, 16]` of int32. A block has 16 output channels, and a
            word the levels of four input channels. The last row has the sums of all the levels.
        scales: `[out_channels]`, what one level of each output channel is worth.
    """

    words: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor, transposed: bool) -> None:
        super().__init__()
        self.shape = weight.shape
        matrices = weight.detach().flatten(2).permute((2, 1, 0) if transposed else (2, 0, 1))
        _, outputs, self.in_channels = matrices.shape
        if self.in_channels > MAX_INPUTS:
            raise ValueError(f"int8 takes {MAX_INPUTS:,} input channels at most")
        padding = (0, -self.in_channels % _INPUT_STEP, 0, -outputs % BLOCK_COLUMNS)
        matrices = functional.pad(matrices, padding).contiguous()
        scales = _largest_sums(matrices) / _MAX_SUM_OF_FOUR
        # A channel that is not finite is told by its scale alone.
        padded = (matrices / scales[:, None]).nan_to_num(0, 0, 0).round().to(torch.int8)
        words = torch.cat([padded.view(torch.int32), padded.sum(2, True, dtype=torch.int32)], 2)
        self.register_buffer("words", words.unflatten(1, (-1, BLOCK_COLUMNS)).mT.contiguous())
        self.register_buffer("scales", scales[:outputs].clone())

    def numel(self) -> int:
        return self.shape.numel()

    def extra_repr(self) -> str:
        return f"shape={list(self.shape)}"


def _largest_sums(matrices: Tensor) -> Tensor:
    """For each output channel, the largest sum of one sign among four weights that share 16 bits.

    Those are the first halves of two words, or their second halves.
    """
    fours: Tensor = matrices.unflatten(2, (-1, 2, 2, 2))
    # The larger of the positive and the negative weights' sums, in terms of their total and net.
    sums = (fours.abs().sum((3, 5)) + fours.sum((3, 5)).abs()) / 2
    return sums.amax((0, 2, 3)).clamp(min=_LEAST_RANGE)


def levels_of(words: Tensor, inputs: int, outputs: int) -> Tensor:
    """Unpack the `words` of an `Int8Weight` into `[offsets, outputs, inputs]` of int8."""
    by_output = words.mT.flatten(1, 2).contiguous()
    return by_output.view(torch.int8)[:, :outputs, :inputs]
