"""Layers that treat each site alone. They take dense tensors too, with channels on axis 1."""

from torch import Tensor, nn
from torch.nn import functional

from sparselight.ops.geometry import whole_number

from .layer import Layer, Value, check_input, map_features


class Linear(Layer, nn.Linear):
    """The same affine map at every site: a 1x1 convolution, or network-in-network."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__(
            whole_number("in_channels", in_channels),
            whole_number("out_channels", out_channels),
            bias,
        )
        self.in_channels, self.out_channels = in_channels, out_channels

    def forward(self, x: Value) -> Value:
        return map_features(x, self._transform)

    def _transform(self, features: Tensor) -> Tensor:
        check_input(features, self.in_channels, self.weight)
        if features.dim() == 2:
            return functional.linear(features, self.weight, self.bias)
        return functional.linear(features.movedim(1, -1), self.weight, self.bias).movedim(-1, 1)

    def extra_repr(self) -> str:
        bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}{bias}"


class OnFeatures(Layer):
    """Apply any torch module to the `[sites, channels]` features, or to a dense tensor as it is."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, got {type(module).__name__}")
        self.module = module

    def forward(self, x: Value) -> Value:
        return map_features(x, self.module)


class Identity(Layer):
    """The input, unchanged."""

    def forward(self, x: Value) -> Value:
        return x


class Dropout(Layer, nn.Dropout):
    """Zero each feature with probability `p` in training, and scale up the rest."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def forward(self, x: Value) -> Value:
        return map_features(x, super().forward)
