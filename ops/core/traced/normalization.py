"""Batch norm in a recorded graph."""

import torch
from torch import Tensor
from torch.nn import functional


def traced_batch_norm(
    features: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    negative_slope: float,
) -> Tensor:
    """As `ops.batch_norm`, also for a dense grid. Without statistics it takes the batch's."""
    if mean is None or variance is None:
        axes = (0, *range(2, features.dim()))
        variance, mean = torch.var_mean(features, axes, correction=0)
    # `functional.batch_norm` would ask whether there are any rows.
    output, _, _ = torch.native_batch_norm(features, weight, bias, mean, variance, False, 0.0, eps)
    if negative_slope == 1:
        return output
    return output.relu() if negative_slope == 0 else functional.leaky_relu(output, negative_slope)
