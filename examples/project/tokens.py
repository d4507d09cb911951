"""A Dataset with several targets at each point: rings and discs that lie on a table."""

import numpy as np
from torch.utils.data import Dataset

from sparselight.datamodules import Instances, Sample, Vectors


class Tokens(Dataset[Sample]):
    def __init__(self, count: int, seed: int) -> None:
        self.count, self.seed = count, seed

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Sample:
        generator = np.random.default_rng([self.seed, index])
        token = np.repeat(np.arange(4), 100)
        centres = np.array([[0, 0], [0, 14], [14, 0], [14, 14]]) + generator.uniform(-2, 2, (4, 2))
        is_disc = generator.integers(2, size=4)[token]
        radii = 4 * np.where(is_disc, np.sqrt(generator.random(len(token))), 1)
        angles = generator.uniform(0, 2 * np.pi, len(token))
        outwards = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        targets = {"offset": Vectors(-outwards), "token": Instances(token + 1)}
        return Sample(centres[token] + outwards, is_disc, targets=targets)
