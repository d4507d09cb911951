"""What follows a kernel's main work, in plain torch. Fused kernels do the same by themselves."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional


def finish_in_place(values: Tensor, residual: Tensor | None, slope: float) -> Tensor:
    """Overwrite `values` with `leaky_relu(values + residual, slope)`."""
    if residual is not None:
        values.add_(residual)
    if slope == 1:
        return values
    return values.relu_() if slope == 0 else functional.leaky_relu_(values, slope)


def update_running(
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    rows: int,
    momentum: float,
) -> None:
    """Move the running statistics towards the mean and the unbiased variance of `rows` rows."""
    if running_mean is None or running_var is None or rows < 2:
        return
    unbiased = variance * (rows / (rows - 1))
    for running, new in ((running_mean, mean), (running_var, unbiased)):
        running.lerp_(new if new.dtype is running.dtype else new.to(running.dtype), momentum)


class Running(NamedTuple):
    """A batch norm's running statistics, and the share that a batch has in them."""

    mean: Tensor
    variance: Tensor
    batches: Tensor
    momentum: float

    def update(self, mean: Tensor, variance: Tensor, rows: int) -> None:
        """Count a batch of at least two rows, with this mean and biased variance."""
        self.batches.add_(1)
        update_running(self.mean, self.variance, mean, variance, rows, self.momentum)
