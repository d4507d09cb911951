"""Where the CUDA kernels run: on a GPU or in the emulator. Unlike the harness, it needs no pytest."""

import os
from contextlib import nullcontext
from unittest import mock

import emulator
import torch

from sparselight.ops.cuda import library
from sparselight.ops.runtime import dispatch

MODE = os.environ.get("SPARSELIGHT_TEST_CUDA")
DEVICE = torch.device("cuda", 0) if MODE == "gpu" else torch.device("cpu")


def start():
    assert MODE in ("emulator", "gpu"), f"SPARSELIGHT_TEST_CUDA is {MODE}, not emulator or gpu"
    os.environ[library.STRICT_VARIABLE] = "1"
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    if MODE == "emulator":
        emulator.install()


def on_device():
    """Use the backend as it ships. A GPU's tensors find it by themselves."""
    if MODE == "gpu":
        return nullcontext()
    return mock.patch.object(dispatch, "default_backend", lambda device: "cuda")
