"""Small fixed arrangements of layers."""

from torch import Tensor, nn

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import whole_number

from .containers import Sequential
from .convolution import SubmanifoldConv
from .execution.lowering import Lowering
from .execution.running import run_container
from .layer import Layer, SparseLayer, Value
from .normalization import BatchNorm, BatchNormReLU
from .pointwise import AffineReLULinear, Linear
from .pooling import GlobalAvgPool


class DenseNetBlock(SparseLayer):
    """A DenseNet block: each layer reads all the channels so far and appends `growth` more.

    A layer is an `AffineReLULinear` to `4 * growth` channels, a batch norm with ReLU, and a
    submanifold convolution of size 3. Channels are normalised once, as they are appended; each
    layer that reads them has its own affine terms.

    Args:
        in_channels: the input's width.
        layers: the number of layers, 0 to 1000.
        growth: the channels that each layer appends.
        dim: the number of spatial axes, 1 to 10.

    Shape:
        Sparse `[N, in_channels]` features to `[N, in_channels + layers * growth]`, on the same
        sites.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> sl.nn.DenseNetBlock(3, layers=2, growth=4, dim=2)(x).features.shape
    torch.Size([2, 11])
    """

    _role = "container"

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
        """Normalise `x`, then append each layer's channels to it."""
        result: SparseTensor = run_container(self, DenseNetBlock._add_steps, x)
        return result

    def _add_steps(self, lowering: Lowering) -> None:
        lowering.add(self.norm)
        for layer in self.layers:
            lowering.keep()
            lowering.add(layer)
            lowering.join(self, 2)


class SqueezeExcite(Layer):
    """Scale each channel by a gate that is computed from its sample's mean features.

    The gates are `sigmoid(excite(relu(squeeze(mean))))`, where both maps are linear.

    Args:
        channels: the width of the input and of the output.
        reduction: the hidden width is `channels // reduction`, and at least 1.

    Shape:
        Sparse with `[N, channels]` features, or dense `[batch, channels, *size]`. The output has
        the input's shape and sites.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> sl.nn.SqueezeExcite(3)(x).features.shape
    torch.Size([2, 3])
    """

    takes = ("sparse", "grid")

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        hidden = max(channels // whole_number("reduction", reduction), 1)
        self.pool = GlobalAvgPool()
        self.squeeze = Linear(channels, hidden)
        self.excite = Linear(hidden, channels)

    def forward(self, x: Value) -> Value:
        """Multiply each sample of `x` by its gates."""
        gates: Tensor = self.excite(self.squeeze(self.pool(x)).relu()).sigmoid()
        if isinstance(x, SparseTensor):
            return x.with_features(x.features * ops.broadcast(gates, x).features)
        return x * gates.view(*gates.shape, *[1] * (x.dim() - 2))
