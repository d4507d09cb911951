"""Fixtures for the tests that train or run a command. Their folders' `conftest.py` import them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from forked import Forked
from sparselight.cli import main
from sparselight.configs.reading import PACKAGED
from sparselight.runs.cluster import process as run_processes
from sparselight.utils.yaml_text import read_yaml

SHORT = [
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
    "trainer.limit_train_batches=3",
    "trainer.limit_val_batches=2",
    "trainer.limit_test_batches=2",
    "trainer.enable_progress_bar=false",
    "++callbacks.scan_views=null",  # its figures take longer than such a run
]
TINY = ["network.width=4", "network.depth=1", *SHORT]
PROJECT = Path(__file__).parent / "project"
FAULTS = [
    *("--config-dir", str(PROJECT)),
    "+callbacks.fault._target_=faults.Fault",
    "+callbacks.witness._target_=faults.Witness",
]


@pytest.fixture(autouse=True)
def contained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    sys.modules.pop("layers", None)  # several projects have a module of this name
    # The ranks and trials of a command that runs in the test's own process.
    monkeypatch.setattr(
        run_processes, "subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": Forked})
    )


@pytest.fixture
def tiny():
    """Overrides for a brief run."""
    return list(TINY)


@pytest.fixture
def faults():
    """Overrides that put the callbacks of `faults.py` at hand."""
    return list(FAULTS)


@pytest.fixture
def fails(capsys):
    """Run a command that ends with one line and this status; gives the line."""

    def run(*words, status=2):
        capsys.readouterr()
        with pytest.raises(SystemExit) as raised:
            main(list(map(str, words)))
        line = capsys.readouterr().err.splitlines()[-1]
        assert raised.value.code == status, line
        return line

    return run


@pytest.fixture
def wait_for():
    def wait(pattern, process):
        while not any(Path().glob(pattern)):
            assert process.poll() is None, process.communicate()[0]
            time.sleep(0.05)

    return wait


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

    def start_process(*overrides, launcher=(), tiny=True, env=None, real=False):
        options = [*TINY, *FAULTS] if tiny else []
        words = [sys.executable, *launcher, "-m", "sparselight", "train", *options, *overrides]
        command, env = list(map(str, words)), os.environ | (env or {})
        if real or launcher:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            started.append(subprocess.Popen(command, env=env, **pipes))
        else:
            started.append(Forked(command, env))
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


def aerial_on(tiles):
    """Overrides that leave `experiment=aerial` two made-up scans and the `tiles`."""
    sources = read_yaml(PACKAGED / "experiment/aerial.yaml")["data"]["sources"]
    dropped = [f"~data.sources.{name}" for name in sources.keys() - {"simulated", "dense_town"}]
    few = ["data.sources.simulated.count=2", "data.crops_per_epoch=12"]
    return [f"data.path={tiles}", "data.sources.dense_town.path=.", *few, *dropped]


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
