"""`export` averages only checkpoints whose weights have one origin."""

import shutil
from pathlib import Path

import pytest
import torch

import sparselight as sl
from run_files import STORED
from sparselight.cli import main

BRIEF = [
    *("network.width=8", "network.depth=1", "trainer.max_epochs=1", "trainer.accelerator=cpu"),
    *("trainer.limit_train_batches=2", "trainer.limit_val_batches=1", "test=false", "logger=csv"),
    "callbacks=[checkpoints,sanitation]",
]


def train(folder, *words):
    assert main(["train", *BRIEF, f"hydra.run.dir={folder}", *words]) == 0
    return Path(folder, "checkpoints/last.ckpt")


def export(*checkpoints):
    return ["export", f"checkpoint=[{','.join(map(str, checkpoints))}]", "output=mean.safetensors"]


def assert_averages(*checkpoints):
    assert main(export(*checkpoints)) == 0
    heads = [torch.load(path)["state_dict"]["network.head.weight"] for path in checkpoints]
    torch.testing.assert_close(sl.load_model("mean.safetensors").head.weight, sum(heads) / 2)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "first", "seed=0")


@pytest.mark.parametrize("change", ["seed=1", "optimizer.lr=0.02"])
def test_two_runs_from_scratch_are_refused(first, change, fails):
    assert "are not of one run" in fails(*export(first, train("second", change)))
    assert not Path("mean.safetensors").exists()


def test_a_run_stays_one_when_it_is_moved_and_resumed(first):
    shutil.copytree(first.parents[1], "moved")
    assert main(["train", "resume=moved", "trainer.max_epochs=2"]) == 0
    assert_averages(first, "moved/checkpoints/last.ckpt")


def test_runs_that_start_from_one_model_are_averaged(first):
    start = f"model={first.parents[1]}/model.safetensors"
    assert_averages(*(train(f"tuned{seed}", start, f"seed={seed}") for seed in range(2)))


def test_checkpoints_without_an_origin_are_judged_by_their_weights(fails):
    for seed, run in enumerate(sorted(STORED.glob("sweep/seed-*"))):
        shutil.copy(run / "checkpoints/last.ckpt", f"{seed}.ckpt")
    assert "are not of one run" in fails(*export("0.ckpt", "1.ckpt"))
    stored = STORED.parent / "scans-v1/run/checkpoints"
    assert main(export(stored / "best.ckpt", stored / "last.ckpt")) == 0
