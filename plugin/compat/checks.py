"""Checks of the stand-ins' arguments.

The other libraries check with `assert`, so their programs catch an `AssertionError`.
"""

import torch
from torch import Tensor


class FailedCheck(ValueError, AssertionError):
    """An argument has a wrong value."""


class FailedTypeCheck(TypeError, AssertionError):
    """An argument has a wrong type."""


def as_coordinates(cells: Tensor, dtype: torch.dtype = torch.int32) -> Tensor:
    """Convert whole numbers to an integer type, or raise where a cast would wrap them around."""
    if cells.numel():
        limits = torch.iinfo(dtype)
        wide = cells.detach() if cells.is_floating_point() else cells.long()
        low, high = (bound.item() for bound in wide.aminmax())
        if not limits.min <= low <= high <= limits.max:
            raise FailedCheck(
                f"coordinates from {low:.0f} to {high:.0f} do not fit {dtype}; they must be "
                "finite, so drop any that are not, subtract an origin, or use larger cells"
            )
    return cells.to(dtype)
