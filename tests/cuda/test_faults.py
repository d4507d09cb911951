"""Faults planted in the real kernels: the emulator exposes them, and the backend survives them."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import emulator
import pytest
from cuda_harness import (
    DEVICE,
    FAMILIES,
    assert_step_is_right,
    fresh_device,
    model_and_input,
    needs_emulator,
    needs_kernels,
    on_device,
    training_step,
)

from sparselight.ops.cuda import compiler, library
from sparselight.ops.cuda.variants import Variant

CONVOLUTION = Variant("convolution", tile=32, height=128, depth=4)
TURING = 75
COPY = "ptx::cp_async(target, source, present ? CHUNK_BYTES : 0);"
BARRIER = "ptx::cp_async_wait<STAGES - 2>();\n    __syncthreads();"
TURINGS_BARRIER = "values[number];\n    }\n    __syncthreads();"

WRONG_RESULTS = {
    "kernel_map": ("ALL_LANES, entry >= 0)", "ALL_LANES, entry > 0)"),
    "convolution": ("product.sums[i][j] += bias", "product.sums[i][j] -= bias"),
    "weight_grad": ("input_step] = sum", "input_step] = -sum"),
    "depthwise": ("sums[i] += values[i] * grads[i]", "sums[i] = values[i] * grads[i]"),
    "pooling": ("!(value <= values[i])", "!(value < values[i])"),
    "normalization": ("grad : grad * slope", "grad : grad * slope * slope"),
    "local_response": ("direct - 2 *", "direct - 1 *"),
}


@pytest.fixture
def plant(tmp_path, monkeypatch):
    sources = shutil.copytree(compiler.SOURCES, tmp_path / "kernels")
    monkeypatch.setattr(compiler, "SOURCES", sources)

    def replace(name, old, new):
        text = (sources / name).read_text()
        assert text.count(old) == 1
        (sources / name).write_text(text.replace(old, new))

    with fresh_device(), on_device():
        yield replace


@needs_emulator
@pytest.mark.parametrize(
    ("name", "old", "new", "architecture"),
    [
        ("pipeline.cuh", BARRIER, BARRIER.replace("__syncthreads();", ""), 80),
        ("pipeline.cuh", TURINGS_BARRIER, TURINGS_BARRIER.replace("__syncthreads();", ""), TURING),
        ("pipeline.cuh", "ptx::cp_async_wait<STAGES - 2>();", "", 80),
        ("pipeline.cuh", "wait<STAGES - 2>", "wait<STAGES - 1>", 80),
        ("pipeline.cuh", COPY, f"if (present) {COPY}", 80),
        ("ordered_sum.cuh", "limit) == limit", "limit) == 0", 80),
    ],
    ids=[
        "missing barrier",
        "missing barrier on Turing",
        "missing copy wait",
        "short copy wait",
        "uninitialised shared memory",
        "a sum before its parts",
    ],
)
def test_the_emulator_exposes(plant, name, old, new, architecture):
    plant(name, old, new)
    with fresh_device(architecture), pytest.raises(RuntimeError, match="differs from the ref"):
        library.load(CONVOLUTION, DEVICE)


@needs_emulator
@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        (BARRIER, BARRIER.replace("__sync", "if (threadIdx.x) __sync"), "only some threads"),
        ("Chunk*>(first)), pitch", "Chunk*>(first + 1)), pitch", "misaligned"),
    ],
)
def test_the_emulator_refuses(plant, capfd, old, new, report):
    plant("pipeline.cuh", old, new)
    with pytest.raises(RuntimeError, match="CUDA_ERROR_LAUNCH_FAILED"):
        library.load(CONVOLUTION, DEVICE)
    assert report in capfd.readouterr().err


@needs_emulator
@pytest.mark.skipif(not emulator.IS_SANITIZED, reason="needs AddressSanitizer")
def test_a_read_out_of_bounds_that_changes_no_result_is_caught(plant):
    plant("convolution.cu", "a.bias && channel < channels ?", "a.bias && channels ?")
    code = f"""
import pathlib, torch, emulator
from sparselight.ops.cuda import compiler, library, variants
emulator.install()
torch.backends.cudnn.conv.fp32_precision = "ieee"
compiler.SOURCES = pathlib.Path({str(compiler.SOURCES)!r})
library.load(variants.{CONVOLUTION!r}, torch.device("cpu"))
"""
    options = {"cwd": Path(__file__).parent, "capture_output": True, "text": True}
    report = subprocess.run([sys.executable, "-c", code], **options).stderr
    assert "heap-buffer-overflow" in report
    assert "convolution.cu" in report


@needs_emulator
def test_a_wrong_kernel_does_not_spoil_the_counters_of_later_ones(plant):
    right, wrong = "atomicInc(counter, limit)", "atomicInc(counter, 99) + 99"
    plant("ordered_sum.cuh", right, wrong)
    with pytest.raises(RuntimeError, match="differs from the reference"):
        library.load(CONVOLUTION, DEVICE)
    plant("ordered_sum.cuh", wrong, right)
    assert library.load(CONVOLUTION, DEVICE)


@needs_kernels
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("fault", ["does not compile", "disagrees"])
def test_the_reference_stands_in_for_a_family_that(plant, monkeypatch, family, fault):
    old, new = WRONG_RESULTS[family]
    plant(f"{family}.cu", old, new if fault == "disagrees" else "nonsense")
    reason = "differs from the reference" if fault == "disagrees" else "nonsense"
    with pytest.raises(RuntimeError, match=f"(?s)CUDA {family} kernels cannot be used.*{reason}"):
        training_step(*model_and_input(DEVICE))

    monkeypatch.delitem(os.environ, library.STRICT_VARIABLE)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_step_is_right(training_step(*model_and_input(DEVICE)))
    (message,) = (str(w.message) for w in caught if "sparselight" in str(w.message))
    assert reason in message
    assert list(library.failures(DEVICE)) == [family]
