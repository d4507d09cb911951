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

CONVOLUTION = Variant("convolution", tile=32)
COPY = "ptx::cp_async(target, present ? source : matrix, present ? CHUNK_BYTES : 0);"

WRONG_RESULTS = {
    "kernel_map": (
        "a.pairs_before(offset, begin)) << bit",
        "a.pairs_before(offset, 0) + 999) << bit",
    ),
    "convolution": ("product.sums[i][j] += bias", "product.sums[i][j] -= bias"),
    "weight_grad": ("row[input] = product", "row[input] = -product"),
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
    ("old", "new"),
    [
        pytest.param("__syncthreads();", "", id="missing barrier"),
        pytest.param("ptx::cp_async_wait<STAGES - 2>();", "", id="missing copy wait"),
        pytest.param("wait<STAGES - 2>", "wait<STAGES - 1>", id="short copy wait"),
        pytest.param(COPY, f"if (present) {COPY}", id="uninitialised shared memory"),
    ],
)
def test_the_emulator_exposes(plant, old, new):
    plant("pipeline.cuh", old, new)
    with pytest.raises(RuntimeError, match="differs from the reference backend's by nan"):
        library.load(CONVOLUTION, DEVICE)


@needs_emulator
@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        ("__syncthreads();", "if (threadIdx.x) __syncthreads();", "only some threads reached"),
        ("top(matrix + first)", "top(matrix + first + 1)", "misaligned"),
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
    plant("convolution.cu", "a.bias && j < channels ?", "a.bias ?")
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
