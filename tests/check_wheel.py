"""The wheel of `make wheel`, in a new environment that has no compiler. `make test-wheel` runs this."""

import csv
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

import sparselight as sl
from sparselight.datamodules import Pendigits

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    env = os.environ | {"PATH": str(Path(command[0]).parent)}
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "dist").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    run(folder / "bin/pip", "install", "--no-deps", wheel, cwd=folder)
    # Borrow the dependencies. A folder named in a .pth file does not have its own .pth files read,
    # so the editable install stays out of sight.
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    origin = run(
        folder / "bin/python", "-c", "import sparselight; print(sparselight.__file__)", cwd=folder
    )
    assert origin.startswith(str(site))
    return folder / "bin"


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    names = [n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n]
    assert {name.split("/")[0] for name in names} == {"sparselight"}
    assert {Path(name).suffix for name in names} - {""} == {
        ".py",
        ".yaml",
        ".npz",
        ".safetensors",
        ".md",
        ".so",
        ".cu",
        ".cuh",
        ".typed",
    }
    assert "-py3-none-manylinux_" in wheel.name


def test_the_packaged_model_predicts(scripts, tmp_path):
    program = (
        "import numpy as np, sparselight as sl; model = sl.Predictor('aerial');"
        "labels = model(np.random.default_rng(0).random((2000, 3)) * (40, 40, 0.05)).labels;"
        "print(model.classes[np.bincount(labels).argmax()])"
    )
    assert run(scripts / "python", "-c", program, cwd=tmp_path) == "ground\n"


def test_the_source_distribution_has_all_that_a_build_needs():
    (path,) = (ROOT / "dist").glob("*.tar.gz")
    with tarfile.open(path) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    folders = ["plugin", "ops", "datamodules", "configs", "pyproject.toml", "README.md"]
    tracked = subprocess.check_output(["git", "ls-files", *folders], cwd=ROOT, text=True).split()
    assert set(tracked) - names == set()


def test_the_kernels_use_torchs_own_threads(scripts, tmp_path):
    program = """
import torch, sparselight as sl
sl.nn.SubmanifoldConv(1, 2, dim=1)(sl.SparseTensor.from_dense(torch.ones(1, 1, 3)))
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line})
"""
    (runtime,) = run(scripts / "python", "-c", program, cwd=tmp_path).split()
    assert "/torch" in runtime


def test_the_default_run_reaches_its_accuracy(scripts, tmp_path):
    printed = run(scripts / "sparselight", "train", cwd=tmp_path)
    (metrics,) = tmp_path.glob("runs/*/metrics.json")
    assert json.loads(metrics.read_text())["test/accuracy"] >= 0.985
    assert "tensorboard --logdir" in printed


def test_a_new_process_finds_the_installed_stand_ins(scripts, tmp_path):
    child = "import MinkowskiEngine, sparseconvnet, spconv; print(spconv.__file__)"
    script = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    )
    (tmp_path / "job.py").write_text(script)
    printed = run(scripts / "python", "-m", "sparselight.compat", "job.py", cwd=tmp_path)
    assert printed.startswith(str(scripts.parent))


def copy_examples(folder):
    ignore = shutil.ignore_patterns("javascript")  # it may hold installed packages
    shutil.copytree(ROOT / "examples", folder, ignore=ignore, dirs_exist_ok=True)


def test_a_users_project_extends_the_installed_package(scripts, tmp_path):
    copy_examples(tmp_path)
    run(
        scripts / "sparselight",
        "train",
        "--config-dir",
        "project",
        "experiment=arcs",
        "hydra.run.dir=out",
        cwd=tmp_path,
    )
    assert json.loads((tmp_path / "out/metrics.json").read_text())["test/accuracy"] > 0.95


@pytest.mark.parametrize(
    "words",
    [
        "own_app.py network.width=8 trainer.max_epochs=1 ~callbacks.confusion",
        "lightning_cli.py fit --config lightning_cli.yaml --trainer.max_epochs 1",
    ],
    ids=["Hydra", "LightningCLI"],
)
def test_an_example_app_trains_a_model(words, scripts, tmp_path):
    copy_examples(tmp_path)
    run(scripts / "python", *words.split(), cwd=tmp_path)
    (model,) = tmp_path.rglob("model.safetensors")
    digits = Pendigits().splits.test[:200]
    labels = [result.labels[0] for result in sl.Predictor(model)(digits)]
    assert sum(label == digit.label for label, digit in zip(labels, digits, strict=True)) > 140


def test_a_users_own_task_loss_transform_and_data_do_a_whole_job(scripts, tmp_path):
    copy_examples(tmp_path)

    def sparselight(command, *words):
        project = [] if command == "report" else ["--config-dir", "project"]
        return run(scripts / "sparselight", command, *project, *words, cwd=tmp_path)

    run(scripts / "python", "project/make_trails.py", "walks", cwd=tmp_path)
    recipe = ["experiment=trails", "data.path=walks", "task.tolerance=20"]
    sparselight("train", *recipe, "hydra.run.dir=one")
    trained = json.loads((tmp_path / "one/metrics.json").read_text())
    assert trained["test/degrees"] < 10  # a guess gives 90

    sparselight("train", "-m", "seed=1,2", *recipe, "hydra.sweep.dir=sweep")
    assert "test/degrees" in sparselight("report", "one", "sweep")
    (group,) = csv.DictReader((tmp_path / "report/summary.csv").read_text().splitlines())
    assert group["finished"] == "3"

    model = "model=one/model.safetensors"
    sparselight("evaluate", model, "data.path=walks", "output=scored")
    scored = json.loads((tmp_path / "scored/metrics.json").read_text())
    tested = {key: value for key, value in trained.items() if key.startswith("test/")}
    assert scored == pytest.approx(tested, rel=1e-5, abs=1e-6)  # float32 means over other batches

    sparselight("predict", model, "input=walks/test.trail", "output=headings.csv")
    rows = csv.DictReader((tmp_path / "headings.csv").read_text().splitlines())
    walks = map(json.loads, (tmp_path / "walks/test.trail").read_text().splitlines())
    pairs = zip(rows, walks, strict=True)
    errors = [abs((float(r["heading"]) - w["heading"] + 180) % 360 - 180) for r, w in pairs]
    assert sum(errors) / len(errors) == pytest.approx(trained["test/degrees"], rel=1e-3)
