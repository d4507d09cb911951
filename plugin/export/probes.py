"""Random input, to record a graph on and to check it with."""

import numpy as np
import torch
from torch import Tensor

from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.kinds.inputs import InputShape

_WALKS, _SPREAD = 8, 48  # and the side of the cube in which they start


def random_walks(generator: np.random.Generator, dim: int) -> Array:
    """Cells on both sides of zero that have neighbours, however many axes there are."""
    starts = generator.integers(-_SPREAD // 2, _SPREAD // 2, (_WALKS, 1, dim))
    moves = generator.integers(-1, 2, (_WALKS, generator.integers(20, 40), dim))
    cells: Array = starts + moves.cumsum(1)
    return cells.reshape(-1, dim)


def random_sites(
    generator: np.random.Generator, shape: InputShape, samples: list[int], from_zero: bool
) -> tuple[Tensor, Tensor]:
    """Shuffled coordinates and their features, for the samples with these numbers."""
    parts = []
    for sample in samples:
        cells = random_walks(generator, shape.dim)
        if shape.spatial_size is not None or from_zero:
            cells %= shape.spatial_size or _SPREAD
        parts.append(np.insert(np.unique(cells, axis=0), 0, sample, axis=1))
    coords = generator.permutation(np.concatenate(parts))
    features = generator.standard_normal((len(coords), shape.in_channels), np.float32)
    return torch.from_numpy(coords), torch.from_numpy(features)
