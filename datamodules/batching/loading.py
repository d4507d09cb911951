"""Which samples make each batch, on each rank, and with what randomness."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from ..core.samples import Array
from .batches import for_task
from .collating import BatchMaker
from .packing import Packer
from .workers import Resources


class Order(NamedTuple):
    """One batch to make."""

    rows: list[int]
    seed: int
    is_filler: bool  # keeps its rank in step with the others, and counts for nothing


class BatchPlanner(DistributedSampler[Order]):
    """Deals an epoch's batches to the ranks: each sample once, and equally many batches to each.

    All that is random follows from the run's seed, the epoch and the batch's place, so a resumed
    run, or one with other workers, sees the same data. Lightning leaves this base class in place.

    Args:
        samples: how many there are.
        batch_size: samples in a batch.
        shuffle: take them in a random order.
        packer: fills batches up to a number of sites, in place of `batch_size`.
        chances: draw an epoch's samples with these probabilities, and not each once.
    """

    def __init__(
        self,
        samples: int,
        batch_size: int,
        shuffle: bool,
        packer: Packer | None = None,
        chances: Array | None = None,
    ) -> None:
        in_group = distributed.is_available() and distributed.is_initialized()
        ranks = (distributed.get_world_size(), distributed.get_rank()) if in_group else (1, 0)
        rows: Any = range(samples)
        super().__init__(rows, *ranks, shuffle, int(os.environ.get("PL_GLOBAL_SEED", 0)))
        self.samples, self.batch_size, self.chances = samples, batch_size, chances
        self.packer = packer
        self.batches = self.packer.count if self.packer else -(-samples // batch_size)

    def __len__(self) -> int:
        return -(-self.batches // self.num_replicas)

    def __iter__(self) -> Iterator[Order]:
        generator = np.random.default_rng([self.seed, self.epoch])
        self.epoch += 1  # for loops that never call `set_epoch`
        if self.packer:
            batches = self.packer.draw(generator)
        else:
            rows = self._rows(generator)
            starts = range(self.batch_size, self.samples, self.batch_size)
            batches = [batch.tolist() for batch in np.split(rows, starts)]
        seeds = generator.integers(2**62, size=len(self) * self.num_replicas).tolist()
        yield from (
            Order(batches[place], seeds[place], False)
            if place < len(batches)
            else Order([0], seeds[place], True)
            for place in range(self.rank, len(seeds), self.num_replicas)
        )

    def _rows(self, generator: np.random.Generator) -> Array:
        if self.chances is not None:
            return generator.choice(self.samples, self.samples, p=self.chances)
        return generator.permutation(self.samples) if self.shuffle else np.arange(self.samples)


class Batches(Dataset[Any]):
    """Makes the batch that an `Order` asks for. With several makers, each gives one vote.

    Attributes:
        most_workers: that `suited_to` may give its loader.
    """

    most_workers = 0

    def __init__(self, samples: Sequence[Any], *makers: BatchMaker) -> None:
        self.samples, self.makers = samples, makers

    def __getitem__(self, order: Order) -> Any:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(order.seed)
            samples = [self.samples[row] for row in order.rows]
            votes = [make(samples) for make in self.makers]
        return for_task([vote.emptied() for vote in votes] if order.is_filler else votes)


def suited_to(device: torch.device, loader: DataLoader[Any], ranks: int = 1) -> DataLoader[Any]:
    """Give a loader the workers that suit this machine, and pinned memory for a CUDA device.

    Copies from pinned memory can overlap. Pinning starts CUDA, so a CPU's run must not ask for it.

    Args:
        ranks: the processes of the run on this machine.
    """
    if device.type == "cuda":
        loader.pin_memory = True
    most = getattr(loader.dataset, "most_workers", 0)
    if workers := most and min(Resources.here(ranks).workers_for(device, len(loader)), most):
        loader.num_workers, loader.prefetch_factor = workers, 2
        loader.multiprocessing_context = "fork"
    return loader
