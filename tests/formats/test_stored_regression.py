"""A regression model, whose file has a decoder and a table among its settings, with its data."""

import json
from pathlib import Path

import numpy as np
import pytest

import sparselight as sl
from sparselight.cli import main
from sparselight.runs.folder.provenance import read_provenance

STORED = Path(__file__).parent / "regression-v1"


def test_the_model_scores_and_predicts_as_it_did(tmp_path):
    stored = json.loads((STORED / "metrics.json").read_text())
    words = [f"model={STORED}/model.safetensors", f"data.path={STORED}/qm", "device=cpu"]
    assert main(["evaluate", *words, f"output={tmp_path}"]) == 0
    scored = json.loads((tmp_path / "metrics.json").read_text())
    assert scored == pytest.approx({k: v for k, v in stored.items() if "test/" in k}, rel=1e-3)

    values = sl.Predictor(STORED / "model.safetensors")(STORED / "qm/atoms.csv").values
    truths = np.loadtxt(STORED / "qm/targets.csv", delimiter=",", skiprows=1, usecols=2)
    assert np.abs(values[:, 0] - truths)[5:].mean() == pytest.approx(stored["test/mae"], rel=1e-4)


def test_its_provenance_is_read():
    assert read_provenance(STORED / "provenance.json")["headline"] == ["mae", "rmse", "r2"]
