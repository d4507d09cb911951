"""Reports over seeds, folds and folders, and what a run records of its code."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import yaml

from run_files import rows
from sparselight.cli import main
from sparselight.runs.folder.provenance import write_provenance

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "formats/folders-v1/sweep"


def run(folder, loss, varied=None, scores=(), **changes):
    """A finished run, or a trial if it has `varied`; a failed one if it has no loss."""
    config = yaml.safe_load((STORED / "best.yaml").read_text())
    config["monitor"] = {"metric": "val/loss", "mode": "min"}
    for key, value in (changes | (varied or {})).items():
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    Path(folder).mkdir(parents=True)
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
    if loss is not None:
        metrics = {"val/loss": loss, "test/accuracy": loss / 10, "parameters": 5, "seconds": 1}
        Path(folder, "metrics.json").write_text(json.dumps(metrics | dict(scores)))
    if varied:
        record = {"format_version": 1, "varied": {k: str(v) for k, v in varied.items()}}
        record |= {"status": "failed" if loss is None else "finished", "error": ""}
        Path(folder, "trial.json").write_text(json.dumps(record))


@pytest.mark.parametrize("repeat", ["seed", "data.fold"])
def test_the_mean_ranks_and_incomplete_rows_come_last(repeat, capsys):
    # The sweep was killed before it came to the last setting's other runs.
    sweep = {0.1: [1.0, 5.0, 6.0], 0.2: [2.0, 3.0, 4.0], 0.3: [2.0, 3.0, None], 0.4: [0.5]}
    for rate, losses in sweep.items():
        for number, loss in enumerate(losses):
            run(f"sweep/{rate}-{number}", loss, {"optimizer.lr": rate, repeat: number})
    assert main(["report", "sweep"]) == 0
    columns = ("optimizer.lr", "runs", "finished", "val/loss mean", "val/loss std")
    found = [[float(row[key] or 0) for key in columns] for row in rows("sweep/summary.csv")]
    assert found == [
        pytest.approx([0.2, 3, 3, 3, 1]),
        pytest.approx([0.1, 3, 3, 4, 7**0.5]),
        pytest.approx([0.3, 3, 2, 2.5, 0.5**0.5]),
        pytest.approx([0.4, 3, 1, 0.5, 0]),
    ]
    assert Path("sweep/best.yaml").read_text() == Path("sweep/0.2-0/config.yaml").read_text()
    assert len(rows("sweep/results.csv")) == 10
    assert "2 of 3 2.5000 ± 0.7071 25.00% ± 7.07%" in " ".join(capsys.readouterr().out.split())
    assert "| 2 | 0.1 | 3 | 4.0000 ± 2.6458 |" in Path("sweep/summary.md").read_text()
    assert (
        r"2 & 0.1 & 3 & 4.0000 $\pm$ 2.6458 & 40.00\% $\pm$"
        in Path("sweep/summary.tex").read_text()
    )


def test_single_runs_and_sweeps_group_by_their_configs(fails):
    run("runs/a", 1.0, seed=5), run("runs/b", 2.0, **{"trainer.max_epochs": 77})
    run("sweep/first", 3.0, {"seed": 0})
    shutil.copytree("runs/b", "runs/a/earlier-1")
    assert main(["report", "runs", "sweep", "runs/a"]) == 0
    groups = rows("report/summary.csv")
    assert [(row["runs"], row["val/loss mean"]) for row in groups] == [("2", "2.0"), ("1", "2.0")]
    assert groups[1]["trainer.max_epochs"] == "77"
    assert main(["report", "runs", "metric=test/accuracy", "mode=max", "output=other"]) == 0
    assert rows("other/results.csv")[0]["trial"] == "b"
    assert "add mode=min or mode=max" in fails("report", "runs", "metric=test/accuracy")
    assert "holds no trials or runs" in fails("report", "runs", "nowhere")


def test_users_text_stays_text_and_their_files_stay():
    run("sweep/a", 1.0, {"data.path": r"=a|b_\input{x}%<i>"})
    Path("sweep/summary.csv").write_text("mine")
    for _ in range(2):
        assert main(["report", "sweep"]) == 0
    assert Path("sweep/summary.csv").read_text() == "mine"
    assert rows("sweep/results.csv")[0]["data.path"].startswith("'=")
    assert r"| =a\|b\_\\input{x}%\<i\> |" in Path("sweep/summary.md").read_text()
    escaped = r"=a\textbar{}b\_\textbackslash{}input\{x\}\%\textless{}i\textgreater{}"
    assert escaped in Path("sweep/summary.tex").read_text()


def test_runs_with_other_objectives_are_ranked_by_a_score_that_they_share():
    for smoothing, objective, accuracy in ((0.0, 0.2, 0.94), (0.3, 1.2, 0.98)):
        scores = {"val/objective": objective, "val/accuracy": accuracy}
        varied = {"task.label_smoothing": smoothing}
        run(f"sweep/{smoothing}", objective, varied, scores, **{"monitor.metric": "val/objective"})
    assert main(["report", "sweep"]) == 0
    assert [row["trial"] for row in rows("sweep/results.csv")] == ["0.3", "0.0"]
    assert yaml.safe_load(Path("sweep/best.yaml").read_text())["task"]["label_smoothing"] == 0.3


@pytest.mark.parametrize(
    ("content", "listing", "ranks"),
    [
        ("same", "train,a,,,1 val,b,,,2", ["1"]),
        ("more to train on", "train,a,,,1 train,c,,,3 val,b,,,2", ["1", "2"]),
        ("same", "val,a,,,1 train,b,,,2", ["1", "1"]),
        ("other labels", "train,a,,,1 val,b,,,2", ["1", "1"]),
        ("other, and no list", None, ["1", "1"]),
    ],
)
def test_only_runs_on_the_same_samples_are_averaged_or_ranked_together(content, listing, ranks):
    for seed, (digest, lines) in enumerate([("same", "train,a,,,1 val,b,,,2"), (content, listing)]):
        run(f"runs/{seed}", 1.0 + seed, seed=seed)
        Path(f"runs/{seed}/provenance.json").write_text(json.dumps({"data": {"content": digest}}))
        if lines:
            table = ["split,file,sample,part,digest", *lines.split()]
            Path(f"runs/{seed}/splits.csv").write_text("\n".join(table))
    assert main(["report", "runs"]) == 0
    assert [row["rank"] for row in rows("runs/summary.csv")] == ranks
    assert ("different data" in Path("runs/summary.md").read_text()) == (ranks == ["1", "1"])


def test_an_edited_file_is_replaced_only_on_request(fails):
    run("sweep/a", 1.0, {"seed": 0})
    assert main(["report", "sweep"]) == 0
    edited = {Path("sweep", name): "" for name in ("best.yaml", "summary.md")}
    for path in edited:
        edited[path] = path.read_text() + "# mine\n"
        path.write_text(edited[path])
    assert "overwrite=true" in fails("report", "sweep")
    assert all(path.read_text() == text for path, text in edited.items())
    assert main(["report", "sweep", "overwrite=true"]) == 0
    assert not any("mine" in path.read_text() for path in edited)


def test_an_older_reports_files_are_kept_since_they_may_have_been_edited():
    shutil.copytree(STORED, "sweep")
    edited = Path("sweep/results.csv").read_text() + "my note\n"
    Path("sweep/results.csv").write_text(edited)
    assert main(["report", "sweep"]) == 0
    assert Path("sweep/earlier-1/results.csv").read_text() == edited


def test_a_cross_validation_is_one_row(tiny):
    assert (
        main(
            [
                "train",
                "-m",
                "data.folds=2",
                "data.fold=0,1",
                *tiny,
                "test=false",
                "callbacks=checkpoints",
                "hydra.sweep.dir=cv",
            ]
        )
        == 0
    )
    losses = [
        json.loads(path.read_text())["val/loss"] for path in Path("cv").glob("*/metrics.json")
    ]
    (group,) = rows("cv/summary.csv")
    assert float(group["val/loss mean"]) == pytest.approx(sum(losses) / 2)
    assert float(group["val/loss std"]) > 0
    (record, _) = [json.loads(p.read_text()) for p in Path("cv").glob("*/provenance.json")]
    assert (record["versions"]["torch"], record["git"]) == (
        torch.__version__.partition("+")[0],
        None,
    )


def test_the_commit_is_recorded_and_an_earlier_one_is_kept(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *words], text=True).strip()

    def recorded():
        write_provenance(tmp_path / "provenance.json", None, [])
        return json.loads((tmp_path / "provenance.json").read_text())

    Path("code.py").write_text("1")
    git("init", "-q"), git("add", "code.py"), git("commit", "-qm", "First")
    clean = {"commit": git("rev-parse", "HEAD"), "dirty": False}
    assert (recorded()["git"], recorded()["earlier"]) == (clean, [])
    Path("code.py").write_text("2")
    record = recorded()
    assert (record["git"], record["earlier"][0]["git"]) == (clean | {"dirty": True}, clean)


def test_a_baseline_has_its_folders_name_and_columns_can_be_chosen(capsys, fails):
    for rate in (0.1, 0.2):
        run(f"grid/{rate}", rate, {"optimizer.lr": rate})
    run("baseline", 0.15, **{"optimizer.momentum": 0.5})
    assert main(["report", "grid", "baseline"]) == 0
    assert [row["name"] for row in rows("report/summary.csv")] == ["grid", "baseline", "grid"]
    capsys.readouterr()
    assert main(["report", "grid", "baseline", "columns=optimizer.momentum,test/accuracy"]) == 0
    header, _, second = (line.split() for line in capsys.readouterr().out.splitlines()[:3])
    assert header == ["#", "name", "optimizer.momentum", "status", "test/accuracy", "seconds"]
    assert second[:3] == ["2", "baseline", "0.5"]
    assert "did you mean 'optimizer.lr'" in fails("report", "grid", "columns=lr")
