"""The launcher, against the stand-in driver."""

import ctypes
import struct
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize(
    ("name", "field", "error", "message"),
    [
        ("missing", 0, RuntimeError, "cuModuleGetFunction failed with CUDA_ERROR_NOT_FOUND"),
        ("normalize", 2**63, struct.error, "int too large|out of range|format requires"),
        ("normalize", 1, TypeError, "takes the fields pqqqqppppddp, got q"),
        ("normalize", torch.ones(2, 2).T, ValueError, "contiguous"),
        ("normalize", torch.ones(2, device="meta"), ValueError, "got meta"),
    ],
)
def test_a_bad_launch_raises_and_leaves_no_context(name, field, error, message):
    with pytest.raises(error, match=message):
        library.load(NORMALIZATION, DEVICE).launch(name, 1, field)
    assert emulator.stand_in().context_depth() == 0


def test_running_out_of_memory_condemns_no_family(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.delenv(library.STRICT_VARIABLE)
    with fresh_device():
        with monkeypatch.context() as patch:
            patch.setattr(driver.Module, "launch", exhausted)
            with pytest.raises(torch.OutOfMemoryError):
                library.load(NORMALIZATION, DEVICE)
        assert library.load(NORMALIZATION, DEVICE) is not None
