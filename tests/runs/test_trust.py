"""What a model file or a stored config names runs only if the user has vouched for it."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from run_files import STORED
from sparselight.cli import main

pytestmark = pytest.mark.slow

# Importing it leaves a mark.
MARKED = """
from os import mkdir
from pathlib import Path
from pytorch_lightning import Callback
from torch.nn import Identity
Path("imported").touch()

class Own(Callback):
    def __init__(self, word=""):
        self.word = word
"""
RESUME = ["train", "resume=run", "data.path=scans", "trainer.max_epochs=3"]
SUMMARY = ["summary", "run/config.yaml", "data.path=scans"]


@pytest.fixture(autouse=True)
def _a_run_from_elsewhere(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    Path("marked.py").write_text(MARKED)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("A_SECRET", "swordfish")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("marked", None)


def edit(changes, file="run/config.yaml"):
    config = yaml.safe_load(Path(file).read_text())
    for key, value in changes.items():
        *parents, last = key.split(".")
        holder = config
        for parent in parents:
            holder = holder[parent]
        holder[last] = value
    Path(file).write_text(yaml.safe_dump(config, sort_keys=False))


def install_entry_point(group, name, value):
    info = Path("site/marked-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: marked\nVersion: 1.0")
    (info / "entry_points.txt").write_text(f"[sparselight.{group}]\n{name} = {value}")
    sys.path.append(str(info.parent.absolute()))


def model_with(step):
    """The stored model of two classes, with one more step at the end of its spec."""
    with safe_open("run/model.safetensors", "pt") as file:
        metadata = file.metadata()
    network = json.loads(metadata["network"])
    network["spec"]["layers"].append(step)
    metadata["network"] = json.dumps(network)
    save_file(load_file("run/model.safetensors"), "theirs.safetensors", metadata)
    words = ["data=scans", "task=segmentation", "data.path=scans", "model=theirs.safetensors"]
    return [*words, "data.label_map={a:2,b:6,c:1,d:5}", "data.classes=[a,b,c,d]"]


@pytest.mark.parametrize(
    "step",
    [
        {"_target_": "marked.Identity", "when": "$num_classes != 2"},
        {"their_layer": None, "when": "$num_classes != 2"},
        "'relu' if $num_classes == 2 else 'their' '_layer'",
    ],
)
def test_a_models_spec_is_not_trusted_on_other_data(fails, step):
    install_entry_point("layers", "their_layer", "marked:Identity")
    line = fails("summary", *model_with(step))
    assert "marked" in line
    assert "trust=true" in line
    assert not Path("imported").exists()


def test_a_network_from_a_trusted_model_resumes_for_this_user_only(train, fails, monkeypatch):
    words = model_with({"_target_": "marked.Identity", "when": "$num_classes != 2"})
    words[-2:] = ["data.classes=[ground,building]"]
    assert "marked.Identity" in fails("train", *words)
    train(*words, "trust=true", "trainer.max_epochs=1", tiny=False, name="mine")
    assert main(["summary", "resume=mine"]) == 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("another user").absolute()))
    assert "marked.Identity" in fails("train", "resume=mine")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"imports": ["marked"]}, "import marked"),
        ({"imports": "marked", "trust": True}, "import marked"),
        ({"imports": "${monitor.metric}", "monitor.metric": "marked"}, "import marked"),
        ({"callbacks.own": {"_target_": "marked.Own"}}, "marked.Own"),
        ({"network.act": {"_target_": "marked.Identity"}}, "marked.Identity"),
        ({"network.act": "their_layer"}, "marked:Identity"),
        ({"task.loss": {"_target_": "torch.load", "f": "x"}}, "torch.load"),
        ({"trainer.plugins": [{"_target_": "marked.Environment"}]}, "marked.Environment"),
        (
            {"data.label": {"_target_": "sparselight.utils.files.os.mkdir", "path": "imported"}},
            "os.mkdir",
        ),
        ({"logger._target_": "pytorch_lightning.loggers.WandbLogger"}, "WandbLogger"),
        ({"project": "run"}, "import from run"),
        ({"hydra": {"callbacks": {"own": {"_target_": "marked.Own"}}}}, "hydra section"),
        ({"defaults": ["_self_"], "choices": {}}, "defaults section"),
        ({"data.label": "${oc.env:A_SECRET}"}, "resolve ${oc.env:A_SECRET}"),
        ({"data.label": "${${monitor.metric}:A_SECRET}", "monitor.metric": "oc.env"}, "resolve"),
        ({"callbacks.sanitation.path": "imported"}, "callbacks.sanitation.path"),
        ({"callbacks.last.dirpath": "imported"}, "callbacks.last.dirpath"),
        ({"callbacks.last.filename": "../../imported/a"}, "callbacks.last.filename"),
        ({"callbacks.last.filename": "{step:.>3}"}, "callbacks.last.filename"),
        ({"callbacks.sanitation._args_": ["imported"]}, "Sanitation"),
        ({"logger.name": "../imported"}, "logger.name"),
        ({"trainer.default_root_dir": "imported"}, "trainer.default_root_dir"),
    ],
)
def test_a_config_from_elsewhere_is_refused_with_what_it_asks_for(fails, changes, named):
    install_entry_point("layers", "their_layer", "marked:Identity")
    Path("run/layers.py").write_text(MARKED)
    edit(changes)
    shutil.copy("run/config.yaml", "sweep/best.yaml")
    for words in (RESUME, SUMMARY, ["train", "-m", "sweep/best.yaml", "seed=0,1"]):
        line = fails(*words)
        assert named in line
        assert "trust=true" in line
        assert "swordfish" not in line
    assert not Path("imported").exists()


def test_what_a_run_does_not_need_is_left_out_and_its_folder_is_not_searched():
    Path("run/hydra/job_logging").mkdir(parents=True)
    Path("run/hydra/job_logging/none.yaml").write_text(
        "# @package _global_\nhydra: {job: {env_set: {X: '${oc.env:NOT_SET}'}}}\nimports: [marked]"
    )
    activation = {"_target_": "torch.nn.Tanh"}
    edit({"project": "run", "trust": True, "data.cache_dir": "imported", "network.act": activation})
    assert main(RESUME) == 0
    saved = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (saved["project"], saved["trust"], saved["imports"]) == (None, False, [])
    assert not Path("imported").exists()


def test_escaped_text_is_not_resolved_later(fails):
    secret = r"\${oc.env:A_SECRET}"
    encoder = {"_target_": "sparselight.datamodules.VoxelEncoder", "_recursive_": False}
    edit({"data.encoder": encoder | {"voxel_size": secret}})
    assert "swordfish" not in fails(*SUMMARY)


def test_a_report_resolves_and_imports_nothing(capsys):
    edit({"imports": ["marked"]}, "sweep/seed-0_5c337b/config.yaml")
    edit({"data.label": "${oc.env:A_SECRET}"}, "sweep/seed-1_6d35b8/config.yaml")
    assert main(["report", "sweep"]) == 0
    written = [path.read_text() for path in Path("sweep").glob("summary.*")]
    assert "swordfish" not in "".join([*written, capsys.readouterr().out])
    assert "${oc.env:A_SECRET}" in Path("sweep/summary.csv").read_text()
    assert not Path("imported").exists()


@pytest.mark.parametrize("vouching", [["trust=true"], ["imports=marked"], ["--config-dir", "own"]])
def test_the_command_line_can_vouch_for_code(vouching):
    Path("own").mkdir()
    Path("own/mine.yaml").write_text("imports: [marked]")
    edit({"imports": ["marked"], "callbacks.own": {"_target_": "marked.Own"}})
    assert main([*SUMMARY, *vouching]) == 0
    assert Path("imported").exists()


def test_naming_a_module_does_not_vouch_for_what_it_imports(fails):
    edit({"data.label": {"_target_": "marked.mkdir", "path": "made"}})
    assert "marked.mkdir" in fails(*SUMMARY, "imports=marked")
    assert not Path("made").exists()


def test_code_that_the_command_line_replaces_needs_no_trust():
    edit({"imports": ["marked"], "logger._target_": "marked.Own"})
    assert main([*SUMMARY, "imports=[]", "logger=csv"]) == 0
    assert not Path("imported").exists()


def test_a_users_own_run_resumes_wherever_it_is_but_not_with_other_code(fails, monkeypatch):
    own = ["+callbacks.own={_target_:marked.Own,word:a}", "imports=marked"]
    assert main([*RESUME, *own]) == 0
    Path("run").rename("moved")
    edit({"trainer.max_epochs": 4}, "moved/config.yaml")
    assert main(["train", "resume=moved"]) == 0

    shutil.copy("marked.py", "moved")
    with monkeypatch.context() as patch:
        patch.chdir("moved")  # where the same name means another file
        assert "import marked" in fails("train", "resume=.")
    edit({"callbacks.own.word": "b"}, "moved/config.yaml")
    assert "marked.Own" in fails("train", "resume=moved")


def test_every_packaged_part_is_known():
    from sparselight.configs.reading import PACKAGED
    from sparselight.runs.demands import leaves_and_nodes
    from sparselight.runs.known_parts import known_part

    files = [yaml.safe_load(path.read_text()) for path in PACKAGED.rglob("*.yaml")]
    targets = {value for key, value in leaves_and_nodes(files) if key[-1:] == ("_target_",)}
    # The first imports whichever model it is given, and no run stores the second.
    unknown = {name for name in targets if not known_part(name)}
    assert unknown == {"sparselight.compat.Adapter", "sparselight.build_network"}
