"""What a training step of the packaged U-Net asks of a GPU.

A small scene has the launches and waits of a large one.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from cuda_harness import needs_emulator

ROOT = Path(__file__).parents[2]
LIMITS = {"synchronisations": 6, "ddp_synchronisations": 2, "launches": 450}
# Less than these would mean that the counter misses something: the guard reads a value, and each of
# 35 convolutions runs forward and backward.
FLOORS = {"synchronisations": 1, "ddp_synchronisations": 0, "launches": 100}


@needs_emulator
def test_a_training_step_keeps_within_its_limits(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import scenes

    np.save(tmp_path / "scene.npy", scenes.generate(40)[:, 1:].numpy())
    finished = subprocess.run(
        [sys.executable, "-m", "benchmarks.cuda_counts", tmp_path / "scene.npy", "--details"],
        cwd=ROOT,
        # The sanitizers would only slow it down.
        env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    counts = json.loads(finished.stdout)
    assert counts.keys() == LIMITS.keys()
    beyond = {key: n for key, n in counts.items() if not FLOORS[key] <= n <= LIMITS[key]}
    assert not beyond, finished.stderr
