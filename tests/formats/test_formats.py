"""Files that each format version wrote. They are never regenerated: a new version adds a folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import sparselight as sl
from sparselight.cli import main

VERSIONS = sorted(path for path in Path(__file__).parent.glob("v*") if path.is_dir())


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    return shutil.copytree(request.param, tmp_path / "sweep" / "run")


def metrics(folder):
    return json.loads((Path(folder) / "metrics.json").read_text())


def test_the_model_scores_as_it_did(run):
    assert main(["evaluate", f"model={run}/model.safetensors", "output=scored", "device=cpu"]) == 0
    assert metrics("scored")["test/loss"] == pytest.approx(metrics(run)["test/loss"], rel=1e-4)


def test_the_checkpoint_exports_and_resumes(run):
    assert (
        main(["export", f"checkpoint={run}/checkpoints/last.ckpt", "output=again.safetensors"]) == 0
    )
    models = (sl.load_model(path) for path in ("again.safetensors", run / "model.safetensors"))
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)
    assert main(["train", f"resume={run}", "trainer.max_epochs=2"]) == 0
    assert torch.load(run / "checkpoints/last.ckpt")["global_step"] == 6


def test_the_config_trains_alike(run):
    assert main(["train", str(run / "config.yaml"), "hydra.run.dir=again"]) == 0
    assert metrics("again")["test/loss"] == pytest.approx(metrics(run)["test/loss"], rel=1e-2)


def test_the_trial_record_is_reported(run):
    assert main(["report", "sweep"]) == 0
    assert "1,run,finished" in Path("sweep/results.csv").read_text()
