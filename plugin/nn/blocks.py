"""Small fixed arrangements of layers."""

from torch import Tensor, nn

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.geometry import whole_number

from .containers import Sequential
from .convolution import SubmanifoldConv
from .layer import Layer, SparseLayer, Value
from .normalization import BatchNorm, BatchNormReLU
from .pointwise import AffineReLULinear, Linear
from .pooling import GlobalAvgPool


class DenseNetBlock(SparseLayer):
    """Each of `layers` layers reads all the channels so far and appends `growth` more.

    Channels are normalised once, as they are appended; each reader has its own affine terms.
    """

    def __init__(self, in_channels: int, layers: int = 2, growth: int = 16, *, dim: int) -> None:
        super().__init__()
        growth = whole_number("growth", growth)
        self.out_channels = in_channels + whole_number("layers", layers, 0, 1000) * growth
        self.norm = BatchNorm(in_channels, affine=False)
        self.layers = nn.ModuleList(
            Sequential(
                AffineReLULinear(width, 4 * growth),
                BatchNormReLU(4 * growth),
                SubmanifoldConv(4 * growth, growth, dim=dim, bias=False),
                BatchNorm(growth, affine=False),
            )
            for width in range(in_channels, self.out_channels, growth)
        )

    def forward(self, x: SparseTensor) -> SparseTensor:
        x = self.norm(x)
        for layer in self.layers:
            x = ops.concat([x, layer(x)])
        return x


class SqueezeExcite(Layer):
    """Scale each channel by a gate that is computed from its sample's mean features."""

    takes = ("sparse", "grid")

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = max(channels // whole_number("reduction", reduction), 1)
        self.pool = GlobalAvgPool()
        self.squeeze = Linear(channels, hidden)
        self.excite = Linear(hidden, channels)

    def forward(self, x: Value) -> Value:
        gates: Tensor = self.excite(self.squeeze(self.pool(x)).relu()).sigmoid()
        if isinstance(x, SparseTensor):
            return x.with_features(x.features * ops.broadcast(gates, x).features)
        return x * gates.view(*gates.shape, *[1] * (x.dim() - 2))
