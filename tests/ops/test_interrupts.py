"""Ctrl-C always arrives as KeyboardInterrupt."""

import sys

import pytest
import torch

import sparselight as sl
from helpers import CUDA_MODE, run_python
from sparselight import ops

pytestmark = pytest.mark.skipif(bool(CUDA_MODE), reason="it is about the CPU backend")

# Small scenes, so that most moments fall near a native call. Results pass 1 MiB and are recycled.
LOOP = """
import _thread, os, random, signal, time
import torch, sparselight as sl

signal.signal(signal.SIGINT, signal.default_int_handler)
random.seed(0)
torch.manual_seed(0)
network = sl.nn.Sequential(
    sl.nn.SubmanifoldConv(2, 128, dim=2), sl.nn.BatchNorm(128), sl.nn.Conv(128, 2, 2, 2, dim=2)
)

def step():
    x = sl.SparseTensor.from_dense(torch.randn(1, 2, 70, 70) * (torch.rand(70, 70) < 0.5))
    network(x).features.sum().backward()

def interrupt(delay, sent):
    time.sleep(delay)
    os.kill(os.getpid(), signal.SIGINT)
    sent.append(True)

step()
caught = 0
for _ in range(200):
    try:
        # Not a threading.Thread, whose own locks an interrupt can break.
        _thread.start_new_thread(interrupt, (random.uniform(0, 0.02), sent := []))
        while not sent:
            step()
        time.sleep(0.2)
    except KeyboardInterrupt:
        caught += 1
step()
print(caught)
"""


def test_200_interrupts_at_random_moments_are_all_raised():
    assert run_python(LOOP).split() == ["200"]


def test_freeing_a_batch_runs_no_python_code():
    """An interrupt that lands in a finalizer is thrown away."""
    x = sl.SparseTensor.from_dense(torch.ones(1, 1, 64, 64))
    target = sl.SparseTensor.from_dense(torch.ones(1, 1, 64, 64))
    y = ops.conv(x, torch.ones(64, 1, 1, 1), target=target)
    assert y.features.nbytes >= 2**20
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    del y, target
    sys.setprofile(None)
    assert called == []
    assert not x._sites._other_maps


def test_a_large_result_is_recycled_only_once_nothing_views_it():
    def result(value):
        features = torch.full((4096, 64), value)
        return ops.batch_norm(features, torch.zeros(64), torch.ones(64), eps=1e-12)

    first = result(1.0)
    address, view = first.data_ptr(), first[5:].numpy()
    del first
    second = result(2.0)
    assert (view == 1).all()
    del view
    assert result(3.0).data_ptr() == address != second.data_ptr()
