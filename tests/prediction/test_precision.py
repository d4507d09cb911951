"""`precision=int8` for `Predictor`, `predict` and `evaluate`, on a trained model."""

import json
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch

from las_files import saved, terrain
from sparselight import Predictor
from sparselight.cli import main
from sparselight.cli.arguments import Arguments

pytestmark = pytest.mark.slow


def test_int8_is_close_and_the_same_by_each_way(train, fails):
    saved(terrain(), Path("tiles/a.laz"))
    recipe = ["experiment=scans", "data.path=tiles", "network.widths=[16,16]"]
    recipe += ["data.label_map={ground:2,vegetation:5,building:6}", "data.crops_per_scan=12"]
    recipe += ["trainer.max_epochs=6", "trainer.accelerator=cpu", "++callbacks.scan_views=null"]
    model = train(*recipe, tiny=False)[0] / "model.safetensors"
    scan = saved(terrain(seed=1), Path("new.laz"))

    exact, rounded = Predictor(model)(scan), Predictor(model, precision="int8")(scan)
    assert 0 < np.abs(rounded.probabilities - exact.probabilities).mean() < 0.005
    words = [f"model={model}", "precision=int8"]
    assert main(["predict", *words, f"input={scan}", "output=out.laz"]) == 0
    assert np.array_equal(laspy.read("out.laz").confidence, rounded.probabilities.max(axis=1))

    assert main(["evaluate", *words, f"data.path={scan}", "output=scores"]) == 0
    truth = np.select([terrain(seed=1).classification == code for code in (2, 5, 6)], [0, 1, 2], -1)
    losses = [
        -np.log(own.probabilities[np.arange(len(truth)), truth][truth >= 0]).mean()
        for own in (rounded, exact)
    ]
    loss = json.loads(Path("scores/metrics.json").read_text())["test/loss"]
    assert abs(loss - losses[0]) < abs(loss - losses[1]) / 10

    assert "did you mean 'int8'" in fails("predict", words[0], "precision=int", "output=x.laz")
    assert "runs on the CPU" in fails("evaluate", *words, "device=meta")


def test_int8_leaves_a_gpu_alone_unless_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert Arguments(["precision=int8"], ["precision"]).device() == "cpu"
