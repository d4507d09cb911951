"""Whole training steps, with every tensor on the device."""

import os
from pathlib import Path

import pytest
import torch
from cuda_harness import (
    DEVICE,
    FAMILIES,
    assert_step_is_right,
    fresh_device,
    model_and_input,
    needs_gpu,
    needs_kernels,
    on_device,
    training_step,
)

from helpers import run_python
from sparselight.ops.cuda import library

pytestmark = needs_kernels


@pytest.fixture(autouse=True)
def _on_device():
    with on_device():
        yield


def test_a_step_uses_every_family_and_repeats_exactly():
    with fresh_device():
        first, second = (training_step(*model_and_input(DEVICE)) for _ in range(2))
        assert sorted({variant.family for variant, _ in library._trusted}) == FAMILIES
    assert_step_is_right(first)
    assert all(map(torch.equal, first, second))


def test_self_checks_leave_the_random_state_alone():
    with fresh_device():
        model, x = model_and_input(DEVICE)
        before = torch.get_rng_state()
        training_step(model, x)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.bfloat16, 8e-2)])
def test_autocast(dtype, tolerance):
    if DEVICE.type == "cuda" and dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported():
        pytest.skip("torch has no bfloat16 on this GPU")
    model, x = model_and_input(DEVICE)
    with fresh_device(), torch.autocast(DEVICE.type, dtype):
        output, *grads = training_step(model, x)
    assert output.dtype == dtype
    assert {grad.dtype for grad in grads} == {torch.float32}
    assert_step_is_right([output, *grads], tolerance)


def test_backward_in_a_fresh_process_with_a_warm_cache(tmp_path):
    code = """
import sys, cuda_harness as harness
harness.start()
if sys.argv[1] == "warm":
    harness.compiler.compile_variant = None
with harness.on_device():
    results = harness.training_step(*harness.model_and_input(harness.DEVICE))
harness.assert_step_is_right(results)
"""
    here = Path(__file__).parent
    paths = os.pathsep.join([str(here), str(here.parent), os.environ.get("PYTHONPATH", "")])
    for cache in ("cold", "warm"):
        run_python(code, cache, env=os.environ | {"XDG_CACHE_HOME": tmp_path, "PYTHONPATH": paths})
    assert len(list(tmp_path.glob("sparselight/*.kernel"))) >= len(FAMILIES)


@needs_gpu
def test_kernels_queue_on_the_current_stream():
    model, x = model_and_input(DEVICE)
    training_step(model, x)
    late = torch.zeros_like(x.features)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream would read the zeros
        late.copy_(x.features.detach())
        results = training_step(model, x.with_features(late.requires_grad_()))
    torch.cuda.synchronize()
    assert_step_is_right(results)


@needs_gpu
def test_a_step_on_cached_maps_never_waits_for_the_gpu():
    model, x = model_and_input(DEVICE)
    training_step(model, x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = training_step(model, x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_step_is_right(results)


@needs_gpu
def test_a_gpu_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert_step_is_right(training_step(*model_and_input("cuda:1")))
    assert torch.cuda.current_device() == 0
