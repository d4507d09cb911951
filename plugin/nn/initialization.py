"""Presets for a network's initial weights."""

import math
from typing import TypeVar

from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from ..utils.spelling import unknown
from .convolution import Convolution

M = TypeVar("M", bound=nn.Module)

PRESETS = ("dcgan", "kaiming")
_NORMS = (_NormBase, nn.LayerNorm, nn.GroupNorm)


def initialize(model: M, preset: str) -> M:
    """Draw the weights of all sparse and dense layers again, zero their biases, and return `model`.

    `dcgan`: convolution and linear weights from N(0, 0.02), and norms' scales from N(1, 0.02).
    `kaiming`: convolution weights from N(0, sqrt(2 / inputs of one output)), and scales of 1;
    linear weights stay as they are.
    """
    if preset not in PRESETS:
        raise ValueError(unknown("initialisation", preset, PRESETS))
    dcgan = preset == "dcgan"
    for module in model.modules():
        if isinstance(module, Convolution | _ConvNd):
            fan_in = module.weight.numel() / module.out_channels
            nn.init.normal_(module.weight, 0.0, 0.02 if dcgan else math.sqrt(2 / fan_in))
        elif isinstance(module, nn.Linear):
            if dcgan:
                nn.init.normal_(module.weight, 0.0, 0.02)
        elif not isinstance(module, _NORMS):
            continue
        elif module.weight is not None:
            nn.init.normal_(module.weight, 1.0, 0.02 if dcgan else 0.0)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
    return model
