"""The benchmarks' stand-in for a GPU, for tests of what is pinned, copied and waited for."""

import sys
from pathlib import Path
from unittest import mock

import torch

CUDA = torch.device("cuda", 0)


def pretend_gpu():
    with mock.patch.object(sys, "path", [str(Path(__file__).parent.parent), *sys.path]):
        from benchmarks.pretend_gpu import PretendGpu
    return PretendGpu()
