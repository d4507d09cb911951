"""A run, a sweep and a report never delete, move or replace a file that they did not write."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import torch

from run_files import QUICK, STORED
from sparselight.cli import main

pytestmark = pytest.mark.slow


def plant(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"my own {name}")


def untouched(*names):
    return all(Path(name).read_text() == f"my own {name}" for name in names)


def listing(folder="."):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def test_a_users_files_stay_through_a_run_its_repeat_and_its_resumption(tiny):
    theirs = ["hparams.yaml", "checkpoints/thesis.pt", "confusion/notes.txt", ".lock"]
    theirs += ["events.out.tfevents.1.mine.2.0", "hpc_ckpt_1.ckpt", "earlier-1"]
    plant(*theirs)
    assert main(["train", *tiny, "hydra.run.dir=."]) == 0
    ours = {name for name in listing() if Path(name).is_file() and name[0] != "."} - set(theirs)
    plant("checkpoints/later.ckpt")
    assert main(["train", *tiny, *QUICK, "hydra.run.dir=."]) == 0
    assert set(listing("earlier-2")) == ours | {"checkpoints", "confusion"}
    assert main(["train", "resume=.", "trainer.max_epochs=2"]) == 0
    assert untouched(*theirs, "checkpoints/later.ckpt")


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "metrics.json",
        "model.safetensors",
        "checkpoints",
        "checkpoints/best.ckpt",
        "confusion/val.csv",
    ],
)
def test_a_file_in_the_way_is_named_before_any_work(fails, name):
    plant(name, "hparams.yaml")
    before = listing()
    line = fails("train", "hydra.run.dir=.", "data=shapes", "data.path=never_read")
    assert f"would replace {name} in" in line
    assert untouched(name, "hparams.yaml")
    assert listing() == before


def test_a_copy_of_a_runs_config_is_the_users(fails):
    shutil.copy(STORED / "sweep/best.yaml", "config.yaml")
    assert "would replace config.yaml" in fails("train", "config.yaml", "hydra.run.dir=.")


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_file_that_the_user_put_in_place_of_ours_is_theirs(train, tiny, fails, was_killed):
    train(*QUICK)
    if was_killed:  # so that the record has names, but no digests
        path = Path("run/.sparselight/run.json")
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"files": dict.fromkeys(record["files"])}))
    plant("run/model.safetensors")
    assert "would replace model.safetensors" in fails("train", *tiny, "hydra.run.dir=run")
    assert "would replace model.safetensors" in fails("train", "resume=run")
    assert untouched("run/model.safetensors")


def test_an_edited_config_resumes_and_is_kept(train):
    folder, _ = train(*QUICK)
    edited = (folder / "config.yaml").read_text().replace("max_epochs: 1", "max_epochs: 2  # more")
    (folder / "config.yaml").write_text(edited)
    assert main(["train", "resume=run"]) == 0
    assert torch.load(folder / "checkpoints/last.ckpt")["epoch"] == 1
    assert (folder / "earlier-1/config.yaml").read_text() == edited


def test_checkpoints_under_names_of_the_configs_are_ours_and_replace_nothing(train, tiny, fails):
    named = [*QUICK, "callbacks.best.filename='{epoch}'"]
    train(*named)
    train(*named)
    assert Path("run/earlier-1/checkpoints/epoch=0.ckpt").exists()
    plant("other/checkpoints/epoch=0.ckpt")
    assert "epoch=0.ckpt" in fails("train", *tiny, *named, "hydra.run.dir=other")
    assert untouched("other/checkpoints/epoch=0.ckpt")


def test_a_run_never_takes_the_folder_of_another_from_the_same_second(tiny):
    now = datetime.now()
    taken = [f"runs/{now + timedelta(seconds=n):%Y-%m-%d_%H-%M-%S}" for n in range(-1, 120)]
    for name in taken:
        Path(name).mkdir(parents=True)
    assert main(["train", *tiny, *QUICK]) == 0
    (folder,) = (str(path.parent) for path in Path("runs").glob("*/metrics.json"))
    assert folder.removesuffix("_2") in taken
    assert folder not in taken


def test_a_second_writer_is_refused_until_the_first_is_dead(start, wait_for, tiny, fails):
    first = start("+callbacks.fault.kind=wait", "+callbacks.fault.step=4", "hydra.run.dir=run")
    wait_for("run/waiting", first)
    before = listing("run")
    assert "another run is writing" in fails("train", *tiny, "hydra.run.dir=run")
    assert "another run is writing" in fails("train", "resume=run")
    assert listing("run") == before
    first.kill()
    first.wait()
    assert main(["train", *tiny, *QUICK, "hydra.run.dir=run"]) == 0
    assert len(list(Path("run/earlier-1").glob("events.*"))) == 1


def test_a_csv_logger_leaves_the_files_where_they_are_documented(train, tiny, fails):
    logger = ["~logger", "+logger._target_=pytorch_lightning.loggers.CSVLogger"]
    folder, _ = train(*logger)
    assert {"model.safetensors", "confusion/test.csv"} <= set(listing(folder))
    logs = listing(folder / "lightning_logs/version_0")
    assert [name for name in logs if not name.startswith("pictures")] == [
        "hparams.yaml",
        "metrics.csv",
    ]
    plant("flat/metrics.csv")
    flat = [*logger, "+logger.name=''", "+logger.version=''", "hydra.run.dir=flat"]
    assert "would replace metrics.csv" in fails("train", *tiny, *flat)
    assert untouched("flat/metrics.csv")


def test_a_mistake_leaves_a_users_empty_folder(fails):
    Path("mine").mkdir()
    fails("train", "optimizer.lr=-1", "hydra.run.dir=mine")
    assert listing() == ["mine"]


def test_scores_replace_nothing_unless_asked(fails):
    scoring = ["evaluate", f"model={STORED}/run/model.safetensors", f"data.path={STORED}/scans"]
    assert main([*scoring, "output=scores"]) == 0
    assert "metrics.json exists" in fails(*scoring, "output=scores")
    assert main([*scoring, "output=scores", "overwrite=true"]) == 0
    plant("mine/metrics.json")
    assert "metrics.json exists" in fails(*scoring, "output=mine")
    assert untouched("mine/metrics.json")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("results.csv", "-m"),
        ("results.png", "-m"),
        ("best.yaml", "-m"),
        ("multirun.yaml", "-m"),
        ("study.db", "sweep=optuna"),
        ("optimization_results.yaml", "sweep=optuna"),
    ],
)
def test_a_file_in_a_sweeps_way_is_named_before_any_trial(fails, tiny, name, kind):
    plant(name)
    one = ["hydra.sweeper.n_trials=1"] * (kind != "-m")
    assert f"would replace {name} in" in fails("train", kind, *one, *tiny, "hydra.sweep.dir=.")
    assert untouched(name)
    assert listing() == [name]


@pytest.mark.parametrize("reported_since", [False, True])
def test_a_report_keeps_a_table_that_the_user_has_replaced(fails, reported_since):
    shutil.copytree(STORED / "sweep", "sweep")
    if reported_since:
        assert main(["report", "sweep"]) == 0
    plant("sweep/results.csv")
    assert "would replace results.csv" in fails("report", "sweep")
    assert untouched("sweep/results.csv")


def test_a_second_sweep_is_refused_but_a_report_is_not(start, wait_for, tiny, fails):
    first = start("-m", "+callbacks.fault.kind=wait", "hydra.sweep.dir=sweep")
    wait_for("sweep/*/waiting", first)
    assert "another sweep is writing" in fails("train", "-m", *tiny, "hydra.sweep.dir=sweep")
    assert main(["report", "sweep"]) == 0
    Path("go").touch()
    assert first.wait(120) == 0
    assert ",finished," in Path("sweep/results.csv").read_text()
