"""Tests the installed sparselight on this machine's GPU, and then times it.

    python tests/cuda/run_on_gpu.py

Besides the package, it needs only torch, numpy, pytest and hypothesis.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]

# A stage that outruns its seconds fails, which keeps the whole within eight minutes.
STAGES = [
    ("tests", 380, ["pytest", "-q", "-m", "not large", "tests/cuda", "tests/ops"]),
    ("benchmark", 90, ["benchmarks.gpu"]),
]


def main():
    if not torch.cuda.is_available():
        return "torch finds no GPU"
    environment = os.environ | {"SPARSELIGHT_TEST_CUDA": "gpu", "SPARSELIGHT_CUDA_STRICT": "1"}
    for name, seconds, arguments in STAGES:
        start, command = time.monotonic(), [sys.executable, "-m", *arguments]
        try:
            subprocess.run(command, cwd=ROOT, env=environment, timeout=seconds, check=True)
        except subprocess.SubprocessError as error:
            return f"{name} failed: {error}"
        print(f"{name} took {time.monotonic() - start:.0f} s", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
