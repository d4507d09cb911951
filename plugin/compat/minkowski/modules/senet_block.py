"""Residual blocks with squeeze-and-excitation."""

from torch import nn

from ..per_sample import MinkowskiBroadcastMultiplication, MinkowskiGlobalPooling
from ..pointwise import MinkowskiLinear, MinkowskiReLU, MinkowskiSigmoid
from ..tensors import SparseTensor
from .resnet_block import BasicBlock, Bottleneck

__all__ = ["SEBasicBlock", "SEBottleneck", "SELayer"]


class SELayer(nn.Module):
    """Scales each channel by a gate that two linear layers compute from the sample's means.

    Args:
        channel: the width of the input and of the output.
        reduction: divides that width between the linear layers.
        D: the number of spatial axes. It has no effect.
    """

    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        narrow = channel // reduction
        squeeze, excite = MinkowskiLinear(channel, narrow), MinkowskiLinear(narrow, channel)
        self.fc = nn.Sequential(squeeze, MinkowskiReLU(inplace=True), excite, MinkowskiSigmoid())
        self.pooling = MinkowskiGlobalPooling()
        self.broadcast_mul = MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> SparseTensor:
        gated: SparseTensor = self.broadcast_mul(x, self.fc(self.pooling(x)))
        return gated


class SEBasicBlock(BasicBlock):
    """A `BasicBlock` with an `SELayer` before its sum.

    Args:
        reduction: that of the `SELayer`.
        D: the number of spatial axes.
    """

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction)

    def _body(self, x: SparseTensor) -> SparseTensor:
        gated: SparseTensor = self.se(super()._body(x))
        return gated


class SEBottleneck(Bottleneck):
    """A `Bottleneck` with an `SELayer` before its sum.

    Args:
        D: the number of spatial axes.
        reduction: that of the `SELayer`.
    """

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction)

    def _body(self, x: SparseTensor) -> SparseTensor:
        gated: SparseTensor = self.se(super()._body(x))
        return gated
