"""A Dataset of one's own: arcs that turn left or right."""

import numpy as np
from torch.utils.data import Dataset

from sparselight.datamodules import Sample


class Arcs(Dataset[Sample]):
    def __init__(self, count: int, seed: int) -> None:
        self.starts = np.random.default_rng(seed).uniform(0, 2 * np.pi, count)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> Sample:
        turns_right = index % 2
        angles = self.starts[index] + np.linspace(0, -3 if turns_right else 3, 12)
        return Sample(np.column_stack([np.cos(angles), np.sin(angles)]), turns_right)
