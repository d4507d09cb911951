"""Turning the tests on the CUDA backend, on a GPU or in the emulator."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from unittest import mock

import cuda_target
import pytest
import torch

import sparselight as sl
from helpers import CUDA_MODE, DEVICE, assert_close, engine, random_sparse
from sparselight import nn
from sparselight.ops.cuda import compiler, driver, library

FAMILIES = sorted(path.stem for path in compiler.SOURCES.glob("*.cu"))

needs_kernels = pytest.mark.skipif(not CUDA_MODE, reason="see make test-emulated and test-gpu")
needs_emulator = pytest.mark.skipif(CUDA_MODE != "emulator", reason="see make test-emulated")
needs_gpu = pytest.mark.skipif(CUDA_MODE != "gpu", reason="see make test-gpu")


def start():
    cuda_target.start()
    # The dense oracles then use plain sums, whatever algorithm cuDNN would choose.
    torch.backends.cudnn.enabled = False


def exit_if_the_gpu_is_lost():
    """After an illegal access every CUDA call fails. xdist replaces a worker that exits."""
    try:
        torch.cuda.synchronize()
    except RuntimeError as error:
        print(f"\nThis process can no longer use the GPU: {error}", file=sys.__stderr__, flush=True)
        os._exit(1)


def use_empty_cache():
    """Returns the function that removes it."""
    folder = os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()
    return lambda: shutil.rmtree(folder)


@contextmanager
def fresh_device(architecture=None):
    """As if nothing had been loaded or checked yet. The emulator can be any architecture."""
    architecture = architecture or driver.architecture(DEVICE)
    with (
        mock.patch.object(driver, "_architecture", lambda number: architecture),
        mock.patch.object(library, "_trusted", {}),
        mock.patch.object(library, "_failures", {}),
    ):
        yield


@contextmanager
def on_device():
    """Use the backend as it ships. A GPU's tensors find it by themselves."""
    with nullcontext() if CUDA_MODE == "gpu" else engine("cuda"):
        yield


def model_and_input(device, dtype=torch.float32):
    """A network that needs every family of kernels. It is smooth, so rounding cannot flip a kink."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.MaxPool(2, 1), nn.SubmanifoldConv(3, 16, dim=2, bias=False), nn.BatchNorm(16),
        nn.SubmanifoldConv(16, 16, dim=2, groups=16), nn.LocalResponseNorm(3, alpha=0.5),
        nn.Conv(16, 24, 3, 2, dim=2, groups=2), nn.ConvTranspose(24, 8, 3, 2, dim=2),
        nn.AvgPool(2), nn.GlobalAvgPool(),
    )  # fmt: skip
    x = random_sparse((14, 14), 3)
    # Distinct values that bfloat16 holds exactly, so that each maximum is beyond doubt.
    values = torch.stack([torch.randperm(len(x.coords)) for _ in range(3)], 1) / 64 - 1
    features = values.to(device, dtype).requires_grad_()
    return model.to(device, dtype), sl.SparseTensor(features, x.coords.to(device), 14, 2)


def training_step(model, x):
    output = model(x)
    return output, *torch.autograd.grad(output.square().sum(), [x.features, *model.parameters()])


def assert_step_is_right(results, tolerance=2e-4):
    with sl.backend("reference"):
        expected = training_step(*model_and_input("cpu", torch.float64))
    for ours, theirs in zip(results, expected, strict=True):
        scale = theirs.abs().max()
        assert_close(ours.cpu() / scale, theirs / scale, tolerance)
