"""Layers that treat each site alone. They take dense tensors too, with channels on axis 1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import whole_number

from .layer import Layer, Value, check_input, features_of, map_features
from .windows import Window, windows_of


class Linear(Layer, nn.Linear):
    """Apply the same affine map at every site: a 1x1 convolution.

    The weight is `[out_channels, in_channels]`, and starts as that of `torch.nn.Linear`.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.
        bias: whether to add a learnt bias.

    Shape:
        Sparse `[N, in_channels]` features to `[N, out_channels]` on the same sites, or dense
        `[batch, in_channels, *size]` to `[batch, out_channels, *size]`, with or without spatial
        axes.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> sl.nn.Linear(3, 8)(x).features.shape
    torch.Size([2, 8])
    """

    _role = "allocating"

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__(
            whole_number("in_channels", in_channels),
            whole_number("out_channels", out_channels),
            bias,
        )
        self.in_channels, self.out_channels = in_channels, out_channels

    def forward(self, x: Value) -> Value:
        """Map the channels of `x`."""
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
    """A `Linear` that starts from weights of deviation `sqrt(2 / in_channels)` and a zero bias.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.
        bias: whether to add a learnt bias.

    Shape:
        Sparse `[N, in_channels]` features to `[N, out_channels]` on the same sites, or dense
        `[batch, in_channels, *size]` to `[batch, out_channels, *size]`, with or without spatial
        axes.

    >>> import sparselight as sl
    >>> sl.nn.NetworkInNetwork(3, 2).bias.tolist()
    [0.0, 0.0]
    """

    def reset_parameters(self) -> None:
        """Draw the weight again, from Kaiming's normal distribution, and zero the bias."""
        nn.init.kaiming_normal_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class AffineReLULinear(Layer):
    """Compute `relu(scale * x + shift)`, then a `NetworkInNetwork` without bias.

    Each input channel has a learnt scale, which starts at 1, and a shift, which starts at 0.

    Args:
        in_channels: the input's width.
        out_channels: the output's width.

    Shape:
        Sparse `[N, in_channels]` features to `[N, out_channels]` on the same sites, or dense
        `[batch, in_channels, *size]` to `[batch, out_channels, *size]`, with or without spatial
        axes.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> sl.nn.AffineReLULinear(3, 8)(x).features.shape
    torch.Size([2, 8])
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = NetworkInNetwork(in_channels, out_channels, bias=False)
        self.scale = nn.Parameter(torch.ones(in_channels))
        self.shift = nn.Parameter(torch.zeros(in_channels))

    def forward(self, x: Value) -> Value:
        """Scale, shift and rectify the channels of `x`, then map them."""
        result: Value = self.linear(map_features(x, self._activate))
        return result

    def _activate(self, features: Tensor) -> Tensor:
        check_input(features, len(self.scale), self.scale)
        channels_last = features.movedim(1, -1)
        return torch.addcmul(self.shift, channels_last, self.scale).relu_().movedim(-1, 1)


class DropChannels(Layer):
    """Discard the first channels. The output shares the input's memory.

    Args:
        in_channels: the input's width.
        count: how many to discard, fewer than `in_channels`.

    Shape:
        Sparse or dense, from `in_channels` to `in_channels - count` channels. The sites stay.

    >>> import sparselight as sl
    >>> sl.nn.DropChannels(3, count=2)(torch.tensor([[1.0, 2.0, 3.0]]))
    tensor([[3.]])
    """

    def __init__(self, in_channels: int, count: int) -> None:
        super().__init__()
        self.count = whole_number("count", count, 0, in_channels - 1)
        self.out_channels = in_channels - count

    def forward(self, x: Value) -> Value:
        """Return the remaining channels of `x`."""
        return map_features(x, lambda features: features[:, self.count :])


class OnFeatures(Layer):
    """Apply any torch module to a sparse tensor's feature matrix, or to a dense tensor as it is.

    Args:
        module: for a sparse input, it must give a matrix with the same rows.

    Shape:
        Sparse `[N, C]` features to the module's `[N, C']`, on the same sites.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> sl.nn.OnFeatures(torch.nn.Linear(3, 8))(x).features.shape
    torch.Size([2, 8])
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, got {type(module).__name__}")
        self.module = module

    def forward(self, x: Value) -> Value:
        """Call the module on the features of `x`."""
        return map_features(x, self.module)

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of([self.module], dim)


class Identity(Layer):
    """Return the input itself.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.
    """

    _role = "identity"

    def forward(self, x: Value) -> Value:
        """Return `x`."""
        return x


class StopGradient(Layer):
    """Pass the input's values on, and pass back a gradient of zeros.

    Unlike after `detach`, earlier parameters still get a gradient, so none counts as unused.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> x = torch.ones(1, 2, requires_grad=True)
    >>> sl.nn.StopGradient()(x).sum().backward()
    >>> x.grad
    tensor([[0., 0.]])
    """

    def forward(self, x: Value) -> Value:
        """Return a copy of `x` through which only zeros flow back."""
        # `where` always picks the detached copy, yet keeps the input in the autograd graph.
        never = torch.zeros((), dtype=torch.bool, device=features_of(x).device)
        return map_features(x, lambda features: features.where(never, features.detach()))


class Dropout(Layer, nn.Dropout):
    """In training, zero each feature with probability `p`, and divide the rest by `1 - p`.

    In evaluation it changes nothing. Sites stay active either way.

    Args:
        p: the probability, 0 to 1.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.Dropout(0.5)(torch.ones(1, 100)).unique()
    tensor([0., 2.])
    """

    _role = "dropout"

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def forward(self, x: Value) -> Value:
        """Drop features of `x` if the layer is training."""
        return map_features(x, super().forward)


class BatchwiseDropout(Dropout):
    """Dropout of whole channels, with one mask for all the sites and samples of a batch.

    In training the remaining channels are divided by `1 - p`. In evaluation it changes nothing.

    Args:
        p: the probability that a channel is zeroed, 0 to 1.

    Shape:
        Sparse with `[N, channels]` features, or dense `[batch, channels, *size]` with or without
        spatial axes. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> y = sl.nn.BatchwiseDropout(0.5)(torch.ones(2, 100))
    >>> torch.equal(y[0], y[1])
    True
    """

    def forward(self, x: Value) -> Value:
        """Drop channels of `x` if the layer is training."""
        features = features_of(x)
        ones = features.new_ones(features.shape[1], *[1] * (features.dim() - 2))
        mask = functional.dropout(ones, self.p, self.training)
        return map_features(x, lambda features: mask * features)


class DropPath(Layer):
    """Stochastic depth: in training, zero a sample's whole input with probability `p`.

    It is the last layer of a residual branch, which the dropped samples then skip. The others are
    divided by `1 - p`. In evaluation it changes nothing.

    Args:
        p: the probability, 0 to 1.
        per_site: draw for each site of a sparse tensor instead, as the point transformers do.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.DropPath(0.5)(torch.ones(100, 3)).unique(dim=0).tolist()
    [[0.0, 0.0, 0.0], [2.0, 2.0, 2.0]]
    """

    _role = "dropout"

    def __init__(self, p: float = 0.1, per_site: bool = False) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"p must be a probability from 0 to 1, got {p}")
        self.p, self.per_site = p, per_site

    def forward(self, x: Value) -> Value:
        """Drop samples or sites of `x` if the layer is training."""
        if not self.training or self.p == 0:
            return x
        if isinstance(x, SparseTensor) and not self.per_site:
            kept = functional.dropout(x.features.new_ones(x.batch_size, 1), self.p)
            return x.with_features(x.features * kept[x.coords[:, 0]])
        return map_features(x, self._drop_rows)

    def _drop_rows(self, features: Tensor) -> Tensor:
        ones = features.new_ones(features.shape[0], *[1] * (features.dim() - 1))
        return features * functional.dropout(ones, self.p)

    def extra_repr(self) -> str:
        return f"p={self.p}{', per_site=True' if self.per_site else ''}"
