"""Using a trained model from the command line."""

import csv
import json

import laspy
import numpy as np
import pytest
import torch

import sparselight as sl
from sparselight.cli import main
from sparselight.datamodules import read_cloud
from sparselight.datamodules.encoding import restore_data


def command(*words):
    assert main(list(map(str, words))) == 0


def scores(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def drawings(tmp_path):
    path = tmp_path / "my (drawings)=é" / "lines.ndjson"
    path.parent.mkdir()
    lines = [
        {"word": word, "drawing": [[[0, 9 * sign], [0, n]]]}
        for word, sign in (("=right", 1), ("left", -1))
        for n in range(20)
    ]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def test_evaluate_and_predict_agree_with_training(train, drawings, tmp_path):
    folder, metrics = train("data=strokes", f"data.path={drawings.parent}", "data.split_seed=5")
    model = f"model={folder}/model.safetensors"
    command("evaluate", model, f"data.path={drawings.parent}", "output=same")
    assert scores(tmp_path / "same")["test/loss"] == pytest.approx(metrics["test/loss"], rel=1e-5)

    command("evaluate", model, f"data.path={drawings}", "split=all", "output=all")
    command("predict", model, f"input={drawings.parent}", "output=labels.csv")
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text().splitlines()))
    truth = ["=right"] * 20 + ["left"] * 20
    loss = -np.mean(
        [np.log(float(row[f"p_{name}"])) for row, name in zip(rows, truth, strict=True)]
    )
    assert scores(tmp_path / "all")["all/loss"] == pytest.approx(loss, rel=1e-3)
    assert {row["label"] for row in rows} <= {"'=right", "left"}


def test_a_labelled_scan_keeps_every_point_and_attribute(train, tiles, tmp_path):
    folder, metrics = train(
        "experiment=aerial_lidar", f"data.path={tiles}", "network.widths=[4,4]", tiny=False
    )
    model, source = f"model={folder}/model.safetensors", tiles / "b_77060.laz"
    command("evaluate", model, f"data.path={tiles}", "output=scored")
    assert scores(tmp_path / "scored")["test/mean_iou"] == pytest.approx(metrics["test/mean_iou"])

    command("predict", model, f"input={tiles}", "output=out")
    before, after = laspy.read(source), laspy.read(tmp_path / "out" / source.name)
    assert all(
        np.array_equal(before[name], after[name]) for name in before.point_format.dimension_names
    )
    truth = np.array([-1, -1, 0, 1, 1, 1, 2])[np.asarray(before.classification)]
    assert (after.prediction == truth)[truth >= 0].mean() == pytest.approx(
        metrics["test/accuracy"], abs=0.005
    )

    command("predict", model, f"input={source}", "output=a.ply")
    command("predict", model, "input=a.ply", "output=b.las")
    command("predict", model, f"input={source}", "output=c.csv")
    for name in ("a.ply", "b.las", "c.csv"):
        cloud = read_cloud(tmp_path / name)
        np.testing.assert_allclose(cloud.points, before.xyz, rtol=0, atol=1e-6)
        assert np.array_equal(cloud.fields["intensity"], before.intensity)
        assert np.array_equal(cloud.fields["prediction"], after.prediction)
    with pytest.raises(SystemExit, match="2"):
        command("predict", model, f"input={source}", f"output={source}")


def test_export_gives_the_model_of_a_checkpoint(train):
    run, _ = train()
    command("export", f"checkpoint={run}/checkpoints/best.ckpt", "output=one.safetensors")
    models = (sl.load_model(path) for path in ("one.safetensors", run / "model.safetensors"))
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_a_saved_model_starts_a_run_with_a_fresh_head(train, drawings):
    folder, _ = train()
    options = (f"model={folder}/model.safetensors", "optimizer.lr=0.0")
    same, _ = train(*options, name="same", tiny=False)
    other, _ = train(*options, "data=strokes", f"data.path={drawings}", name="other", tiny=False)
    start, same, other = (sl.load_model(run / "model.safetensors") for run in (folder, same, other))
    assert torch.equal(same.head.weight, start.head.weight)
    assert torch.equal(other.stem[0][0].weight, start.stem[0][0].weight)
    assert (other.classes, other.head.out_channels) == (["=right", "left"], 2)


def test_labelling_a_labelled_scan_keeps_the_old_labels(train, tiles, tmp_path):
    folder, _ = train(
        "experiment=aerial_lidar", f"data.path={tiles}", "network.widths=[4,4]", tiny=False
    )
    model = f"model={folder}/model.safetensors"
    command("predict", model, f"input={tiles}/a_77050.las", "output=once.las")
    command("predict", model, "input=once.las", "output=twice.laz")
    once, twice = laspy.read("once.las"), laspy.read("twice.laz")
    assert np.array_equal(twice.source_confidence, once.confidence)
    assert np.array_equal(twice.prediction, once.prediction)


def test_a_target_in_a_models_encoding_is_never_called(tmp_path):
    planted = {"_target_": "os.mkdir", "path": str(tmp_path / "ran")}
    settings = {"transforms": [], "columns": planted, "_target_": "os.mkdir", "path": "elsewhere"}
    description = {"encoding": {"kind": "shapes", "settings": settings}, "classes": ["a"]}
    data = restore_data(description["encoding"])
    assert (data.kind_name, data.columns, data.path) == ("shapes", planted, None)
    assert not (tmp_path / "ran").exists()
