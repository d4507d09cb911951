"""Drawing noise."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .errors import DataError


def check_distribution(name: str) -> str:
    if name not in ("normal", "uniform"):
        raise DataError(f"unknown distribution {name!r}; expected normal or uniform")
    return name


def sample_noise(
    shape: Sequence[int], distribution: str = "normal", generator: torch.Generator | None = None
) -> Tensor:
    """Draw float32 noise on the CPU.

    Args:
        shape: of the result.
        distribution: standard `normal`, or `uniform` from -1 to 1.
        generator: draws from this, and not from torch's global one.

    >>> sample_noise((2, 3), "uniform").shape
    torch.Size([2, 3])
    """
    noise = torch.empty(tuple(shape))
    if check_distribution(distribution) == "uniform":
        return noise.uniform_(-1, 1, generator=generator)
    return noise.normal_(generator=generator)
