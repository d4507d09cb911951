"""Normalisation layers. They take dense tensors too."""

from torch import Tensor, nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops.dispatch import eager
from sparselight.ops.geometry import whole_number

from .layer import Layer, Value, check_input, map_features


class BatchNorm(Layer):
    """Batch normalisation over the active sites, then a leaky ReLU in the same pass.

    A `negative_slope` of 1 is no activation and 0 is ReLU. The parameters and statistics belong
    to the child `norm`, so that torch's conversion to `SyncBatchNorm` leaves this layer in place.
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
        self.norm = nn.BatchNorm1d(channels, eps, momentum, affine, track_running_stats)

    def forward(self, x: Value, negative_slope: float | None = None) -> Value:
        slope = self.negative_slope if negative_slope is None else negative_slope
        return map_features(x, lambda features: self._normalize(features, slope))

    @eager
    def _normalize(self, features: Tensor, slope: float) -> Tensor:
        check_input(features, self.channels)
        norm = self.norm
        momentum, batches = norm.momentum, norm.num_batches_tracked
        if norm.training and batches is not None and features.numel() > self.channels:
            batches.add_(1)
            momentum = 1 / int(batches) if momentum is None else momentum
        mean = norm.running_mean
        training = norm.training or mean is None
        arguments = (mean, norm.running_var, norm.weight, norm.bias, training, momentum or 0.0)
        if features.dim() == 2:
            return ops.batch_norm(features, *arguments, norm.eps, negative_slope=slope)
        output = functional.batch_norm(features, *arguments, norm.eps)
        return output if slope == 1 else functional.leaky_relu(output, slope, inplace=slope >= 0)

    def extra_repr(self) -> str:
        slope = self.negative_slope
        return f"{self.channels}" + ("" if slope == 1 else f", negative_slope={slope}")
