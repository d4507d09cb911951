from unittest import mock

import pytest
import torch

from sparselight.datamodules import Pendigits, transforms
from sparselight.datamodules.batching.loading import BatchPlanner


def planner(rank, *arguments):
    group = {"is_initialized": lambda: True, "get_world_size": lambda: 2, "get_rank": lambda: rank}
    with mock.patch.multiple(torch.distributed, **group):
        return BatchPlanner(*arguments)


@pytest.mark.parametrize(("samples", "batch_size"), [(5, 2), (5, 9), (8, 2)])
def test_ranks_get_each_sample_once_and_equally_many_batches(samples, batch_size):
    orders = [list(planner(rank, samples, batch_size, True)) for rank in range(2)]
    assert len(orders[0]) == len(orders[1])
    assert sorted(row for own in orders for o in own if not o.is_filler for row in o.rows) == list(
        range(samples)
    )


def test_random_streams_differ_between_ranks_and_epochs_and_repeat():
    def seeds():
        planners = [planner(rank, 8, 2, True) for rank in range(2)]
        return [order.seed for _ in range(2) for own in planners for order in own]

    assert seeds() == seeds()
    assert len(set(seeds())) == 8


def test_workers_do_not_change_the_batches():
    def two_epochs(workers):
        data = Pendigits(
            transforms=[transforms.Jitter(1)], num_workers=workers, val_fraction=0.99, batch_size=40
        )
        loader = data.train_dataloader()
        return [batch.inputs.to_dense() for _ in range(2) for batch in loader]

    alone = two_epochs(0)
    assert all(map(torch.equal, alone, two_epochs(2)))
    assert not torch.equal(alone[0], alone[2])
