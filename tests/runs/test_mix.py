"""`data=mix`: several sets of scans in one run."""

import csv
import json
import socket
from collections import Counter
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch
import yaml

import sparselight as sl
from sparselight.cli import main
from sparselight.datamodules import DataError, Mix, Scans, VoxelEncoder
from sparselight.datamodules.core.targets import CLASS_SETS, SOURCE

FOOT = 0.3048
SOURCES = {
    "town": {
        "path": "town",
        "test": "2.las",
        "label_map": {"ground": 2, "tree": [4, 5], "roof": 6},
    },
    "hills": {
        "path": "hills",
        "test": "2.las",
        "label": "user_data",
        "label_map": {"tree": 2, "not tree": 1},
        "file_units": "foot",
        "weight": 3,
    },
}
WORDS = [
    "--config-dir",
    "mine",
    "data=both",
    "task=segmentation",
    "network=unet",
    "network.widths=[4,8]",
]


def layers(seed, count=900):
    """Points in metres, and their layer: ground at 0, roofs at 3 and trees at 6."""
    generator = np.random.default_rng(seed)
    layer = generator.integers(3, size=count)
    heights = 3 * layer + generator.normal(0, 0.4, count) * layer
    return np.column_stack([generator.uniform(0, 20, (count, 2)), heights]), layer


@pytest.fixture(autouse=True)
def surveys(contained):
    for name, unit, first in (("town", 1, 0), ("hills", FOOT, 10)):
        Path(name).mkdir()
        for number in range(3):
            points, layer = layers(first + number)
            las = laspy.create(point_format=3)
            las.x, las.y, las.z = points.T / unit
            if name == "town":
                las.classification = np.array([2, 6, 5])[layer]
            else:
                las.user_data = np.array([1, 1, 2])[layer]
            las.write(f"{name}/{number}.las")
    Path("mine/data").mkdir(parents=True)
    config = {"defaults": ["mix", "_self_"], "file_units": "metre", "sources": SOURCES}
    Path("mine/data/both.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def mix(changes=None, **options):
    sources = {name: own | (changes or {}).get(name, {}) for name, own in SOURCES.items()}
    return Mix(sources=sources, file_units="metre", encoder=VoxelEncoder(1.0), **options)


def test_each_source_has_its_own_labels_units_and_share():
    data = mix(crops_per_epoch=40)
    assert data.classes == ["ground", "tree", "roof"]
    assert Counter(sample.targets[SOURCE].values for sample in data.splits.train) == {0: 10, 1: 30}
    town, hills = data.splits.test
    points, layer = layers(12)
    assert np.allclose(hills.points, points, atol=0.01)
    assert np.array_equal(hills.label, np.where(layer == 2, 1, -1))
    assert np.array_equal(
        hills.targets[CLASS_SETS].values, (layer < 2)[:, None] & [True, False, True]
    )
    assert np.array_equal(town.label, np.array([0, 2, 1])[layers(2)[1]])
    assert not town.targets[CLASS_SETS].values.any()


@pytest.mark.parametrize("name", ["Not tree", "not_tree", "non-tree", "ground_or_roof"])
def test_a_label_for_several_classes_may_be_typed_in_other_ways(name):
    data = mix({"hills": {"label_map": {"tree": 2, name: 1}}})
    assert data.classes == ["ground", "tree", "roof"]
    assert data.splits.test[1].targets[CLASS_SETS].values.any(0).tolist() == [True, False, True]


def test_features_are_standardised_over_all_training_scans():
    data = mix(features=["z"])
    heights = np.concatenate([layers(seed)[0][:, 2] for seed in (0, 1, 10, 11)])
    assert data.encoding()["settings"]["feature_mean"] == pytest.approx([heights.mean()], abs=0.01)
    assert np.allclose(
        data.splits.test[1].features[:, 0] * heights.std(),
        layers(12)[0][:, 2] - heights.mean(),
        atol=0.02,
    )


def test_the_weight_zero_leaves_a_source_out_of_training():
    data = mix({"hills": {"weight": 0}})
    assert {sample.targets[SOURCE].values for sample in data.splits.train} == {0}
    listed = [(row.file, row.split) for row in data.split_listing() if row.file.startswith("hills")]
    assert listed == [("hills/0.las", "val"), ("hills/1.las", "val"), ("hills/2.las", "test")]


def test_a_source_may_be_an_object_and_its_codes_reach_the_model():
    first = Scans("town", label_map={"ground": 2, "tree": 5}, weight=2, test_fraction=0)
    data = Mix(sources={"a": first, "b": {"type": "simulated", "count": 1}}, label_map=None)
    assert data.classes == ["ground", "tree", "vegetation", "building", "other"]
    assert data.encoding()["settings"]["label_map"] is None  # 5 is a tree, and is vegetation
    agreeing = Mix(sources={"a": SOURCES["town"]}).encoding()
    assert agreeing["kind"] == "scans"
    assert agreeing["settings"]["label_map"] == {"ground": ["2"], "tree": ["4", "5"], "roof": ["6"]}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hills": {"encoder": None}}, "is the same for all: set data.encoder"),
        ({"hills": {"weigth": 2}}, "weight"),
        ({"hills": {"weight": -1}}, "in the source hills: weight must be a number from 0 up"),
        ({"hills": {"weight": 0}, "town": {"weight": 0}}, "nothing to train on"),
        ({"hills": {"path": "gone"}}, "in the source hills: gone does not exist"),
        ({"hills": {"path": None}}, "data.sources.hills.path must name"),
        ({"town": {"file_units": None}}, r"\+data.sources.town.file_units="),
        ({"hills": {"label_map": None}}, "data.sources.hills needs a label_map"),
        ({"hills": {"type": "shapes"}}, "data.sources.hills must be scans"),
        ({"hills": {"targets": ["z"]}}, "the same targets"),
        ({"hills": {"label_map": {"tree": 2, "not trees": 1}}}, "'not trees' stands for no class"),
        (
            {"hills": SOURCES["town"] | {"label": None, "file_units": "metre", "test": "1.las"}},
            "both have",
        ),
    ],
)
def test_mistakes_are_named(changes, words):
    with pytest.raises(ValueError, match=words):
        mix(changes).splits  # noqa: B018


@pytest.mark.parametrize("precision", ["bf16-true", "64"])
def test_a_precision_that_lightning_cannot_give_the_targets_is_refused(fails, precision):
    assert "use bf16-mixed" in fails("train", *WORDS, f"trainer.precision={precision}")


def test_a_mix_needs_sources():
    with pytest.raises(DataError, match="data.sources names each set of scans"):
        Mix(sources={})


def scores_by_hand(model, name):
    points, layer = layers({"town": 2, "hills": 12}[name])
    predicted = sl.Predictor(model)("town/2.las" if name == "town" else points).labels
    truth = np.array([0, 2, 1])[layer]
    right = predicted == truth if name == "town" else (predicted == 1) == (truth == 1)
    return right.mean(), ((predicted == 1) & (truth == 1)).sum() / (
        (predicted == 1) | (truth == 1)
    ).sum()


@pytest.mark.slow
def test_a_run_scores_each_source_and_resumes_and_its_model_knows_the_splits(train, fails, capsys):
    folder, metrics = train(*WORDS, "trainer.max_epochs=4", "data.balance=true", tiny=False)
    model = folder / "model.safetensors"
    for name in SOURCES:
        found = metrics[f"test/{name}/accuracy"], metrics[f"test/{name}/iou/tree"]
        assert found == pytest.approx(scores_by_hand(model, name), abs=0.01)
    assert "test/hills/iou/ground" not in metrics
    table = csv.DictReader((folder / "confusion/test_classes.csv").read_text().splitlines())
    for row in table:  # F1 follows from the IoU, if both count the same mistakes
        iou = metrics[f"test/iou/{row['class']}"]
        assert float(row["f1"]) == pytest.approx(2 * iou / (1 + iou), abs=1e-5)
    halves = metrics["test/town/loss"] / 2 + metrics["test/hills/loss"] / 2
    assert metrics["test/loss"] == pytest.approx(halves)
    rows = list(csv.DictReader((folder / "splits.csv").read_text().splitlines()))
    assert [row["file"] for row in rows if row["split"] == "test"] == ["town/2.las", "hills/2.las"]

    main(["evaluate", f"model={model}", "--config-dir", "mine", "data=both", "output=again"])
    again = json.loads(Path("again/metrics.json").read_text())
    assert again["test/hills/loss"] == pytest.approx(metrics["test/hills/loss"])
    town = ["data.path=town", "data.label_map={ground:2,tree:5,roof:6}"]
    main(["evaluate", f"model={model}", *town, "output=town_alone"])
    alone = json.loads(Path("town_alone/metrics.json").read_text())
    assert alone["test/loss"] == pytest.approx(metrics["test/town/loss"])

    assert "data.sources differs" in fails(
        "train", f"resume={folder}", "data.sources.town.test=1.las"
    )
    assert main(["train", f"resume={folder}", "trainer.max_epochs=5"]) == 0
    assert torch.load(folder / "checkpoints/last.ckpt")["epoch"] == 4
    Path("hills/0.las").unlink()
    assert "were edited, added or removed" in fails("train", f"resume={folder}")


@pytest.mark.slow
def test_two_ranks_in_a_sweep_score_each_source_as_one_process_does(shell, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    short = ["trainer.max_epochs=1", "data.crops_per_epoch=12", "++callbacks.scan_views=null"]
    ranks = ["trainer=ddp", "trainer.devices=2", "trainer.accelerator=cpu"]
    shell(
        *WORDS,
        *short,
        *ranks,
        "-m",
        "data.sources.hills.weight=0,1",
        "hydra.sweep.dir=sweep",
        tiny=False,
    )
    folders = sorted(path.parent for path in Path("sweep").glob("*/model.safetensors"))
    assert len(folders) == 2
    metrics = json.loads((folders[0] / "metrics.json").read_text())
    for name in SOURCES:
        found = metrics[f"test/{name}/accuracy"], metrics[f"test/{name}/iou/tree"]
        assert found == pytest.approx(
            scores_by_hand(folders[0] / "model.safetensors", name), abs=0.01
        )


@pytest.mark.slow
def test_a_source_that_was_left_out_can_fine_tune_the_model(train):
    folder, _ = train(*WORDS, "data.sources.hills.weight=0", "trainer.max_epochs=1", tiny=False)
    words = ["experiment=fine_tune", f"model={folder}/model.safetensors", "data.path=hills"]
    words += ["data.label=user_data", "data.label_map={tree:2,not tree:1}", "data.file_units=foot"]
    tuned, metrics = train(*words, "data.classes=[ground,tree,roof]", name="tuned", tiny=False)
    assert (tuned / "splits.csv").read_text().count("train,") == 3
    assert "val/iou/tree" in metrics
    # Its test scan too, which now gets a strip like any new one.
    words = [word.replace("path=hills", "path=hills/2.las") for word in words]
    _, metrics = train(*words, "data.classes=[ground,tree,roof]", name="one", tiny=False)
    assert "val/iou/tree" in metrics
