"""From a list of samples to a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed

from sparselight.ops import SparseTensor

from .encoders import Encoder
from .samples import Points, Sample
from .transforms import Transform


class Batch(NamedTuple):
    """The network's input, and each sample's class."""

    inputs: SparseTensor
    targets: Tensor


@dataclass(frozen=True)
class Collate:
    """A DataLoader's `collate_fn` for `Sample`s: place them, transform them, and encode them."""

    encoder: Encoder
    transforms: Sequence[Transform] = ()

    def __post_init__(self) -> None:
        # A spawned worker is outside the process group, so the rank is noted here.
        in_group = distributed.is_available() and distributed.is_initialized()
        object.__setattr__(self, "_rank", distributed.get_rank() if in_group else 0)

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        points = self.encoder.place(Points.of(samples))
        if self.transforms:
            # Torch's generator follows the seed, and differs between workers and epochs.
            generator = np.random.default_rng([int(torch.randint(2**62, ())), vars(self)["_rank"]])
            for transform in self.transforms:
                points = transform(points, generator)
        inputs, _ = self.encoder.encode(points)
        return Batch(inputs, torch.tensor([sample.label for sample in samples]))
