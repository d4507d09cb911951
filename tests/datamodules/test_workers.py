"""`num_workers=auto`."""

import pytest
import torch
from torch.utils.data import DataLoader

from sparselight.datamodules import DataError, Datasets, Pendigits, StrokeEncoder, transforms
from sparselight.datamodules.batching.loading import suited_to
from sparselight.datamodules.batching.workers import Resources

CPU, GPU = torch.device("cpu"), torch.device("cuda")
PLENTY = 2**36


@pytest.mark.parametrize(
    ("machine", "device", "batches", "expected"),
    [
        (Resources(2, 2, PLENTY), CPU, 100, 0),
        (Resources(4, 4, PLENTY), CPU, 100, 0),
        (Resources(8, 4, PLENTY), CPU, 100, 1),
        (Resources(16, 16, PLENTY), CPU, 100, 4),
        (Resources(64, 1, PLENTY), CPU, 100, 0),  # one of many trials
        (Resources(2, 2, PLENTY), GPU, 100, 1),
        (Resources(0, 1, PLENTY), GPU, 100, 0),  # more ranks than cores
        (Resources(64, 32, PLENTY), GPU, 100, 8),
        (Resources(64, 32, PLENTY), GPU, 9, 2),
        (Resources(64, 32, 2**26), GPU, 100, 0),  # a container's default
    ],
)
def test_the_choice(machine, device, batches, expected):
    assert machine.workers_for(device, batches) == expected


def test_ranks_share_the_machine(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 32)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr("sys.platform", "linux")
    assert [Resources.here(ranks).cores for ranks in (1, 4)] == [12, 8]
    monkeypatch.setattr("sys.platform", "darwin")
    assert Resources.here(1).workers_for(GPU, 100) == 0


@pytest.fixture
def workers(monkeypatch):
    monkeypatch.setattr(Resources, "here", lambda ranks: Resources(16, 16, PLENTY))
    return lambda loader: suited_to(CPU, loader).num_workers


def test_only_auto_is_chosen_for_and_scoring_gets_fewer(workers):
    data = Pendigits(transforms=[transforms.Jitter(1)])
    assert workers(data.train_dataloader()) == 4
    assert workers(data.test_dataloader()) == 2
    assert [workers(Pendigits(num_workers=n).train_dataloader()) for n in (0, 1)] == [0, 1]
    assert workers(DataLoader(range(1000))) == 0


def test_a_users_code_stays_in_the_training_process(workers):
    class Mine(Pendigits):
        pass

    own_samples = Datasets(Pendigits().splits.train, 10, encoder=StrokeEncoder())
    for data in (Pendigits(transforms=[lambda points, _: points]), Mine(), own_samples):
        assert workers(data.train_dataloader()) == 0


def test_another_word_is_refused():
    with pytest.raises(DataError, match="auto or a whole number, got 'all'"):
        Pendigits(num_workers="all")
