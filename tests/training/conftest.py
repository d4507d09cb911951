import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sparselight.cli import main

SHORT = [
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
    "trainer.limit_train_batches=3",
    "trainer.limit_val_batches=2",
    "trainer.limit_test_batches=2",
    "trainer.enable_progress_bar=false",
]
TINY = ["network.width=4", "network.depth=1", *SHORT]
PROJECT = Path(__file__).parent / "project"


@pytest.fixture(autouse=True)
def _contained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")


@pytest.fixture
def train(tmp_path):
    """Run `sparselight train` briefly; gives the run's folder and metrics."""

    def run(*overrides, name="run", tiny=True):
        folder = tmp_path / name
        assert (
            main(["train", *(TINY if tiny else SHORT), f"hydra.run.dir={folder}", *overrides]) == 0
        )
        return folder, json.loads((folder / "metrics.json").read_text())

    return run


@pytest.fixture
def start():
    """Start `sparselight train` as a user's shell does, with the callbacks of `faults.py` at hand."""
    started = []

    def start_process(*overrides, launcher=(), tiny=True):
        extras = [
            "+callbacks.fault._target_=faults.Fault",
            "+callbacks.witness._target_=faults.Witness",
        ]
        options = [*TINY, "--config-dir", PROJECT, *extras] if tiny else []
        command = [sys.executable, *launcher, "-m", "sparselight", "train", *options, *overrides]
        started.append(
            subprocess.Popen(
                list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
        )
        return started[-1]

    yield start_process
    for process in started:
        process.kill()


@pytest.fixture
def shell(start):
    def run(*overrides, status=0, **options):
        process = start(*overrides, **options)
        output = process.communicate(timeout=240)[0]
        assert process.returncode == status or (status is None and process.returncode), output[
            -4000:
        ]
        return output

    return run


@pytest.fixture
def own_data():
    return ["--config-dir", str(PROJECT), "~data", "+data._target_=their_data.Lines"]


@pytest.fixture
def tiles(tmp_path):
    """Two classified LAS tiles, named as the aerial experiment expects."""
    import laspy

    generator = np.random.default_rng(0)
    (tmp_path / "tiles").mkdir()
    for name in ("a_77050.las", "b_77060.laz"):
        las = laspy.create(point_format=3)
        las.header.offsets = (770500, 6277550, 0)
        classes = generator.choice([1, 2, 5, 6], 600)
        las.x, las.y = (generator.uniform(0, 9, (600, 2)) + las.header.offsets[:2]).T
        las.z, las.classification, las.intensity = classes * 1.0, classes, np.arange(600)
        las.write(tmp_path / "tiles" / name)
    return tmp_path / "tiles"
