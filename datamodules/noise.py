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
    """Standard normal noise, or noise that is uniform from -1 to 1."""
    noise = torch.empty(tuple(shape))
    if check_distribution(distribution) == "uniform":
        return noise.uniform_(-1, 1, generator=generator)
    return noise.normal_(generator=generator)
