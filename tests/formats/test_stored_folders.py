"""A segmentation run, its scans and a finished sweep, as release 6cc461f wrote them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import sparselight as sl
from run_files import STORED, metrics_of, rows
from sparselight.cli import main

# Relative to the copy, in place of where the scans were when the run was made.
SCANS = "data.path=scans"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_the_model_scores_and_labels_as_it_did():
    model, stored = "model=run/model.safetensors", metrics_of("run")
    assert main(["evaluate", model, SCANS, "output=scored", "device=cpu"]) == 0
    for name in ("test/loss", "test/mean_iou", "test/iou/building"):
        assert metrics_of("scored")[name] == pytest.approx(stored[name], rel=1e-4)
    assert main(["predict", model, "input=scans/d_test.csv", "output=out.csv", "device=cpu"]) == 0
    number_of = {2: 0, 6: 1}
    hits = [
        int(row["prediction"]) == number_of[int(float(row["classification"]))]
        for row in rows("out.csv")
        if int(float(row["classification"])) in number_of
    ]
    assert sum(hits) / len(hits) == pytest.approx(stored["test/accuracy"])


def test_the_run_resumes():
    assert main(["train", "resume=run", SCANS, "trainer.max_epochs=3"]) == 0
    assert torch.load("run/checkpoints/last.ckpt")["global_step"] == 3
    assert sl.load_model("run/model.safetensors").classes == ["ground", "building"]


def test_the_run_repeats_in_its_own_folder_and_keeps_its_earlier_self():
    assert main(["train", "run/config.yaml", SCANS, "hydra.run.dir=run"]) == 0
    assert contents(STORED / "run").items() <= contents("run/earlier-1").items()
    stored = metrics_of(STORED / "run")
    assert metrics_of("run")["test/loss"] == pytest.approx(stored["test/loss"], rel=1e-2)


def test_the_sweep_is_reported():
    assert main(["report", "sweep"]) == 0
    for now, then in zip(
        rows("sweep/results.csv"), rows(STORED / "sweep/results.csv"), strict=True
    ):
        assert (now["trial"], now["val/loss"]) == (then["trial"], then["val/loss"])
    assert Path("sweep/best.yaml").read_bytes() == (STORED / "sweep/best.yaml").read_bytes()


def as_override(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_override(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(as_override, value)) + "]"
    return f"'{value}'" if isinstance(value, str) else json.dumps(value)


def test_the_sweep_stays_finished(capsys):
    """Every stored value is given, since a change of the default recipe makes other trials."""
    config = yaml.safe_load(Path("sweep/best.yaml").read_text())
    words = [f"{group}={choice}" for group, choice in config["choices"].items()]
    for section in ("data", "network", "task", "optimizer", "scheduler", "trainer", "monitor"):
        words += [f"++{section}.{k}={as_override(value)}" for k, value in config[section].items()]
    words += ["~callbacks.samples", "~callbacks.confusion", "hydra.sweep.dir=sweep"]
    assert main(["train", "-m", "seed=0,1", *words]) == 0
    assert "Started" not in capsys.readouterr().out
    assert [row["status"] for row in rows("sweep/results.csv")] == ["finished"] * 2
