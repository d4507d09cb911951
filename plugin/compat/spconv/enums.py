"""The choices that spconv's layers take."""

from enum import Enum

__all__ = ["Activation", "ConvAlgo"]


class ConvAlgo(Enum):
    """spconv's algorithms. They compute the same, so the layers here run alike for all of them."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class Activation(Enum):
    """A convolution's `act_type`. The members of cumm's `tensorview.gemm.Activation` serve too."""

    None_ = 0
    ReLU = 1
    Sigmoid = 2
    LeakyReLU = 3
