"""`resume=`, `model=`, a saved config and `evaluate` keep to what a run was made with."""

import json
import shutil
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import sparselight as sl
from run_files import QUICK, STORED, metrics_of, rows
from sparselight.cli import main

pytestmark = pytest.mark.slow

SCANS = ["data=scans", "task=segmentation", "data.path=scans", *QUICK]
UNET = ["network=unet", "network.widths=[2,2]", "network.depth=1"]
STORED_MODEL = f"model={STORED}/run/model.safetensors"


@pytest.fixture
def scans():
    return shutil.copytree(STORED / "scans", Path("scans"))


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def config_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def encoding_of(folder):
    with safe_open(Path(folder, "model.safetensors"), "pt") as file:
        return json.loads(file.metadata()["encoding"])["settings"]


@pytest.mark.parametrize("without", [[], ["~callbacks.sanitation"]])
def test_resuming_names_a_change_of_classes(train, scans, fails, without):
    train(*SCANS, *UNET, *without, tiny=False)
    config = Path("run/config.yaml").read_text()
    for path in scans.iterdir():
        edit(path, ",1\n", ",9\n")
    line = fails("train", "resume=run", "trainer.max_epochs=2")
    assert "the classes have changed (gone: '1'; new: '9')" in line
    assert Path("run/config.yaml").read_text() == config


def test_resuming_names_a_change_of_input_files_or_network(train, scans, fails):
    train(*SCANS, *UNET, "data.features=[intensity]", tiny=False)
    for change, message in (
        ("data.encoder.voxel_size=0.1", '"voxel_size": 0.5} and is'),
        ("data.features=[z]", 'data.features was ["intensity"] and is ["z"]'),
        ("data.classes=['6','2','1']", "the classes have changed (their order)"),
        ("network.widths=[3,3]", "the network is another"),
        ("optimizer=adamw", "the optimizer was torch.optim.SGD"),
    ):
        assert message in fails("train", "resume=run", change)
    first_row = (scans / "a_train.csv").read_text().splitlines()[1]
    edit(scans / "a_train.csv", first_row, "9" + first_row[1:])  # of the same size
    assert "were edited, added or removed" in fails("train", "resume=run")


def test_resuming_on_data_that_the_user_names_keeps_the_runs_scaling(train, scans):
    train(*SCANS, *UNET, "data.features=[intensity]", tiny=False)
    before = encoding_of("run")
    scans.rename("moved")
    assert main(["train", "resume=run", "data.path=moved"]) == 0
    shutil.copytree("moved", "more")
    Path("more/e_train.csv").write_text("x,y,z,intensity,classification\n0,0,0,60000,2\n")
    assert main(["train", "resume=run", "data.path=more", "trainer.max_epochs=2"]) == 0
    assert [row["file"] for row in rows("run/splits.csv") if row["split"] == "test"] == [
        "d_test.csv"
    ]
    after = torch.load("run/checkpoints/last.ckpt")["sparselight"]["encoding"]["settings"]
    assert all(after[key] == before[key] for key in ("feature_mean", "feature_std"))


def test_a_callbacks_deque_is_restored(train, faults):
    train(*faults, *QUICK, "+callbacks.memory._target_=faults.Remembering")
    assert main(["train", "resume=run", "trainer.max_epochs=2"]) == 0
    assert Path("remembered").read_text() == "deque([0, 1], maxlen=2)"


def test_state_that_an_older_checkpoint_lost_is_an_error(train, faults, fails):
    train(*faults, *QUICK, "+callbacks.memory._target_=faults.Remembering")
    checkpoint = torch.load("run/checkpoints/last.ckpt")
    checkpoint["sparselight"].pop("conversions", None)
    checkpoint["callbacks"]["Remembering"]["epochs"] = "<deque>"
    torch.save(checkpoint, "run/checkpoints/last.ckpt")
    assert "lacks a deque" in fails("train", "resume=run", "trainer.max_epochs=2")


def test_state_comes_back_from_a_safe_file_as_it_was_or_is_refused():
    from sparselight.models.plain_state import restorable, restore

    state = {
        "nested": (deque([{1, 2}, Path("a")], 3), Counter("aab"), frozenset([(1, 2)])),
        (1, "key"): defaultdict(list, a=[np.arange(6, dtype=np.float32).reshape(2, 3)]),
        "empty": np.zeros((0, 3), np.int8),
    }
    conversions = []
    torch.save((restorable(state, conversions), conversions), "state.pt")
    assert repr(restore(*torch.load("state.pt", weights_only=True))) == repr(state)
    for value in (object(), range(3), defaultdict(lambda: 1), {object(): 1}):
        with pytest.raises(RuntimeError, match=r"\['callbacks'\]\[0\] is a .* not be restored"):
            restorable({"callbacks": [value]}, [])


def test_a_models_input_settings_are_the_defaults(train, scans, caplog):
    folder, _ = train(STORED_MODEL, *SCANS, "optimizer.lr=0.0", tiny=False)
    assert encoding_of(folder).items() >= encoding_of(STORED / "run").items()
    ours, theirs = (sl.load_model(run / "model.safetensors") for run in (folder, STORED / "run"))
    torch.testing.assert_close(dict(ours.named_parameters()), dict(theirs.named_parameters()))
    assert "afresh" not in caplog.text
    assert config_of(folder)["data"]["features"] == ["intensity"]


def test_a_users_input_settings_win_over_the_models_with_a_warning(train, scans, caplog):
    changes = ["data.features=[z]", "data.label_map=null", "data.encoder.voxel_size=0.25"]
    folder, _ = train(STORED_MODEL, *SCANS, *changes, tiny=False)
    settings = encoding_of(folder)
    assert (settings["label_map"], settings["encoder"]["voxel_size"]) == (None, 0.25)
    assert settings["feature_mean"][0] < 2  # found anew, for heights
    assert 'data.features was ["intensity"] and is ["z"]' in caplog.text


def test_a_models_head_is_kept_for_the_same_classes_in_another_order(train, scans, caplog):
    first, _ = train(*SCANS, *UNET, "data.classes=['6','2','1']", tiny=False, name="first")
    second, _ = train(f"model={first}/model.safetensors", *SCANS, tiny=False)
    assert sl.load_model(second / "model.safetensors").classes == ["6", "2", "1"]
    assert "afresh" not in caplog.text


def test_a_models_input_settings_name_no_code(scans, fails):
    with safe_open(STORED / "run/model.safetensors", "pt") as file:
        metadata = file.metadata()
    encoding = json.loads(metadata["encoding"])
    encoding["settings"]["columns"] = {"_target_": "os.mkdir", "path": "ran"}
    weights = load_file(STORED / "run/model.safetensors")
    save_file(weights, "model.safetensors", metadata | {"encoding": json.dumps(encoding)})
    assert "name code to run" in fails("train", "model=model.safetensors", *SCANS)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "optimizer"),
    [
        ("optimizer=adamw", {"_target_": "torch.optim.AdamW", "lr": 0.003, "weight_decay": 0.01}),
        ("optimizer.lr=0.05", {"_target_": "torch.optim.SGD", "lr": 0.05}),
    ],
)
def test_a_saved_config_takes_another_group_and_its_schedule_follows(change, optimizer):
    assert main(["train", f"{STORED}/sweep/best.yaml", change, "hydra.run.dir=run"]) == 0
    config = config_of("run")
    assert optimizer.items() <= config["optimizer"].items()
    assert ("momentum" in config["optimizer"]) == (config["choices"]["optimizer"] == "sgd")
    assert config["network"]["width"] == 1
    (group,) = torch.load("run/checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert group["max_lr"] == optimizer["lr"]


def test_a_saved_config_sweeps_over_a_group():
    words = ["-m", f"{STORED}/sweep/best.yaml", "scheduler=none,cosine", "hydra.sweep.dir=sweep"]
    assert main(["train", *words, "callbacks=[checkpoints,guard]"]) == 0
    configs = [config_of(folder) for folder in sorted(Path("sweep").glob("scheduler-*"))]
    assert [config["scheduler"].get("eta_min") for config in configs] == [0, None]
    assert list(configs[0]["callbacks"]) == ["best", "last", "guard"]


def test_evaluate_reads_null_and_a_config_folder_as_train_does(train, scans, capsys, monkeypatch):
    monkeypatch.setattr(sl.network.registry.LAYERS, "entries", dict(sl.network.registry.BUILT_IN))
    train(*SCANS, *UNET, "data.test='a_*'", tiny=False)
    scoring = ["evaluate", "model=run/model.safetensors", "data.path=scans"]
    assert main([*scoring, "data.test=null", "output=by_layout"]) == 0
    assert main([*scoring, "data.test=d_*", "output=by_pattern"]) == 0
    assert metrics_of("by_layout") == metrics_of("by_pattern")

    Path("mine").mkdir()
    Path("mine/heads.py").write_text(
        "import sparselight as sl\nsl.register_layer('own')(sl.nn.ReLU)"
    )
    assert main([*scoring, "--config-dir", "mine", "imports=[heads]"]) == 0
    assert "own" in sl.network.registry.layer_names()


@pytest.mark.parametrize(
    ("recipe", "metric"),
    [
        (
            ["task.label_smoothing=0.3", "task.class_weights=[1,2,3,4,5,6,7,8,9,1]"],
            "test/objective",
        ),
        (["experiment=pendigits_vae", "network.widths=[2,2,2]"], "test/loss"),
    ],
)
def test_evaluate_scores_with_the_tasks_own_arguments(train, recipe, metric):
    lines = (",".join(map(str, [*torch.randint(99, (8,)).tolist(), n % 10])) for n in range(60))
    Path("digits.csv").write_text("\n".join(lines))
    data = ["data=strokes", "data.path=digits.csv"]
    _, trained = train(*recipe, *data, *QUICK, tiny=metric == "test/objective")
    assert main(["evaluate", "model=run/model.safetensors", data[1], "output=scored"]) == 0
    assert metrics_of("scored")[metric] == pytest.approx(trained[metric], rel=1e-4)
