"""Layers that treat each row by itself. They take a `SparseTensor` or a `TensorField`."""

from typing import Any, ClassVar

import torch
from torch import nn

from .rows import AnyRows, map_features
from .windowed import MinkowskiModuleBase


class MinkowskiLinear(nn.Module):
    """A linear layer on each row. Its state belongs to the child `linear`.

    Args:
        in_features, out_features, bias: as in `torch.nn.Linear`.
    """

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)

    def forward(self, input: AnyRows) -> AnyRows:
        return map_features(input, self.linear)


class MinkowskiSinusoidal(MinkowskiModuleBase):
    """Computes `sin(features @ kernel + bias) * coef`, with all three learnt.

    Args:
        in_channel, out_channel: the widths of the input and of the output.
    """

    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel, self.out_channel = in_channel, out_channel
        self.kernel = nn.Parameter(torch.rand(in_channel, out_channel))
        self.bias = nn.Parameter(torch.rand(1, out_channel))
        self.coef = nn.Parameter(torch.rand(1, out_channel))

    def forward(self, input: AnyRows) -> AnyRows:
        return map_features(input, lambda rows: (rows @ self.kernel + self.bias).sin() * self.coef)


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    """Applies a torch module of the class `MODULE`, the child `module`, to the features.

    Args:
        *args, **kwargs: those of `MODULE`.
    """

    MODULE: ClassVar[type[nn.Module]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    def forward(self, input: AnyRows) -> AnyRows:
        return map_features(input, self.module)


def _layer_for(module: type[nn.Module]) -> type[MinkowskiNonlinearityBase]:
    name = module.__name__
    members = {
        "MODULE": module,
        "__module__": __name__,
        "__doc__": f"`torch.nn.{name}` on the features, with its arguments.",
    }
    return type(f"Minkowski{name}", (MinkowskiNonlinearityBase,), members)


MinkowskiAlphaDropout = _layer_for(nn.AlphaDropout)
MinkowskiCELU = _layer_for(nn.CELU)
MinkowskiDropout = _layer_for(nn.Dropout)
MinkowskiELU = _layer_for(nn.ELU)
MinkowskiGELU = _layer_for(nn.GELU)
MinkowskiHardshrink = _layer_for(nn.Hardshrink)
MinkowskiHardsigmoid = _layer_for(nn.Hardsigmoid)
MinkowskiHardswish = _layer_for(nn.Hardswish)
MinkowskiHardtanh = _layer_for(nn.Hardtanh)
MinkowskiLeakyReLU = _layer_for(nn.LeakyReLU)
MinkowskiLogSigmoid = _layer_for(nn.LogSigmoid)
MinkowskiLogSoftmax = _layer_for(nn.LogSoftmax)
MinkowskiPReLU = _layer_for(nn.PReLU)
MinkowskiReLU = _layer_for(nn.ReLU)
MinkowskiReLU6 = _layer_for(nn.ReLU6)
MinkowskiRReLU = _layer_for(nn.RReLU)
MinkowskiSELU = _layer_for(nn.SELU)
MinkowskiSigmoid = _layer_for(nn.Sigmoid)
MinkowskiSiLU = _layer_for(nn.SiLU)
MinkowskiSoftmax = _layer_for(nn.Softmax)
MinkowskiSoftmin = _layer_for(nn.Softmin)
MinkowskiSoftplus = _layer_for(nn.Softplus)
MinkowskiSoftshrink = _layer_for(nn.Softshrink)
MinkowskiSoftsign = _layer_for(nn.Softsign)
MinkowskiTanh = _layer_for(nn.Tanh)
MinkowskiTanhshrink = _layer_for(nn.Tanhshrink)
MinkowskiThreshold = _layer_for(nn.Threshold)
