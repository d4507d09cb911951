"""Normalisation layers. They take dense tensors too."""

from functools import partial

import torch
from torch import Tensor, nn

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.common.finishing import Running, update_running
from sparselight.ops.common.geometry import whole_number
from sparselight.ops.common.interface import Norm
from sparselight.ops.common.precision import wide_type, widen
from sparselight.ops.core.tensor import sites_of
from sparselight.ops.core.traced.sites import TracedSites
from sparselight.ops.local_response import checked_response
from sparselight.ops.normalization import batch_moments, fixed_moments, tracked_moments

from .layer import Layer, Value, check_input, features_of, map_features
from .torch_batch_norm import count_batch, normalize_with


class BatchNorm(Layer):
    """Normalise each channel over the batch's active sites, with an optional fused leaky ReLU.

    Training uses the batch's mean and variance, and evaluation the running ones. A batch of fewer
    than two sites leaves the running statistics alone.

    The parameters and statistics belong to the child `norm`, so that torch's conversion to
    `SyncBatchNorm` leaves this layer in place. That conversion, or setting the attribute
    `synchronized`, takes training statistics over all ranks.

    Args:
        channels: the width of the input and of the output.
        eps: added to the variance before its square root is taken.
        momentum: a batch's share in the running statistics, 0 to 1. None averages all batches
            equally.
        affine: whether to learn a scale and a shift for each channel.
        track_running_stats: whether to keep running statistics. Without them, evaluation uses the
            batch's too.
        negative_slope: the activation's factor below zero. 1 is no activation, and 0 is ReLU.

    Shape:
        Sparse with `[N, channels]` features, or dense `[batch, channels, *size]` with or without
        spatial axes. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 0.0, 3.0]]]))
    >>> sl.nn.BatchNorm(1, affine=False)(x).to_dense()
    tensor([[[-1.0000,  0.0000,  1.0000]]])
    """

    _role = "norm"

    def __init__(
        self,
        channels: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        negative_slope: float = 1.0,
    ) -> None:
        super().__init__()
        if not eps > 0 or not 0 <= (momentum or 0) <= 1:
            raise ValueError(f"expected eps > 0 and 0 <= momentum <= 1, got {eps} and {momentum}")
        self.channels = whole_number("channels", channels)
        self.negative_slope = negative_slope
        self.synchronized = False
        self.norm = nn.BatchNorm1d(channels, eps, momentum, affine, track_running_stats)

    def forward(self, x: Value, negative_slope: float | None = None) -> Value:
        """Normalise a batch and apply the activation.

        Args:
            x: the input.
            negative_slope: replaces the layer's own for this call. `Sequential` fuses with it.
        """
        if self.training and type(x) is SparseTensor and type(sites_of(x)) is TracedSites:
            raise ValueError("torch.export needs the running statistics; call eval() first")
        slope = self.negative_slope if negative_slope is None else negative_slope
        normalize = partial(normalize_with, self.norm, slope=slope, synchronized=self.synchronized)
        return map_features(x, normalize)

    def _fusable_norm(
        self, features: Tensor, slope: float, backend: str
    ) -> tuple[Norm, bool] | None:
        """Do all but the normalising, and give what a fused operator needs for that.

        The flag says whether the statistics are those of `features`. None, with nothing done, if
        this call is out of the ordinary: the layer must then be called, which also explains errors.
        """
        norm = self.norm
        mean, variance, weight, bias = norm.running_mean, norm.running_var, norm.weight, norm.bias
        rows, channels = features.shape
        dtype, device = wide_type(features.dtype), features.device
        if self.synchronized or type(norm) is not nn.BatchNorm1d:
            return None
        if channels != self.channels or rows == 0 or not norm.eps > 0:
            return None
        if mean is not None and not norm.track_running_stats:
            return None
        for vector in (mean, variance, weight, bias):
            if vector is not None and (vector.dtype is not dtype or vector.device != device):
                return None
        if not norm.training and mean is not None and variance is not None:
            # Whether a gradient is wanted depends on the fused operator's other inputs too.
            mean, variance = fixed_moments(mean, variance, dtype, torch.is_grad_enabled())
            return Norm(mean, variance, weight, bias, norm.eps, slope), False
        batches, momentum = norm.num_batches_tracked, norm.momentum
        if mean is None or variance is None or batches is None or momentum is None or rows < 2:
            moments = batch_moments(features.detach(), backend)
            update_running(mean, variance, *moments, rows, count_batch(norm, rows > 1))
        else:
            moments = tracked_moments(features, Running(mean, variance, batches, momentum), backend)
        return Norm(*moments, weight, bias, norm.eps, slope), True

    def extra_repr(self) -> str:
        slope = self.negative_slope
        return f"{self.channels}" + ("" if slope == 1 else f", negative_slope={slope}")


class BatchNormReLU(BatchNorm):
    """A `BatchNorm` and a ReLU in one pass.

    Args:
        channels: the width of the input and of the output.
        eps: added to the variance before its square root is taken.
        momentum: a batch's share in the running statistics, 0 to 1. None averages all batches
            equally.
        affine: whether to learn a scale and a shift for each channel.

    Shape:
        Sparse with `[N, channels]` features, or dense `[batch, channels, *size]` with or without
        spatial axes. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.BatchNormReLU(1, affine=False)(torch.tensor([[1.0], [3.0]])).round().tolist()
    [[0.0], [1.0]]
    """

    def __init__(
        self, channels: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True
    ) -> None:
        super().__init__(channels, eps, momentum, affine, negative_slope=0.0)


class BatchNormLeakyReLU(BatchNorm):
    """A `BatchNorm` and a leaky ReLU in one pass.

    Args:
        channels: the width of the input and of the output.
        negative_slope: the activation's factor below zero.
        eps: added to the variance before its square root is taken.
        momentum: a batch's share in the running statistics, 0 to 1. None averages all batches
            equally.
        affine: whether to learn a scale and a shift for each channel.

    Shape:
        Sparse with `[N, channels]` features, or dense `[batch, channels, *size]` with or without
        spatial axes. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.BatchNormLeakyReLU(1, 0.5, affine=False)(torch.tensor([[1.0], [3.0]])).flatten()
    tensor([-0.5000,  1.0000])
    """

    def __init__(
        self,
        channels: int,
        negative_slope: float = 0.01,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
    ) -> None:
        super().__init__(channels, eps, momentum, affine, negative_slope=negative_slope)


class BatchNormInTensor(Layer):
    """A `BatchNorm` without affine terms, whose result fills some channels of a wider tensor.

    The other channels come from the call's `into`, or are zero.

    Args:
        in_channels: the input's width.
        out_channels: the output's width, at least `offset + in_channels`.
        offset: the first channel that the result fills.
        eps: added to the variance before its square root is taken.
        momentum: a batch's share in the running statistics, 0 to 1. None averages all batches
            equally.

    Shape:
        Sparse `[N, in_channels]` features to `[N, out_channels]` on the same sites, or dense
        `[batch, in_channels, *size]` to `[batch, out_channels, *size]`, with or without spatial
        axes.

    >>> import sparselight as sl
    >>> sl.nn.BatchNormInTensor(1, 3, offset=1)(torch.tensor([[1.0], [3.0]])).round().tolist()
    [[0.0, -1.0, 0.0], [0.0, 1.0, 0.0]]
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        offset: int = 0,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
    ) -> None:
        super().__init__()
        self.norm = BatchNorm(in_channels, eps, momentum, affine=False)
        self.out_channels = whole_number("out_channels", out_channels, least=in_channels)
        self.offset = whole_number("offset", offset, 0, out_channels - in_channels)

    def forward(self, x: Value, into: Value | None = None) -> Value:
        """Normalise a batch and place it among the wider channels.

        Args:
            x: the input.
            into: a tensor of `out_channels` channels that supplies the others; it is not changed.
                If it is sparse, the output is on the union of its sites and those of `x`.
        """
        y = self.norm(x)
        if isinstance(into, SparseTensor):
            into, y = ops.union([into, y])
        narrow = features_of(y)
        if into is None:
            wide = narrow.new_zeros(narrow.shape[0], self.out_channels, *narrow.shape[2:])
        else:
            wide = features_of(into)
            check_input(wide, self.out_channels)
        end = self.offset + narrow.shape[1]
        result: Value = map_features(y, lambda _: wide.slice_scatter(narrow, 1, self.offset, end))
        return result


class LayerNorm(Layer, nn.LayerNorm):
    """Normalise each site, or each cell of a dense tensor, over its channels.

    Args:
        channels: the width of the input and of the output.
        eps: added to the variance before its square root is taken.
        affine: whether to learn a scale and a shift for each channel.

    Shape:
        Sparse with `[N, channels]` features, or dense `[batch, channels, *size]` with or without
        spatial axes. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.LayerNorm(2, affine=False)(torch.tensor([[1.0, 3.0]]))
    tensor([[-1.0000,  1.0000]])
    """

    def __init__(self, channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(whole_number("channels", channels), eps, affine)

    def forward(self, x: Value) -> Value:
        """Normalise `x` over its channel axis."""
        check_input(features_of(x), self.normalized_shape[0], self.weight)
        normalize = super().forward
        return map_features(x, lambda f: normalize(f.movedim(1, -1)).movedim(-1, 1))


class GroupNorm(Layer, nn.GroupNorm):
    """Normalise each group of channels over each sample's active sites, or all its dense cells.

    Args:
        channels: the width of the input and of the output.
        groups: the number of groups of neighbouring channels. It must divide `channels`.
        eps: added to the variance before its square root is taken.
        affine: whether to learn a scale and a shift for each channel.

    Shape:
        Sparse with `[N, channels]` features, or dense `[batch, channels, *size]` with or without
        spatial axes. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 0.0, 3.0]]]))
    >>> sl.nn.GroupNorm(1, groups=1, affine=False)(x).to_dense()
    tensor([[[-1.0000,  0.0000,  1.0000]]])
    """

    def __init__(
        self, channels: int, groups: int = 8, eps: float = 1e-5, affine: bool = True
    ) -> None:
        if whole_number("channels", channels) % whole_number("groups", groups):
            raise ValueError(f"groups={groups} must divide channels={channels}")
        super().__init__(groups, channels, eps, affine)

    def forward(self, x: Value) -> Value:
        """Normalise each sample of `x` by its own statistics."""
        check_input(features_of(x), self.num_channels, self.weight)
        if isinstance(x, Tensor):
            return super().forward(x)
        features = widen(x.features).unflatten(1, (self.num_groups, -1))

        def sample_mean(values: Tensor) -> Tensor:
            means = ops.global_avg_pool(x.with_features(values.mean(2)))
            return ops.broadcast(means, x).features[..., None]

        centred = features - sample_mean(features)
        y = (centred * (sample_mean(centred.square()) + self.eps).rsqrt()).flatten(1)
        return x.with_features((y * self.weight + self.bias if self.affine else y).to(x.dtype))


class LocalResponseNorm(Layer):
    """Divide each value by `(k + alpha * mean square of nearby channels) ** beta`, as torch does.

    Args:
        size: the number of nearby channels, 1 to 16. Those beyond the ends count as zero.
        alpha: the factor of the mean square.
        beta: the exponent, at least 0.01.
        k: the constant term, at least 1e-5.

    Shape:
        Sparse, `[batch, channels]` or `[batch, channels, height, width, ...]`. Unlike in torch, a
        dense input of three axes is one image, `[channels, height, width]`. The output has the
        input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.LocalResponseNorm(size=2, alpha=2, beta=1)(torch.tensor([[1.0, 2.0, 3.0]]))
    tensor([[0.5000, 0.3333, 0.2143]])
    """

    def __init__(
        self, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
    ) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = checked_response(size, alpha, beta, k)

    def forward(self, x: Value) -> Value:
        """Normalise `x` across nearby channels."""
        return ops.local_response_norm(x, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, alpha={self.alpha}, beta={self.beta}, k={self.k}"


class BatchedLocalResponseNorm(LocalResponseNorm):
    """In a built network every value is a batch, even a dense one with one spatial axis."""

    def forward(self, x: Value) -> Value:
        if isinstance(x, Tensor) and x.dim() == 3:
            return super().forward(x[..., None])[..., 0]
        return super().forward(x)
