"""An `experiment=scans` run with drawn splits, and a model in feet, as release a8c1601 wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import sparselight as sl
from run_files import metrics_of
from sparselight.cli import main

STORED = Path(__file__).parent / "scans-v1"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")


@pytest.mark.parametrize(
    ("model", "data", "metrics"),
    [
        ("run/model.safetensors", "tiles", "run/metrics.json"),
        ("feet.safetensors", "feet", "feet.json"),
    ],
)
def test_a_model_scores_as_it_did(model, data, metrics):
    stored = json.loads(Path(metrics).read_text())
    words = [f"model={model}", f"data.path={data}", "output=scored", "device=cpu"]
    assert main(["evaluate", *words]) == 0
    for name in ("test/loss", "test/mean_iou", "test/iou/building"):
        assert metrics_of("scored")[name] == pytest.approx(stored[name], rel=1e-4)


@pytest.mark.parametrize(
    ("model", "scan", "key"),
    [
        ("run/model.safetensors", "tiles/t00.laz", "metres"),
        ("feet.safetensors", "feet/held.laz", "feet"),
    ],
)
def test_a_model_predicts_as_it_did(model, scan, key):
    stored = np.load("predicted.npz")[key]
    np.testing.assert_allclose(sl.Predictor(model)(scan).probabilities, stored, atol=1e-4)


def test_the_run_resumes():
    assert main(["train", "resume=run", "data.path=tiles", "trainer.max_epochs=5"]) == 0
    assert torch.load("run/checkpoints/last.ckpt")["global_step"] == 100
    assert sl.Predictor("run/model.safetensors").classes == ["ground", "vegetation", "building"]
