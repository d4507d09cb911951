"""Layers that treat each site alone. They take dense tensors too, with channels on axis 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight.ops.geometry import whole_number

from .layer import Layer, Value, check_input, features_of, map_features
from .windows import Window, windows_of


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


class NetworkInNetwork(Linear):
    """`Linear`, starting from weights of deviation `sqrt(2 / in_channels)` and a zero bias."""

    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class AffineReLULinear(Layer):
    """`relu(scale * x + shift)`, with a pair for each channel, then a 1x1 convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = NetworkInNetwork(in_channels, out_channels, bias=False)
        self.scale = nn.Parameter(torch.ones(in_channels))
        self.shift = nn.Parameter(torch.zeros(in_channels))

    def forward(self, x: Value) -> Value:
        result: Value = self.linear(map_features(x, self._activate))
        return result

    def _activate(self, features: Tensor) -> Tensor:
        check_input(features, len(self.scale), self.scale)
        return torch.addcmul(self.shift, features.movedim(1, -1), self.scale).relu_().movedim(-1, 1)


class DropChannels(Layer):
    """Discard the first `count` channels."""

    def __init__(self, in_channels: int, count: int) -> None:
        super().__init__()
        self.count = whole_number("count", count, 0, in_channels - 1)
        self.out_channels = in_channels - count

    def forward(self, x: Value) -> Value:
        return map_features(x, lambda features: features[:, self.count :])


class OnFeatures(Layer):
    """Apply any torch module to the `[sites, channels]` features, or to a dense tensor as it is."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, got {type(module).__name__}")
        self.module = module

    def forward(self, x: Value) -> Value:
        return map_features(x, self.module)

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of([self.module], dim)


class Identity(Layer):
    """The input, unchanged."""

    def forward(self, x: Value) -> Value:
        return x


class StopGradient(Layer):
    """The input, unchanged. The gradient that it passes back is zeros."""

    def forward(self, x: Value) -> Value:
        # A branch that is never taken still gives the input a gradient, unlike `detach`.
        never = torch.zeros((), dtype=torch.bool, device=features_of(x).device)
        return map_features(x, lambda features: features.where(never, features.detach()))


class Dropout(Layer, nn.Dropout):
    """Zero each feature with probability `p` in training, and scale up the rest."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def forward(self, x: Value) -> Value:
        return map_features(x, super().forward)


class BatchwiseDropout(Dropout):
    """Dropout of whole channels, with one mask for the whole batch."""

    def forward(self, x: Value) -> Value:
        features = features_of(x)
        ones = features.new_ones(features.shape[1], *[1] * (features.dim() - 2))
        return map_features(x, functional.dropout(ones, self.p, self.training).mul)
