"""A convolution's weight, rounded to small integers and laid out for byte products."""

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_LEVEL = 63  # seven bits, with which no processor's sums saturate; see byte_products.h
MAX_INPUTS = 2**16  # channels, whose products 32 bits can sum with room to spare
BLOCK_COLUMNS = 16  # mirrored in int8.cpp
_WORD_BYTES = 4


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
        scales = matrices.abs().amax((0, 2)) / MAX_LEVEL
        levels = (matrices / scales[:, None]).nan_to_num().round().clamp(-MAX_LEVEL, MAX_LEVEL)
        padding = (0, -self.in_channels % _WORD_BYTES, 0, -outputs % BLOCK_COLUMNS)
        padded = functional.pad(levels.to(torch.int8), padding).contiguous()
        words = torch.cat([padded.view(torch.int32), padded.sum(2, True, dtype=torch.int32)], 2)
        self.register_buffer("words", words.unflatten(1, (-1, BLOCK_COLUMNS)).mT.contiguous())
        self.register_buffer("scales", scales)

    def numel(self) -> int:
        return self.shape.numel()

    def extra_repr(self) -> str:
        return f"shape={list(self.shape)}"


def levels_of(words: Tensor, inputs: int, outputs: int) -> Tensor:
    """Unpack the `words` of an `Int8Weight` into `[offsets, outputs, inputs]` of int8."""
    by_output = words.mT.flatten(1, 2).contiguous()
    return by_output.view(torch.int8)[:, :outputs, :inputs]
