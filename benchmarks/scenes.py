"""Sites to measure on."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def load(path: Path) -> Tensor:
    """An `.npy` file of `[N, 3]` voxel coordinates, as one sample in the file's row order."""
    return functional.pad(torch.from_numpy(np.load(path)).long(), (1, 0))


def repeat(coords: Tensor, samples: int) -> Tensor:
    """A batch of so many copies of one scene."""
    return torch.cat([functional.pad(coords[:, 1:], (1, 0), value=n) for n in range(samples)])


def generate(side: int = 220) -> Tensor:
    """Rolling ground with clumps of foliage, about two sites a column, in sweeps as a scanner's."""
    generator = torch.Generator().manual_seed(0)
    ground = torch.rand(4 * side**2, 2, generator=generator) * side
    trees = torch.rand(side**2 // 300, 1, 2, generator=generator) * side
    spread = torch.randn(len(trees), 450, 3, generator=generator) * 2.5
    flat = torch.cat([ground, (trees + spread[..., :2]).flatten(0, 1)]).clamp(0, side - 1)
    lift = torch.cat([torch.zeros(len(ground)), (12 + spread[..., 2]).flatten().clamp(min=0)])
    height = 10 + 5 * (flat / 17).sin().sum(1) + lift
    cells = torch.column_stack([flat, height]).long().unique(dim=0)
    sweep = (cells[:, 1] + cells[:, 0] // 7) * side + cells[:, 0]
    return functional.pad(cells[sweep.argsort(stable=True)], (1, 0))
