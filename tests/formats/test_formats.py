"""Files that each format version wrote. They are never regenerated: a new version adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import sparselight as sl
from sparselight.cli import main
from sparselight.runs.upgrade import upgrade_config

HERE = Path(__file__).parent
VERSIONS = sorted(path for path in HERE.glob("v*") if path.is_dir())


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


@pytest.mark.slow
def test_a_config_of_version_2_trains_as_its_version_1_did(run):
    assert main(["train", str(HERE / "config-v2/config.yaml"), "hydra.run.dir=again"]) == 0
    assert metrics("again")["test/loss"] == pytest.approx(metrics(run)["test/loss"], rel=1e-2)


@pytest.mark.parametrize(("version", "is_kept"), [("v1", False), ("config-v2", True)])
def test_only_version_1_passes_over_a_null_that_its_class_does_not_take(version, is_kept):
    config = yaml.safe_load((HERE / version / "config.yaml").read_text())
    config["data"]["crop_sise"] = None
    assert ("crop_sise" in upgrade_config(config)["data"]) == is_kept


def test_a_model_with_two_heads_predicts_as_it_did():
    stored = json.loads((HERE / "heads-v1/prediction.json").read_text())
    arrays = sl.Predictor(HERE / "heads-v1/model.safetensors")(np.array(stored["points"])).arrays
    assert arrays.keys() == stored["arrays"].keys()
    for key, expected in stored["arrays"].items():
        np.testing.assert_allclose(arrays[key], expected, atol=1e-4)
