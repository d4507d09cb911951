import json

import pytest

from sparselight.cli import main

TINY = [
    "network.width=4",
    "network.depth=1",
    "trainer.max_epochs=2",
    "trainer.accelerator=cpu",
    "+trainer.limit_train_batches=3",
    "+trainer.limit_val_batches=2",
    "+trainer.limit_test_batches=2",
]


@pytest.fixture
def train(tmp_path):
    """Run `sparselight train` on a tiny network; gives the run's folder and metrics."""

    def run(*overrides, name="run"):
        folder = tmp_path / name
        assert main(["train", *TINY, f"hydra.run.dir='{folder}'", *overrides]) == 0
        return folder, json.loads((folder / "metrics.json").read_text())

    return run
