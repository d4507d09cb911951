import csv
import json
import os
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit
import torch
from omegaconf import OmegaConf

from sparselight.cli import main
from sparselight.configs import compose
from sparselight.runs.cluster.process import usable_cores
from sparselight.sweeps.trials import gpus_for

pytestmark = pytest.mark.slow

QUICK = ["trainer.max_epochs=1", "~callbacks.confusion", "hydra.sweep.dir=sweep"]


def results(tmp_path):
    return list(csv.DictReader((tmp_path / "sweep/results.csv").read_text().splitlines()))


def test_bad_trials_cost_only_themselves_and_alone_are_repeated(shell, tmp_path, capsys):
    grid = ["-m", *QUICK, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    printed = shell(*grid, "+callbacks.fault.kind=raise,diverge,crash,none", status=1, real=True)
    best, *failed = results(tmp_path)
    assert (best["rank"], best["callbacks.fault.kind"], best["status"]) == ("1", "none", "finished")
    errors = {row["callbacks.fault.kind"]: row["error"] for row in failed}
    assert (errors["raise"], errors["crash"]) == ("ZeroDivisionError: planted", "killed by SIGSEGV")
    assert errors["diverge"].startswith("the loss is nan")
    assert "SIGSEGV" in printed
    folder = tmp_path / "sweep" / best["trial"]
    assert folder.name.startswith("kind-none_")
    assert json.loads((folder / "rank0.json").read_text())["threads"] == max(usable_cores() // 2, 1)

    printed = shell("-m", *QUICK, "+callbacks.fault.kind=none,crash", status=1)
    assert [
        line.split()[1][:10] for line in printed.splitlines() if line.startswith("Started")
    ] == ["kind-crash"]
    for name in ("results.csv", "results.png", "best.yaml"):
        (tmp_path / "sweep" / name).unlink()
    assert main(["report", "sweep"]) == 0
    assert results(tmp_path)[0] == best
    assert (tmp_path / "sweep/results.png").read_bytes().startswith(b"\x89PNG")
    assert OmegaConf.load(tmp_path / "sweep/best.yaml") == OmegaConf.load(folder / "config.yaml")


def test_a_study_resumes_and_keeps_ddp_ranks_on_one_config(shell, tmp_path):
    study = ["sweep=optuna", *QUICK, "trainer=ddp", "trainer.devices=2"]
    for trials in (1, 2):
        assert shell(*study, f"hydra.sweeper.n_trials={trials}").count("Started") == 1
    rows = results(tmp_path)
    assert float(rows[0]["val/objective"]) < float(rows[1]["val/objective"])
    for row in rows:
        rates = [
            json.loads(path.read_text())["lr"]
            for path in (tmp_path / "sweep" / row["trial"]).glob("rank*.json")
        ]
        assert rates == [float(row["optimizer.lr"])] * 2


def test_a_grid_through_submitit_with_ddp_and_a_dead_rank(shell, tmp_path):
    fault = ["+callbacks.fault.kind=none,SIGKILL", "+callbacks.fault.rank=1"]
    shell(
        "-m",
        *QUICK,
        "hydra/launcher=submitit_local",
        "trainer=ddp",
        "trainer.devices=2",
        *fault,
        status=1,
    )
    finished, failed = results(tmp_path)
    assert (finished["status"], failed["status"]) == ("finished", "failed")
    assert (
        torch.load(tmp_path / "sweep" / finished["trial"] / "checkpoints/last.ckpt")["global_step"]
        == 3
    )


@pytest.mark.parametrize(
    ("slots", "ranks", "expected"),
    [(2, 1, ["01", "23"]), (4, 1, list("0123")), (3, 2, ["01", "23", "01"])],
)
def test_gpus_are_shared_out(slots, ranks, expected):
    assert ["".join(gpus_for("0123", slot, slots, ranks)) for slot in range(slots)] == expected


def test_a_study_runs_on_all_of_joblibs_cores(tiny, tmp_path):
    study = ["sweep=optuna", "hydra/launcher=joblib", "hydra.sweeper.n_trials=1"]
    assert main(["train", *study, *tiny, *QUICK]) == 0
    assert [row["status"] for row in results(tmp_path)] == ["finished"]


def test_a_study_walks_a_grid_once(tiny, faults, tmp_path, capsys):
    study = ["train", "sweep=optuna", "hydra/sweeper/sampler=grid", *tiny, *faults, *QUICK]
    for started in (2, 0):
        assert main([*study, "hydra.sweeper.n_trials=2"]) == 0
        assert capsys.readouterr().out.count("Started") == started
    rates = {float(row["optimizer.lr"]) for row in results(tmp_path)}
    assert len(rates & {0.001, 0.01, 0.1, 0.5}) == 2
    # The sweeper stumbles when the last trial of a grid fails.
    assert main([*study, "optimizer.lr=choice(-1,-2)", "hydra.sweep.dir=failing"]) == 1
    assert capsys.readouterr().out.count("Failed") == 2


def test_a_grid_over_an_interval_is_refused(fails):
    words = ["sweep=optuna", "hydra/sweeper/sampler=grid", "optimizer.lr=interval(0.1,0.2)"]
    assert "needs choice(...) or range(...)" in fails("train", *words)


def test_a_killed_submitit_job_is_one_failed_trial(tiny, faults, tmp_path, monkeypatch):
    monkeypatch.setattr(submitit.Job, "_results_timeout_s", 0)  # how long it looks for a result
    words = ["-m", "hydra/launcher=submitit_local", "+callbacks.fault.kind=kill_job,none"]
    assert main(["train", *words, *tiny, *faults, *QUICK]) == 1
    finished, failed = results(tmp_path)
    assert (finished["status"], failed["status"]) == ("finished", "failed")
    assert "ended without a result" in failed["error"]


@pytest.mark.parametrize(
    ("answer", "is_lost"),
    [
        ("true", True),
        ("echo Invalid job id >&2; false", True),
        ("echo 7_2", False),
        ("false", False),
    ],
)
def test_a_job_that_only_slurms_queue_has_missed_is_lost(tmp_path, monkeypatch, answer, is_lost):
    from sparselight.runs.hydra_adapter import lost_jobs

    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{answer}\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(lost_jobs, "time", SimpleNamespace(sleep=lambda seconds: None))
    ends_late = iter([False] * 100 + [True])
    job = SimpleNamespace(job_id="7_2", done=lambda: next(ends_late))
    assert lost_jobs._vanishes(job) == is_lost


@pytest.fixture
def next_release(monkeypatch):
    """Adds a default key to the packaged trainer, wherever that file is read."""
    original = OmegaConf.load

    def load(file):
        content = original(file)
        if "num_sanity_val_steps" in content:
            content["benchmark"] = False
        return content

    return lambda: monkeypatch.setattr(OmegaConf, "load", load)


def test_trials_stay_finished_when_a_release_adds_a_default(tiny, next_release, capsys):
    def started(*more):
        assert main(["train", "-m", "seed=range(1)", *tiny, *QUICK, *more]) == 0
        return capsys.readouterr().out.count("Started")

    assert started("~optimizer.weight_decay") == 1
    next_release()
    assert started("~optimizer.weight_decay") == 0
    # A key that the user adds, or no longer takes out, makes another trial.
    assert started("~optimizer.weight_decay", "trainer.benchmark=true") == 1
    assert started() == 1


def test_trials_without_workers_stay_finished_under_auto(tiny, capsys):
    for more, started in [(["data.num_workers=0"], 1), ([], 0)]:
        assert main(["train", "-m", "seed=range(1)", *tiny, *QUICK, *more]) == 0
        assert capsys.readouterr().out.count("Started") == started


def test_the_first_releases_trials_stay_finished_too(tmp_path, next_release, capsys):
    stored = runpy.run_path(str(Path(__file__).parents[1] / "formats/test_stored_folders.py"))
    shutil.copytree(stored["STORED"] / "sweep", tmp_path / "sweep")
    next_release()
    stored["test_the_sweep_stays_finished"](capsys)


def test_a_key_that_was_taken_out_of_a_first_release_trial_is_no_new_default(tmp_path):
    from sparselight.runs.hydra_adapter import read_config
    from sparselight.sweeps.identity import trial_folder

    sweep = Path(__file__).parents[1] / "formats/folders-v1/sweep"
    settings = read_config(sweep / "best.yaml")
    varied = {"seed": str(settings.seed)}
    assert trial_folder(sweep, varied, settings).exists()
    settings.callbacks["samples"] = OmegaConf.to_container(compose().callbacks.samples)
    assert not trial_folder(sweep, varied, settings).exists()
