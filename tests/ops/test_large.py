import mmap

import pytest
import torch

import sparselight as sl
from helpers import ENGINES, engine
from sparselight import ops

ROWS, CHANNELS = 2**21 + 8, 1024  # just past 2**31 elements


@pytest.fixture
def x():
    """Untouched pages read as zeros and take no memory, so only the last row is real."""
    memory = mmap.mmap(-1, ROWS * CHANNELS * 4, flags=mmap.MAP_PRIVATE)
    features = torch.frombuffer(memory, dtype=torch.float32).view(ROWS, CHANNELS)
    features[-1] = 3
    coords = torch.stack([torch.zeros(ROWS).long(), torch.arange(ROWS)], 1)
    with engine(ENGINES[-1]):
        yield sl.SparseTensor(features, coords)


@pytest.mark.slow
@pytest.mark.large
def test_more_than_two_billion_elements(x):
    weight = torch.ones(1, CHANNELS, 1, requires_grad=True)
    narrow = ops.submanifold_conv(x, weight)
    narrow.features[-1].backward()
    assert narrow.features[-2:].tolist() == [[0], [3 * CHANNELS]]
    assert (weight.grad == 3).all()
    assert (ops.global_max_pool(x) == 3).all()
    torch.testing.assert_close(ops.global_avg_pool(x) * ROWS, torch.full((1, CHANNELS), 3.0))
    torch.testing.assert_close(ops.cpu.moments(x.features)[0] * ROWS, torch.full((CHANNELS,), 3.0))

    wide = ops.submanifold_conv(narrow.detach(), torch.ones(CHANNELS, 1, 1)).features
    assert wide[-2:].unique(dim=1).tolist() == [[0], [3 * CHANNELS]]
