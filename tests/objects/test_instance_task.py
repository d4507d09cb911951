"""Training, scoring and inspecting with `task=instances`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sparselight as sl
from groves import CORNER, MODEL, grove, save, save_groves
from sparselight.cli import main
from sparselight.datamodules import (
    DataKind,
    DataModule,
    Sample,
    Splits,
    VoxelEncoder,
    object_targets,
)
from sparselight.prediction.objects.matching import Matching
from sparselight.tasks import DataView, InstanceSegmentation, Task

SMALL = ["experiment=instances", "network.widths=[8,8]", "data.crops_per_scan=4"]
CLASSES = "data.label_map={ground:2,tree:5,bush:3}"
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def evaluate(name, *words):
    assert main(["evaluate", f"model={MODEL}", "data.path=scans", f"output={name}", *words]) == 0
    return json.loads(Path(name, "metrics.json").read_text())


def mix_of(*names):
    sources = (f"+data.sources.{name}.path={name}" for name in names)
    return ["data=mix", CLASSES, "data.instance=tree", *sources]


def test_evaluate_scores_what_predictor_finds_whole_or_in_tiles(small_pieces):
    points, numbers, codes = grove(8, 4, seed=5)
    numbers[numbers == 14] = 7
    numbers[(numbers == 21) & (np.arange(len(numbers)) % 3 == 0)] = 1
    found = sl.Predictor(MODEL)(save("scans/a.laz", points + CORNER, numbers, codes))
    kinds = np.array([2, 5, 3])[found.labels]
    matching = Matching(numbers, found.instances, np.ones(len(points)), codes, kinds)
    assert 0.8 < matching.is_found.mean() < 1
    for scores in (evaluate("whole"), evaluate("tiled", "data.tile_points=900")):
        assert scores["test/recall"] == pytest.approx(matching.is_found.mean())
        assert scores["test/mean_coverage"] == pytest.approx(matching.ious.mean())


def test_each_source_of_a_mix_scores_as_it_does_alone():
    for name, seed, joined in (("a", 5, [14]), ("b", 6, [21, 35, 63])):
        points, numbers, codes = grove(seed=seed)
        numbers[np.isin(numbers, joined)] = 7
        save(f"scans/{name}/plot.laz", points + CORNER, numbers, codes)
    points, numbers, codes = grove(count=0)
    save("scans/bare/plot.laz", points + CORNER, numbers, codes)
    both = evaluate("mixed", *mix_of("a", "b", "bare"), "data.tile_points=900")
    for name in "ab":
        alone = evaluate(name, f"data.path=scans/{name}")
        for score in ("f1", "precision", "recall", "mean_coverage", "panoptic_quality/tree"):
            assert both[f"test/{name}/{score}"] == pytest.approx(alone[f"test/{score}"])
    assert both["test/b/f1"] < both["test/f1"] < both["test/a/f1"]
    assert "test/bare/f1" not in both
    assert both["test/bare/accuracy"] > 0.9


def test_a_run_on_scans_with_no_or_one_object_shows_them_and_stores_its_choice(train):
    words = [*SMALL, *save_groves("scans", [0, None, 1, 0, 1]), "task.grouping.merge=2"]
    views = "++callbacks.scan_views={_target_:sparselight.callbacks.ScanViews,count:1}"
    folder, metrics = train(*words, "trainer.limit_val_batches=null", views, tiny=False)
    for name in ("f1", "precision", "recall", "mean_coverage", "panoptic_quality"):
        assert 0 <= metrics[f"val/{name}"] <= 1
        assert 0 <= metrics[f"test/{name}"] <= 1
    predictor = sl.Predictor(folder / "model.safetensors")
    assert predictor.classes == ["background", "object"]
    assert predictor.decoder.grouping["merge"] == 2
    assert "test/scan_0" in EventAccumulator(str(folder)).Reload().Tags()["images"]
    task = Task.load_from_checkpoint(folder / "checkpoints/best.ckpt")
    assert task.output_decoder.grouping == predictor.decoder.grouping


def test_validation_without_an_object_leaves_the_last_epoch(train):
    words = [*save_groves("scans", [None, 0, None]), "data.val=plot1.laz"]
    folder, _ = train(*SMALL, *words, "trainer.check_val_every_n_epoch=1", tiny=False)
    assert torch.load(folder / "checkpoints/best.ckpt")["epoch"] == 1


@pytest.mark.parametrize("count", [1, None])
def test_one_scan_in_which_every_point_is_of_an_object_trains(train, count):
    points, numbers, _ = grove(count=count)
    save("scans/a.laz", points[numbers > 0] + CORNER, numbers[numbers > 0])
    folder, _ = train(*SMALL, "data.path=scans", "data.instance=tree", tiny=False)
    assert sl.Predictor(folder / "model.safetensors")("scans/a.laz").instances.shape == (
        (numbers > 0).sum(),
    )


def test_fine_tuning_keeps_the_heads_and_takes_other_things_and_settings(train):
    words = [*save_groves("scans", columns=5), f"model={MODEL}", "task.things=[tree]"]
    words += ["experiment=instances", "optimizer.lr=1e-6", "task.grouping.min_points=4"]
    folder, metrics = train(*words, tiny=False)
    decoder = sl.Predictor(folder / "model.safetensors").decoder
    assert metrics["test/f1"] > 0.9
    assert metrics["test/panoptic_quality/bush"] > 0.8
    assert (decoder.things, decoder.grouping["min_points"]) == (["tree"], 4)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([CLASSES], "say which classes have objects"),
        ([CLASSES, "task.things=[tre]"], "tree"),
        ([CLASSES, "task.things=[ground]"], "no object of more than one point"),
        (["data.instance=null"], "data.instance"),
        (["task.grouping.cell=-1"], "lengths above 0"),
    ],
)
def test_a_task_that_cannot_work_is_refused(fails, words, said):
    assert said in fails("train", *SMALL, *save_groves("scans", columns=2), *words)


class Rings(DataKind):
    def load(self):
        samples = []
        for seed in range(24):
            generator = np.random.default_rng(seed)
            angles, numbers = generator.uniform(0, 2 * np.pi, 120), np.arange(120) % 3 + 1
            centres = generator.uniform(0, 1, (3, 2)) + np.array([[0, 0], [7, 0], [3, 6]])
            points = centres[numbers - 1] + 3 * np.column_stack([np.cos(angles), np.sin(angles)])
            points, numbers = np.vstack([points, [[30, 30]]]), np.append(numbers, 0)
            samples.append(Sample(points, targets=object_targets(points, numbers)))
        return Splits(samples[:16], samples[16:20], samples[20:], [])


def test_python_alone_learns_touching_rings_in_the_plane():
    torch.manual_seed(0)
    data = DataModule(Rings(encoder=VoxelEncoder(1.0), batch_size=4))
    shape = {"in_channels": 1, "dim": 2, "num_classes": 2, "heads": {"offset": 2}}
    network = sl.build_network("unet", **shape, widths=[16, 16, 16], depth=1)
    task = InstanceSegmentation(network, optimizer=lambda p: torch.optim.Adam(p, 0.02))
    trainer = pl.Trainer(accelerator="cpu", max_epochs=25, check_val_every_n_epoch=25, **QUIET)
    task.adapt_once(DataView(data))
    usual = task.output_decoder.grouping
    trainer.fit(task, data)
    chosen = task.output_decoder.grouping
    assert trainer.test(task, data, verbose=False)[0]["test/f1"] > 0.9
    assert sl.Predictor(task, data=data).decoder.grouping == chosen != usual
    (batch,) = trainer.predict(task, data)
    alone = sl.Predictor(task, data=data)(list(data.kind.splits.test))
    assert batch["instances"].max() == sum(len(own.objects["x"]) for own in alone)
    assert np.array_equal(batch["instances"][:121], alone[0].instances)


@pytest.mark.slow
def test_two_ranks_that_share_a_scans_tiles_score_it_as_one_process_does(train):
    words = [*save_groves("scans", columns=7), f"model={MODEL}", "task.things=[tree,bush]"]
    words += ["experiment=instances", "trainer=ddp", "trainer.devices=2", "data.tile_points=2000"]
    words += ["trainer.limit_test_batches=null", "trainer.max_epochs=1", "optimizer.lr=0.003"]
    folder, metrics = train(*words, tiny=False)
    words = [f"model={folder}/model.safetensors", "data.path=scans", "output=alone"]
    assert main(["evaluate", *words, "data.tile_points=2000"]) == 0
    alone = json.loads(Path("alone/metrics.json").read_text())
    assert 0.1 < alone["test/mean_coverage"] == pytest.approx(metrics["test/mean_coverage"])


def test_inspect_recognises_objects_and_its_command_builds(capsys):
    save_groves("scans")
    assert main(["inspect", "scans", "picture=a.png"]) == 0
    said = capsys.readouterr().out
    assert [line for line in said.splitlines() if "number objects" in line] == [
        "The field tree seems to number objects: 48 of them."
    ]
    command = shlex.split(said.partition("To find each object:\n")[2].splitlines()[0])
    assert command[2:] == ["experiment=instances", "data.path=scans", "data.instance=tree"]

    points, numbers, _ = grove()
    save("mixed/a.laz", points + CORNER, np.random.default_rng(0).permutation(numbers))
    with pytest.raises(SystemExit):
        main(["inspect", "mixed"])
    assert "object" not in capsys.readouterr().out
