"""A sweep that is run again, after its files have changed or it was killed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from run_files import metrics_of, rows
from sparselight.cli import main

pytestmark = pytest.mark.slow

SHAPES = ["data=shapes", "data.path=shapes", "callbacks=[checkpoints,sanitation]", "logger=csv"]


def write_shapes(seed):
    generator = np.random.default_rng(seed)
    for name in ("train/a/0", "train/a/1", "train/b/2", "val/a/3", "val/b/4"):
        Path("shapes", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"shapes/{name}.npy", generator.random((9, 3)))


@pytest.fixture
def sweep(tiny, capsys):
    """Run a sweep on the shapes; gives the number of trials that it started."""
    write_shapes(0)

    def run(*words, status=0):
        common = [*tiny, *SHAPES, "trainer.max_epochs=1", "hydra.sweep.dir=sweep"]
        assert main(["train", *words, *common]) == status
        return capsys.readouterr().out.count("Started")

    return run


@pytest.mark.parametrize(
    "kind",
    [
        ["-m", "seed=range(1)"],
        pytest.param(["sweep=optuna", "hydra.sweeper.n_trials=1"], marks=pytest.mark.slow),
    ],
    ids=["grid", "study"],
)
def test_trials_run_again_once_their_data_has_changed(sweep, kind):
    assert (sweep(*kind), sweep(*kind)) == (1, 0)
    (before,) = rows("sweep/results.csv")
    write_shapes(1)  # the same names and sizes
    assert (sweep(*kind), sweep(*kind)) == (1, 0)
    (after,) = rows("sweep/results.csv")
    assert after["trial"] == before["trial"]
    assert after["val/loss"] != before["val/loss"]
    kept = metrics_of(f"sweep/{before['trial']}/earlier-1")
    assert kept["val/loss"] == float(before["val/loss"])


def test_data_that_is_away_gives_no_old_scores_and_costs_no_training(sweep):
    sweep("-m", "seed=range(1)")
    (before,) = rows("sweep/results.csv")
    shutil.move("shapes", "away")
    Path("shapes").mkdir()  # as a disk that is not mounted leaves it
    sweep("-m", "seed=range(1)", status=1)
    assert [row["status"] for row in rows("sweep/results.csv")] == ["failed"]
    assert metrics_of(f"sweep/{before['trial']}")["val/loss"] == float(before["val/loss"])


def test_a_killed_sweep_with_a_config_folder_goes_on(sweep):
    Path("project").mkdir()
    words = ["-m", "--config-dir", "project", "seed=range(1)"]
    sweep(*words)
    # A sweep that is killed leaves its files' names in its record, without their digests.
    record = Path("sweep/.sparselight/sweep.json")
    record.write_text(
        json.dumps(json.loads(record.read_text()) | {"files": {"multirun.yaml": None}})
    )
    assert sweep(*words) == 0


def test_a_study_does_not_search_the_settings_of_its_own_objective(fails, tiny):
    words = ["sweep=optuna", "hydra.sweeper.n_trials=1", "task.label_smoothing=interval(0,0.3)"]
    assert "monitor.metric=val/accuracy" in fails("train", *words, *tiny)
