"""Rotary positions."""

import torch
from torch import Tensor
from torch.nn import functional


def rotary(values: Tensor, positions: Tensor, base: float = 100.0) -> Tensor:
    """Rotate queries or keys by their positions, so that their products depend on the offset alone.

    Channels `i` and `i + width / 2` form a pair, which turns as a point in the plane does. Each
    axis gets the next `n = width / 2 // D` pairs, and the `j`th of them turns by
    `position / base ** (j / n)` radians. Any pairs that are left over stay as they are.

    Args:
        values: `[..., width]` floats. The width is even, and at least `2 * D`.
        positions: `[..., D]` numbers, whose leading axes broadcast to those of `values`.
        base: the greater it is, the slower the slowest pair turns.

    Returns:
        A tensor of the shape and type of `values`.

    >>> rotary(torch.tensor([[1.0, 0.0]]), torch.tensor([[torch.pi / 6]]))
    tensor([[0.8660, 0.5000]])
    """
    width, dim = values.shape[-1], positions.shape[-1]
    check_rotary_width(width, dim)
    each, unused = divmod(width // 2, dim)
    dtype = torch.promote_types(values.dtype, torch.float32)  # 16 bits cannot hold the angles
    frequencies = base ** -(torch.arange(each, dtype=dtype, device=values.device) / each)
    angles = functional.pad((positions.to(dtype)[..., None] * frequencies).flatten(-2), (0, unused))
    cos, sin = angles.cos(), angles.sin()
    partners = torch.cat(values.chunk(2, -1)[::-1], -1)
    turned = values * torch.cat([cos, cos], -1) + partners * torch.cat([-sin, sin], -1)
    return turned.to(values.dtype)


def check_rotary_width(width: int, dim: int) -> None:
    if width % 2 or width < 2 * dim:
        raise ValueError(
            "rotary positions need heads of an even width, with two channels for each axis; "
            f"got a width of {width}" + (f" for {dim} axes" if dim > 1 else "")
        )
