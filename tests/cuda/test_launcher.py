"""The launcher, against the stand-in driver."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from unittest import mock

import emulator
import pytest
import torch
from cuda_harness import DEVICE, fresh_device, needs_emulator

from helpers import assert_close
from sparselight.ops import cuda, reference
from sparselight.ops.cuda import compiler, driver, library
from sparselight.ops.cuda.variants import Variant

pytestmark = needs_emulator

NORMALIZATION = Variant("normalization")


def test_the_current_stream_reaches_the_driver(monkeypatch):
    cuda.moments(torch.ones(2, 1))
    monkeypatch.setattr(driver, "current_stream", lambda device: 0x7654_3210_0000)
    cuda.moments(torch.ones(2, 1))
    assert ctypes.c_void_p.in_dll(emulator.stand_in(), "last_stream").value == 0x7654_3210_0000


def test_threads_without_a_context_share_one_compilation(monkeypatch):
    loaded, image_of = [], compiler.image_of
    monkeypatch.setattr(compiler, "image_of", lambda *key: loaded.append(key) or image_of(*key))
    x = torch.randn(50, 3)
    with fresh_device(), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(cuda.moments, [x] * 8))
    assert loaded == [(NORMALIZATION, 80)]
    for result in results:
        assert_close(torch.stack(result), torch.stack(reference.moments(x)))


def normalize(features, result, rows=2):
    norm = (torch.zeros(1), torch.ones(1), None, None, 0.0, 1.0)
    fields = (features, rows, 1, 1, 2, *norm, None, 1.0, result)
    library.load(NORMALIZATION, DEVICE).launch("normalize", 1, *fields)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(2), torch.ones(2), 2**63), struct.error, "too large|range|format requires"),
        ((torch.ones(2), torch.ones(2).half()), TypeError, "of torch.float32, got torch.float16"),
        ((torch.ones(2, device="meta"), torch.ones(2)), ValueError, "got meta"),
    ],
)
def test_a_bad_launch_raises_and_leaves_no_context(arguments, error, message):
    with pytest.raises(error, match=message):
        normalize(*arguments)
    assert emulator.stand_in().context_depth() == 0


@pytest.mark.parametrize(
    "features", [torch.arange(3.0)[1:], torch.tensor([1.0, 9, 2])[::2], torch.tensor([1, 2]).half()]
)
def test_an_input_of_another_form_is_copied(features):
    result = torch.zeros(2)
    normalize(features, result)
    assert result.tolist() == [1, 2]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("out of memory"),
        RuntimeError("CUDA error: device-side assert triggered"),
        RuntimeError("called a synchronizing CUDA operation"),
    ],
)
def test_an_error_that_is_not_the_kernels_condemns_no_family(monkeypatch, error):
    monkeypatch.delenv(library.STRICT_VARIABLE)
    with fresh_device():
        failing = mock.patch.object(driver.Module, "launch", side_effect=error)
        with failing, pytest.raises(type(error), match=str(error)):
            library.load(NORMALIZATION, DEVICE)
        assert library.load(NORMALIZATION, DEVICE) is not None


def test_a_trial_may_wait_under_torchs_sync_debug_mode(monkeypatch):
    modes, seen = [2], []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: modes[-1])
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", modes.append)
    monkeypatch.setattr(library, "_trial", lambda *_: seen.append(modes[-1]))
    with fresh_device():
        library.load(NORMALIZATION, DEVICE)
    assert (seen, modes[-1]) == ([0], 2)


@contextmanager
def capturing():
    with (
        mock.patch.object(driver, "current_stream", lambda number: 7),
        mock.patch.object(torch.cuda, "device", lambda device: nullcontext()),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: True),
    ):
        yield


def test_a_first_use_in_a_capture_says_what_to_do_and_condemns_no_family(monkeypatch):
    monkeypatch.delenv(library.STRICT_VARIABLE)
    with fresh_device():
        with capturing(), pytest.raises(RuntimeError, match="once before the capture"):
            cuda.moments(torch.ones(2, 1))
        assert library.load(NORMALIZATION, DEVICE) is not None


def test_each_stream_has_its_own_counters_and_a_graph_shares_none(monkeypatch):
    x = torch.randn(900, 3)
    expected = torch.stack(reference.moments(x))
    cuda.moments(x)
    monkeypatch.setattr(driver, "_counters", {})
    with capturing():
        assert_close(torch.stack(cuda.moments(x)), expected)
    assert not driver._counters
    monkeypatch.setattr(driver, "is_capturing", lambda device: False)
    for stream in (0, 7, 0):
        monkeypatch.setattr(driver, "current_stream", lambda number, stream=stream: stream)
        assert_close(torch.stack(cuda.moments(x)), expected)
    assert len(set(driver._counters.values())) == 2
    assert {ctypes.c_uint.from_address(at).value for at in driver._counters.values()} == {0}
