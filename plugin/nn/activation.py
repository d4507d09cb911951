"""Activations. A site stays active even when all its features become zero."""

from typing import Any

from torch import nn

from .layer import Layer, map_features


class Activation(Layer):
    """Lets the torch activation that follows it among the bases take sparse tensors."""

    def forward(self, x: Any) -> Any:
        return map_features(x, super().forward)


class ReLU(Activation, nn.ReLU):
    """`max(x, 0)`. In a `Sequential` it fuses into a batch norm before it."""


class LeakyReLU(Activation, nn.LeakyReLU):
    """`x` above zero, `negative_slope * x` below. It fuses as `ReLU` does."""


class ELU(Activation, nn.ELU):
    """Torch's `ELU`."""


class SELU(Activation, nn.SELU):
    """Torch's `SELU`."""


class GELU(Activation, nn.GELU):
    """Torch's `GELU`."""


class SiLU(Activation, nn.SiLU):
    """Torch's `SiLU`."""


class Tanh(Activation, nn.Tanh):
    """Torch's `Tanh`."""


class Sigmoid(Activation, nn.Sigmoid):
    """Torch's `Sigmoid`."""
