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


class Running(NamedTuple):
    """A batch norm's running statistics, and the share that a batch has in them."""

    mean: Tensor
    variance: Tensor
    batches: Tensor
    momentum: float

    def update(self, mean: Tensor, variance: Tensor, rows: int) -> None:
        """Count a batch of at least two rows, with this mean and biased variance."""
        self.batches.add_(1)
        self.mean.lerp_(mean, self.momentum)
        self.variance.lerp_(variance * (rows / (rows - 1)), self.momentum)
