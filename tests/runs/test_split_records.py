"""A run lists its splits, its model knows them, and a run with nothing to learn is refused."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import sparselight as sl
from run_files import QUICK, metrics_of, rows
from sparselight.cli import main

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[1] / "formats/scans-v1"
BRIEF = [*QUICK, "trainer.enable_progress_bar=false", "logger=csv", "++callbacks.scan_views=null"]
SCANS = ["data=scans", "task=segmentation", "network=unet", "network.widths=[2,2]", *BRIEF]
STROKES = ["data=strokes", "network.width=2", "network.depth=1", *BRIEF]


def write_scan(path, seed, codes=(1, 2)):
    """Each has as many points as its seed says, so a count of points tells which were scored."""
    points = np.random.default_rng(seed).uniform(0, 4, (30 + seed, 3)).round(3)
    table = np.column_stack([points, np.resize(codes, len(points))])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, table, "%g", ",", header="x,y,z,classification", comments="")


def run(*words, name="run"):
    assert main(["train", *words, f"hydra.run.dir={name}"]) == 0
    return f"model={name}/model.safetensors"


def listed(folder, split):
    return {row["file"] for row in rows(f"{folder}/splits.csv") if row["split"] == split}


def scored(*words):
    shutil.rmtree("scores", ignore_errors=True)
    assert main(["evaluate", *words, "output=scores", "device=cpu"]) == 0
    return metrics_of("scores")


@pytest.fixture(scope="module")
def drawn_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    for number in range(14):
        write_scan(folder / f"scans/{number}.csv", number)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setenv("PL_GLOBAL_SEED", "0")
        run(*SCANS, f"data.path={folder}/scans", name=folder / "run")
    return folder


@pytest.fixture
def model(drawn_run):
    """Of a run on 14 scans with drawn splits, which is copied into the working folder."""
    for name in ("run", "scans"):
        shutil.copytree(drawn_run / name, name)
    return "model=run/model.safetensors"


def test_a_run_lists_the_splits_that_it_scored(model):
    assert [len(listed("run", split)) for split in ("train", "val", "test")] == [11, 1, 2]
    Path("held").mkdir()
    for name in listed("run", "test"):
        shutil.copy(f"scans/{name}", "held")
    assert scored(model, "data.path=held")["test/loss"] == pytest.approx(
        metrics_of("run")["test/loss"], rel=1e-5
    )


def add_a_newline():
    with open("scans/3.csv", "a") as file:
        file.write("\n")


def rename_all():
    for number, path in enumerate(sorted(Path("scans").iterdir(), reverse=True)):
        path.rename(f"scans/tile_{number}.csv")


def add_scans():
    for number in range(20, 25):
        write_scan(f"scans/0_{number}.csv", number)


def move_a_training_point():
    path = Path("scans", min(listed("run", "train")))
    path.write_text(path.read_text() + "1,1,1,2\n")


@pytest.mark.parametrize("change", [add_a_newline, rename_all, add_scans, move_a_training_point])
def test_evaluate_scores_the_runs_test_split_after_the_folder_changed(model, change):
    change()
    expected = metrics_of("run")["test/loss"]
    assert scored(model, "data.path=scans")["test/loss"] == pytest.approx(expected, rel=1e-5)


def test_evaluate_leaves_trained_samples_out_of_other_data(model, fails, capsys):
    write_scan("mixed/new.csv", 40)
    shutil.copy("scans/0.csv", "mixed/old.csv")
    shutil.copy("scans/1.csv", "mixed/older.csv")
    assert scored(model, "data.path=mixed") == scored(model, "data.path=mixed/new.csv")
    assert "has trained on all of this data" in fails("evaluate", model, "data.path=mixed/old.csv")
    line = fails("evaluate", model, "data.path=mixed", "data.test=old*")
    assert "has trained on all that data.test names" in line
    assert "train/loss" in scored(model, "data.path=mixed/old.csv", "split=train")
    assert "all/loss" in scored(model, "data.path=mixed", "split=all")


def test_other_data_with_the_same_names_is_new(model, capsys):
    for number in range(14):
        write_scan(f"other/{number}.csv", 50 + number)
    scored(model, "data.path=other")
    assert "all of the data: 14 sample(s)" in capsys.readouterr().out


def test_a_published_test_split_stays_after_a_file_changed(capsys):
    for area in range(1, 7):
        write_scan(f"scans/Area_{area}/room.csv", area)
    model = run(*SCANS, "data.path=scans", "data.published_splits={test:'*Area_5/*'}")
    with open("scans/Area_1/room.csv", "a") as file:
        file.write("\n")
    metrics = scored(model, "data.path=scans")
    assert metrics["test/loss"] == pytest.approx(metrics_of("run")["test/loss"], rel=1e-5)
    strips = scored(model, "data.path=scans", "split=val")
    assert strips["val/loss"] == pytest.approx(metrics_of("run")["val/loss"], rel=1e-5)


def test_without_a_test_split_the_validation_split_is_scored_under_its_name():
    for number, name in enumerate(["train/a", "train/b", "val/c"]):
        write_scan(f"scans/{name}.csv", number)
    metrics = scored(run(*SCANS, "data.path=scans"), "data.path=scans")
    assert metrics["val/loss"] == pytest.approx(metrics_of("run")["val/loss"], rel=1e-5)
    assert {key.partition("/")[0] for key in metrics} == {"val"}
    assert Path("scores/confusion/val.csv").exists()


def held_out(folder):
    """By the points that the run scored, since each scan has another number of them."""
    return sum(int(n) for row in rows(f"{folder}/confusion/test.csv") for n in [*row.values()][1:])


def test_a_run_from_a_model_keeps_its_splits_and_remembers_them(model, fails):
    add_scans()
    words = [word for word in SCANS if "confusion" not in word and "network" not in word]
    tuned = run(
        model,
        *words,
        "data.path=scans",
        "data.split_seed=3",
        "data.test_fraction=0.4",
        name="tuned",
    )
    sizes = {path.name: len(path.read_text().splitlines()) - 1 for path in Path("scans").iterdir()}
    assert held_out("tuned") == sum(sizes[name] for name in listed("tuned", "test"))
    for split in ("train", "val", "test"):
        assert listed("run", split) <= listed("tuned", split)

    for number in range(3):
        write_scan(f"other/{number}.csv", 60 + number)
    again = run(tuned, *words, "data.path=other", name="again")
    trained = f"data.path=scans/{min(listed('run', 'train'))}"
    assert "has trained on all of this data" in fails("evaluate", again, trained)
    folds = ["data.path=scans", "data.folds=3", "data.fold=0"]
    assert "has trained on samples of fold 0" in fails("train", model, *words, *folds)


def test_resuming_on_more_data_holds_out_nothing_that_was_trained_on(model):
    before = {split: listed("run", split) for split in ("train", "val", "test")}
    add_scans()
    shutil.move("scans", "more")
    assert main(["train", "resume=run", "data.path=more", "trainer.max_epochs=2"]) == 0
    assert all(names <= listed("run", split) for split, names in before.items())


def test_a_stored_model_without_a_record_keeps_its_splits():
    shutil.copytree(STORED / "tiles", "tiles")
    words = [f"model={STORED}/run/model.safetensors", "experiment=scans", "data.path=tiles"]
    still = ["optimizer.lr=0", "freeze=['*','!head']", "trainer.limit_train_batches=1"]
    run(*words, *BRIEF, *still, "data.split_seed=5", "data.crops_per_scan=1")
    for name in ("val/loss", "test/loss"):
        assert metrics_of("run")[name] == pytest.approx(metrics_of(STORED / "run")[name], rel=1e-3)


def test_a_model_names_no_path(tmp_path):
    for number in range(3):
        write_scan(f"scans/tile{number}.csv", number)
    Path("held.txt").write_text("tile0\n")
    lists = [f"data.test='{tmp_path}/held.txt'", f"data.exclude='{tmp_path}/old/*'"]
    run(*SCANS, "data.path=scans", *lists)
    with safe_open("run/model.safetensors", "pt") as file:
        text = json.dumps(file.metadata())
    assert tmp_path.name not in text
    assert "tile0" not in text


def test_one_class_is_nothing_to_learn(fails):
    for number in range(2):
        write_scan(f"scans/{number}.csv", number, codes=[1])
    reason = "all of the training data has the class '1', so there is nothing to learn"
    assert reason in fails("train", *SCANS, "data.path=scans")
    assert reason in fails("inspect", "scans")


def test_a_path_one_level_too_high_is_explained(fails):
    for number in range(8):
        Path(f"top/digits/{number % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"top/digits/{number % 2}/{number}.csv").write_text(f"x,y\n0,0\n{number},9\n")
    for command in (["train", *STROKES, "data.path=top"], ["inspect", "top", "data=strokes"]):
        assert fails(*command).endswith("top/digits")


def test_a_constant_target_is_nothing_to_learn(fails):
    for number in range(4):
        write_scan(f"scans/{number}.csv", number, codes=[7])
    words = [*SCANS, "task=regression", "data.path=scans", "data.targets=classification"]
    assert "every training target is 7, so there is nothing to learn" in fails("train", *words)


def test_a_class_without_points_is_named_before_training(caplog):
    write_scan("scans/a.csv", 0)
    run(*SCANS, "data.path=scans", "data.label_map={low:1,high:2,water:9}")
    assert "they are not learned: water" in caplog.text


OWN = """
import numpy as np
from sparselight.datamodules import Sample
from sparselight.tasks import Classification

class Lines:
    def __init__(self, flat=0):
        self.flat = flat

    def __len__(self):
        return 40

    def __getitem__(self, n):
        end = (9, n / 20) if n % 2 else (n / 20, 9)
        return Sample(np.array([(0, 0), end]), label=self.flat if n % 2 else 1 - self.flat)

class Negated(Classification):
    def forward(self, inputs):
        return -self.network(inputs)
"""


@pytest.fixture
def own(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "own_lines", raising=False)
    Path("mine/data").mkdir(parents=True)
    Path("mine/own_lines.py").write_text(OWN)
    for name, flat, classes in (("lines", 0, "flat, steep"), ("swapped", 1, "steep, flat")):
        dataset = f"{{_target_: own_lines.Lines, flat: {flat}}}"
        Path(f"mine/data/{name}.yaml").write_text(
            f"defaults: [datasets, _self_]\ntrain: {dataset}\ntest: {dataset}\n"
            f"classes: [{classes}]\nencoder: {{_target_: sparselight.datamodules.StrokeEncoder}}\n"
        )
    return ["--config-dir", "mine"]


def test_evaluate_matches_classes_by_name(own, fails):
    model = run(*own, *STROKES[1:], "data=lines")
    same, swapped = (scored(model, *own, f"data={name}") for name in ("lines", "swapped"))
    assert swapped == pytest.approx(same)
    assert sl.load_model("run/model.safetensors").classes == ["flat", "steep"]
    line = fails("evaluate", model, *own, "data=lines", "data.classes=[flat,round]")
    assert "the class 'round', which is not among the model's" in line


def test_evaluate_refuses_a_task_that_was_not_registered(own, fails):
    model = run(*own, *STROKES[1:], "data=lines", "task._target_=own_lines.Negated")
    assert "task Negated was not registered" in fails("evaluate", model, *own, "data=lines")


def test_evaluate_downloads_nothing_into_a_mistyped_path(fails, monkeypatch):
    def download(*arguments, **options):
        pytest.fail("it was downloaded")

    monkeypatch.setattr("torchvision.datasets.MNIST", download)
    Path("mnist").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)
    header = np.array([0x803, 20, 8, 8], ">u4").tobytes()
    Path("mnist/train-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
    labels = np.array([0x801, 20], ">u4").tobytes() + bytes([0, 1] * 10)
    Path("mnist/train-labels-idx1-ubyte").write_bytes(labels)
    model = run(*STROKES[1:], "data=images", "data.dataset=mnist", "data.path=mnist")
    assert fails("evaluate", model, "data.path=mnits").endswith("mnits does not exist")
    assert not Path("mnits").exists()
