"""Normalisation layers. They take dense tensors too."""

from typing import Any

from torch import Tensor, distributed, nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.dispatch import eager
from sparselight.ops.geometry import whole_number
from sparselight.ops.local_response import checked_response
from sparselight.ops.precision import widen

from .layer import Layer, Value, check_input, features_of, map_features


class BatchNorm(Layer):
    """Batch normalisation over the active sites, then a leaky ReLU in the same pass.

    A `negative_slope` of 1 is no activation and 0 is ReLU. The parameters and statistics belong
    to the child `norm`, so that torch's conversion to `SyncBatchNorm` leaves this layer in place.
    That conversion, or setting `synchronized`, takes training statistics over all ranks.
    """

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
        slope = self.negative_slope if negative_slope is None else negative_slope
        return map_features(x, lambda features: self._normalize(features, slope))

    @eager
    def _normalize(self, features: Tensor, slope: float) -> Tensor:
        check_input(features, self.channels)
        norm = self.norm
        momentum, batches = norm.momentum, norm.num_batches_tracked
        group = self._group()
        if norm.training and batches is not None and (group or features.numel() > self.channels):
            batches.add_(1)
            momentum = 1 / int(batches) if momentum is None else momentum
        mean, variance = norm.running_mean, norm.running_var
        training = norm.training or mean is None
        if features.dim() > 2 and not training and mean is not None and variance is not None:
            # Torch's backward would read them as a later training pass has left them.
            mean, variance = mean.clone(), variance.clone()
        arguments = (mean, variance, norm.weight, norm.bias, training, momentum or 0.0)
        if features.dim() == 2:
            return ops.batch_norm(features, *arguments, norm.eps, negative_slope=slope, group=group)
        if group is not None:
            last = features.movedim(1, -1)
            options = {"eps": norm.eps, "negative_slope": slope, "group": group}
            return (
                ops.batch_norm(last.flatten(0, -2), *arguments, **options)
                .view(last.shape)
                .movedim(-1, 1)
            )
        output = functional.batch_norm(features, *arguments, norm.eps)
        return output if slope == 1 else functional.leaky_relu(output, slope, inplace=slope >= 0)

    def _group(self) -> Any:
        wanted = self.synchronized or isinstance(self.norm, nn.SyncBatchNorm)
        if (
            wanted
            and self.norm.training
            and distributed.is_available()
            and distributed.is_initialized()
        ):
            return getattr(self.norm, "process_group", None) or distributed.group.WORLD
        return None

    def extra_repr(self) -> str:
        slope = self.negative_slope
        return f"{self.channels}" + ("" if slope == 1 else f", negative_slope={slope}")


class BatchNormReLU(BatchNorm):
    """Batch norm and ReLU in one pass."""

    def __init__(
        self, channels: int, eps: float = 1e-5, momentum: float | None = 0.1, affine: bool = True
    ) -> None:
        super().__init__(channels, eps, momentum, affine, negative_slope=0.0)


class BatchNormLeakyReLU(BatchNorm):
    """Batch norm and leaky ReLU in one pass."""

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
    """Batch norm without affine terms, written at column `offset` of a wider tensor.

    The other columns come from `into`, which is left as it is, or are zero.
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
        y = self.norm(x)
        if isinstance(into, SparseTensor):
            into, y = ops.union([into, y])
        narrow = features_of(y)
        if into is None:
            wide = narrow.new_zeros(len(narrow), self.out_channels, *narrow.shape[2:])
        else:
            wide = features_of(into)
            check_input(wide, self.out_channels)
        end = self.offset + narrow.shape[1]
        result: Value = map_features(y, lambda _: wide.slice_scatter(narrow, 1, self.offset, end))
        return result


class LayerNorm(Layer, nn.LayerNorm):
    """Normalise each site over its channels."""

    def __init__(self, channels: int, eps: float = 1e-5, affine: bool = True) -> None:
        super().__init__(whole_number("channels", channels), eps, affine)

    def forward(self, x: Value) -> Value:
        check_input(features_of(x), self.normalized_shape[0], self.weight)
        normalize = super().forward
        return map_features(x, lambda f: normalize(f.movedim(1, -1)).movedim(-1, 1))


class GroupNorm(Layer, nn.GroupNorm):
    """Normalise each sample over its active sites and each group of channels."""

    def __init__(
        self, channels: int, groups: int = 8, eps: float = 1e-5, affine: bool = True
    ) -> None:
        if whole_number("channels", channels) % whole_number("groups", groups):
            raise ValueError(f"groups={groups} must divide channels={channels}")
        super().__init__(groups, channels, eps, affine)

    def forward(self, x: Value) -> Value:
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
    """Torch's local response norm, compiled. A dense input of three axes is one image."""

    def __init__(
        self, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
    ) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = checked_response(size, alpha, beta, k)

    def forward(self, x: Value) -> Value:
        return ops.local_response_norm(x, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, alpha={self.alpha}, beta={self.beta}, k={self.k}"


class BatchedLocalResponseNorm(LocalResponseNorm):
    """In a built network every value is a batch, even a dense one with one spatial axis."""

    def forward(self, x: Value) -> Value:
        if isinstance(x, Tensor) and x.dim() == 3:
            return super().forward(x[..., None])[..., 0]
        return super().forward(x)
