"""Residual blocks, whose children are numbered `conv1`, `norm1`, `conv2` and so on."""

from torch import nn

from ..convolution import MinkowskiConvolution
from ..normalization import MinkowskiBatchNorm
from ..pointwise import MinkowskiReLU
from ..tensors import SparseTensor

__all__ = ["BasicBlock", "Bottleneck"]


class ResidualBlock(nn.Module):
    """Convolutions, each with a batch norm, whose result is added to the input before a last ReLU.

    Args:
        inplanes: the input's width.
        planes: the width inside. The output's is `planes * expansion`.
        stride: that of the first convolution of size 3.
        dilation: that of each convolution of size 3.
        downsample: a module for the input on its way to the sum, if the width or stride changes.
        bn_momentum: a batch's share in the running statistics.
        dimension: the number of spatial axes.
    """

    expansion: int
    _kernel_sizes: tuple[int, ...]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        sizes = self._kernel_sizes
        widths = [inplanes, *[planes] * (len(sizes) - 1), planes * self.expansion]
        for place, size in enumerate(sizes):
            convolution = MinkowskiConvolution(
                widths[place],
                widths[place + 1],
                size,
                stride if place == sizes.index(3) else 1,
                dilation if size > 1 else 1,
                dimension=dimension,
            )
            self.add_module(f"conv{place + 1}", convolution)
            norm = MinkowskiBatchNorm(widths[place + 1], momentum=bn_momentum)
            self.add_module(f"norm{place + 1}", norm)
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def forward(self, x: SparseTensor) -> SparseTensor:
        out = self._body(x)
        out += x if self.downsample is None else self.downsample(x)
        result: SparseTensor = self.relu(out)
        return result

    def _body(self, x: SparseTensor) -> SparseTensor:
        for number in range(1, len(self._kernel_sizes) + 1):
            convolution, norm = getattr(self, f"conv{number}"), getattr(self, f"norm{number}")
            x = norm(convolution(x if number == 1 else self.relu(x)))
        return x


class BasicBlock(ResidualBlock):
    """A residual block of two convolutions of size 3."""

    expansion = 1
    _kernel_sizes = (3, 3)


class Bottleneck(ResidualBlock):
    """A residual block of convolutions of sizes 1, 3 and 1, whose output is four times as wide."""

    expansion = 4
    _kernel_sizes = (1, 3, 1)
