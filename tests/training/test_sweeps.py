import csv
import json

import pytest
import torch
from omegaconf import OmegaConf

from sparselight.cli import main
from sparselight.runs.process import usable_cores
from sparselight.sweeps.trials import gpus_for

QUICK = ["trainer.max_epochs=1", "~callbacks.confusion", "hydra.sweep.dir=sweep"]


def results(tmp_path):
    return list(csv.DictReader((tmp_path / "sweep/results.csv").read_text().splitlines()))


def test_bad_trials_cost_only_themselves_and_alone_are_repeated(shell, tmp_path, capsys):
    grid = ["-m", *QUICK, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    printed = shell(*grid, "+callbacks.fault.kind=raise,diverge,crash,none", status=1)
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
