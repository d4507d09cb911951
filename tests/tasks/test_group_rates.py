"""Schedules when only some layers have a rate, since the optimizer's own is 0."""

from functools import partial

import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR

from sparselight.recipe import RunLength, make_schedule
from sparselight.utils.errors import ConfigError


def scheduled_groups(make_scheduler):
    body, head = (torch.nn.Parameter(torch.zeros(1)) for _ in range(2))
    optimizer = torch.optim.SGD([{"params": [body]}, {"params": [head], "lr": 0.01}], lr=0)
    make_schedule(make_scheduler, optimizer, None, RunLength(total=10, epoch=5, warmup=0))
    return optimizer.param_groups


def test_each_group_starts_at_its_own_rate():
    assert [group["lr"] for group in scheduled_groups(CosineAnnealingLR)] == [0, 0.01]


def test_each_group_peaks_at_its_own_rate():
    groups = scheduled_groups(partial(OneCycleLR, max_lr=0))
    assert [group["max_lr"] for group in groups] == [0, 0.01]


def test_another_peak_cannot_be_scaled():
    with pytest.raises(ConfigError, match="optimizer.lr, which is 0"):
        scheduled_groups(partial(OneCycleLR, max_lr=0.1))
