"""The size of the grid that a layer writes."""

from collections.abc import Sequence

from .enums import ConvAlgo
from .missing import refusing_other_names

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]
__getattr__ = refusing_other_names(__name__, __all__)


def get_conv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> list[int]:
    """The `spatial_shape` after a convolution or a pool.

    Args:
        input_size: the shape before it.
        kernel_size, stride, padding, dilation: one number for each axis. A kernel size of -1
            stands for the whole axis.
    """
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [1 if k == -1 else (n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
) -> list[int]:
    """The `spatial_shape` after a transposed convolution.

    Args:
        input_size: the shape before it.
        kernel_size, stride, padding, output_padding: one number for each axis.
        dilation: unlike in torch, it does not enlarge the grid.
    """
    if -1 in kernel_size:
        raise ValueError(f"a transposed kernel needs a size on every axis, got {kernel_size}")
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(n - 1) * s + k - 2 * p + extra for n, k, s, p, extra in axes]
