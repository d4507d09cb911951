"""Running torch's own batch norm modules on our kernels."""

from typing import Any

from torch import Tensor, distributed, nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops.common.tracers import is_exporting
from sparselight.ops.core.traced.normalization import traced_batch_norm

from .layer import check_input
from .torch_modules import has_global_hooks, is_hooked_or_patched


def apply_batch_norm(
    norm: nn.Module, features: Tensor, activation: nn.Module | None = None
) -> Tensor:
    """Give `activation(norm(features))`, faster, for a model that holds torch's own modules.

    A `BatchNorm1d` or `SyncBatchNorm` runs on our kernels, in one pass with a `ReLU` or
    `LeakyReLU`. Any other module is called, and so is one with hooks.

    Args:
        norm: the norm, whose running statistics are updated as in a call.
        features: `[N, C]` floats.
        activation: the module that follows, if any.

    >>> import sparselight as sl
    >>> norm, features = torch.nn.BatchNorm1d(1, affine=False), torch.tensor([[1.0], [3.0]])
    >>> sl.nn.apply_batch_norm(norm, features, torch.nn.ReLU()).round().tolist()
    [[0.0], [1.0]]
    """
    if not (_is_plain(norm, nn.BatchNorm1d, nn.SyncBatchNorm) and features.dim() == 2):
        features = norm(features)
    elif activation is not None and _is_plain(activation, nn.ReLU, nn.LeakyReLU):
        return normalize_with(norm, features, getattr(activation, "negative_slope", 0.0))
    else:
        features = normalize_with(norm, features, 1.0)
    return features if activation is None else activation(features)


def normalize_with(norm: Any, features: Tensor, slope: float, synchronized: bool = False) -> Tensor:
    """Batch norm and a leaky ReLU of rows or of a dense grid, with the state of torch's `norm`."""
    check_input(features, norm.num_features)
    if is_exporting() and not norm.training:
        state = (norm.running_mean, norm.running_var, norm.weight, norm.bias)
        return traced_batch_norm(features, *state, norm.eps, slope)
    group = _process_group(norm, synchronized)
    # A lone site has no variance and updates nothing, unless other ranks may add to it.
    momentum = count_batch(norm, group is not None or features.numel() > norm.num_features)
    mean, variance = norm.running_mean, norm.running_var
    if norm.training and not norm.track_running_stats:
        mean = variance = None  # torch's way to freeze the statistics of a built layer
    training = norm.training or mean is None
    if features.dim() > 2 and not training and mean is not None and variance is not None:
        # Torch's backward reads these, and a training pass may update them before it runs.
        mean, variance = mean.clone(), variance.clone()
    arguments = (mean, variance, norm.weight, norm.bias, training, momentum)
    if features.dim() == 2:
        return ops.batch_norm(features, *arguments, norm.eps, negative_slope=slope, group=group)
    if group is not None:
        channels_last = features.movedim(1, -1)
        rows = channels_last.flatten(0, -2)
        rows = ops.batch_norm(rows, *arguments, norm.eps, negative_slope=slope, group=group)
        return rows.view(channels_last.shape).movedim(-1, 1)
    output = functional.batch_norm(features, *arguments, norm.eps)
    return output if slope == 1 else functional.leaky_relu(output, slope, inplace=slope >= 0)


def count_batch(norm: nn.BatchNorm1d, is_counted: bool) -> float:
    """Return the batch's share in the running statistics."""
    momentum, batches = norm.momentum, norm.num_batches_tracked
    if norm.training and norm.track_running_stats and batches is not None and is_counted:
        batches.add_(1)
        if momentum is None:
            return 1 / int(batches)  # the plain average of all batches
    return momentum or 0.0


def _process_group(norm: nn.Module, synchronized: bool) -> Any:
    """The ranks to take the statistics over; None for this process alone."""
    wanted = synchronized or isinstance(norm, nn.SyncBatchNorm)
    if wanted and norm.training and distributed.is_available() and distributed.is_initialized():
        return getattr(norm, "process_group", None) or distributed.group.WORLD
    return None


def _is_plain(module: nn.Module, *classes: type) -> bool:
    return type(module) in classes and not is_hooked_or_patched(module) and not has_global_hooks()
