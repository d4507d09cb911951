import csv
import json
import math
import struct
from pathlib import Path

import pytest
import torch
from hydra._internal.hydra import Hydra
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import sparselight as sl
from groves import save_groves
from running import aerial_on
from sparselight import configs
from sparselight.cli import main

pytestmark = pytest.mark.slow


def weights(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


def test_a_run_fills_its_folder(train, capsys):
    folder, metrics = train("optimizer.lr=0.05", name="é (1)=x")
    for split in ("train", "val", "test"):
        assert 0 <= metrics[f"{split}/accuracy"] <= metrics[f"{split}/top5_accuracy"] <= 1
    assert weights(folder).keys() == weights(folder, "best").keys()
    assert OmegaConf.load(folder / "config.yaml").scheduler.max_lr == 0.05
    assert "${" not in (folder / "config.yaml").read_text()

    events = EventAccumulator(str(folder)).Reload()
    assert events.Scalars("test/accuracy")[-1].value == pytest.approx(metrics["test/accuracy"])
    start = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert parse_session_start_info_plugin_data(start).hparams["optimizer.lr"].number_value == 0.05
    printed = capsys.readouterr().out
    assert f"{metrics['test/accuracy']:.2%}" in printed
    assert f"tensorboard --logdir '{folder}'" in printed


def test_it_learns(train):
    _, metrics = train(
        "network.width=12", "trainer.max_epochs=1", "++trainer.limit_train_batches=60"
    )
    assert metrics["val/accuracy"] > 0.8


def test_the_seed_decides_the_result_and_an_earlier_run_is_kept(train):
    folder, _ = train()
    train()
    torch.testing.assert_close(weights(folder), weights(folder / "earlier-1"), rtol=0, atol=0)
    other, _ = train("seed=1", name="other")
    assert not torch.equal(*(weights(run)["network.head.weight"] for run in (folder, other)))


@pytest.mark.parametrize(
    "overrides",
    [
        "optimizer=adamw scheduler=cosine trainer.precision=64-true",
        "scheduler=none +rate=0.1 optimizer.lr=${rate}",
        "data.val_fraction=0",
    ],
)
def test_other_recipes(train, overrides):
    folder, metrics = train(*overrides.split())
    assert ("val/loss" in metrics) == ("val_fraction" not in overrides)
    assert metrics["test/loss"] > 0
    assert (folder / "checkpoints" / "best.ckpt").exists()


def test_a_misspelt_monitor_gets_the_nearest_metric(train, capsys):
    with pytest.raises(SystemExit, match="2"):
        train("monitor.metric=val/acuracy")
    assert "did you mean 'val/accuracy'" in capsys.readouterr().err


def test_summary(capsys):
    assert main(["summary", "network.width=2", "network.depth=1"]) == 0
    convolutions = 9 * (3 * 2 + 2 * 4 + 4 * 6 + 6 * 8)
    dense = 9 * (3 * 2 * 21**2 + 2 * 4 * 11**2 + 4 * 6 * 6**2 + 6 * 8 * 3**2) + 8 * 10
    lines = capsys.readouterr().out.replace(",", "").splitlines()
    parameters, sparse, if_dense = map(int, lines[-3].split()[1:])
    assert parameters == convolutions + 2 * (2 + 4 + 6 + 8) + 8 * 10 + 10
    assert 0 < sparse < if_dense == dense
    assert lines[1].split()[:4] == ["stem.0.0", "SubmanifoldConv", "2", "54"]


def test_the_summarys_rows_add_up_with_attention(capsys):
    words = ["network.widths=[4,18]", "network.conv_levels=1", "experiment=pendigits_quick"]
    assert main(["summary", "network=litept", *words]) == 0
    rows = [line.split() for line in capsys.readouterr().out.replace(",", "").splitlines()[1:-2]]
    *layers, total = [row for row in rows if len(row) == 7 or row[0] == "total"]
    assert sum(row[1] == "Attention" for row in layers) == 2
    assert sum(int(row[-1]) for row in layers) == int(total[-1])


@pytest.mark.parametrize("words", [[], ["hydra.mode=RUN"]])
def test_a_single_run_composes_its_config_twice(train, monkeypatch, words):
    compose, calls = Hydra.compose_config, []

    def counted(*arguments, **options):
        calls.append(options)
        return compose(*arguments, **options)

    monkeypatch.setattr(Hydra, "compose_config", counted)
    train(*words)
    assert len(calls) == 2  # to check the command, and for the job


def test_the_mode_in_the_config_makes_a_sweep(tiny):
    assert main(["train", *tiny, "hydra.mode=MULTIRUN", "hydra.sweep.dir=sweep", "seed=0,1"]) == 0
    assert len(list(Path("sweep").glob("*/metrics.json"))) == 2


def test_the_inspection_switches(train, capsys):
    _, plain = train(name="plain")
    _, metrics = train("inspect.counters=true", "inspect.compare=true", "inspect.timers=true")
    assert metrics["test/loss"] == plain["test/loss"]
    for split in ("train", "val", "test"):
        assert metrics[f"{split}/multiply_adds"] > metrics[f"{split}/hidden_states"] > 10
    assert "network.stem.0.0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sumary", "did you mean 'summary'"),
        ("summary network.act=rleu", "did you mean 'relu'"),
        ("summary model=aerial", "the model aerial takes 3 axes, and the data has 2"),
        ("train data.path=tiles", "needs a kind of data that reads files, such as data=scans"),
        ("train -m seed=0,1 --cfg job", "give only one of -m, --cfg and --info"),
        ("train optimizer.rl=1", "unknown key 'optimizer.rl'; did you mean 'optimizer.lr'"),
        ("train netwrok=vgg", "did you mean 'network'"),
        ("train network=resnte", "did you mean 'resnet'"),
        ("train +optimizer.momentun=1", "did you mean 'optimizer.momentum'"),
        ("train +data.bach_size=1", "did you mean 'data.batch_size'"),
        ("train +sead=1", "did you mean 'seed'"),
        ("train optimizer.lr=fast", "optimizer.lr must be float, got 'fast'"),
        ("train trainer.max_epochs=ten", "trainer.max_epochs must be"),
        ("train seed=1,2", "add -m"),
        ("train seed=one", "seed must be int"),
        ("train optimizer.lr=-1", "optimizer: Invalid learning rate"),
        ("train monitor.mode=best", "expected one of max, min"),
        ("train imports=[nowhere]", "cannot import 'nowhere'"),
        ("inspect . imports=[nowhere,else]", "cannot import 'nowhere'"),
        ("train logger=null", "~GROUP leaves it out"),
        ("train lr", "cannot read 'lr'"),
        ("train data=shapes", "data.path has no value"),
        ("train data=shapes data.path=nowhere(é)", "nowhere(é) does not exist"),
        ("train network=unet", "does not fit the data or task: a target for each sample needs"),
        ("train task=segmentation", "use task=classification"),
        ("train task=vae", "use network=vae"),
        ("train resume=nowhere", "is not a run folder"),
        ("train format_version=3", "needs a newer sparselight"),
        ("predict modle=x", "did you mean 'model'"),
        ("report .", "holds no trials"),
    ],
)
def test_a_mistake_takes_one_line_and_leaves_no_folder(capsys, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.glob("runs/*"))


def test_help_lists_the_groups_and_examples(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])
    printed = capsys.readouterr().out
    assert "resnet" in printed.split("network:")[1].splitlines()[0]
    assert "resume=RUN_FOLDER" in printed


def test_a_saved_config_repeats_its_run_and_text_stays_text(train, tmp_path):
    names = ["=1+1", "$x^2$", "${oc.env:HOME}", "a/b", "é"]
    lines = [
        json.dumps({"word": name, "drawing": [[[0, n], [0, 9]]]})
        for name in names
        for n in range(8)
    ]
    (tmp_path / "words.ndjson").write_text("\n".join(lines))
    listed = ",".join("'" + name.replace("${", "\\${") + "'" for name in names)
    folder, metrics = train("data=strokes", "data.path=words.ndjson", f"data.classes=[{listed}]")
    assert (
        list(OmegaConf.load(folder / "config.yaml").data.classes)
        == sl.load_model(folder / "model.safetensors").classes
        == names
    )
    header = next(csv.reader((folder / "confusion/test.csv").read_text().splitlines()))
    assert header[1:] == ["'=1+1", *names[1:]]
    assert main(["train", str(folder / "config.yaml"), "hydra.run.dir=again"]) == 0
    torch.testing.assert_close(weights(folder), weights(tmp_path / "again"), rtol=0, atol=0)
    assert (
        json.loads((tmp_path / "again/metrics.json").read_text())["test/loss"]
        == metrics["test/loss"]
    )


def test_a_users_file_hides_the_packaged_one(train, tmp_path):
    (tmp_path / "mine/optimizer").mkdir(parents=True)
    (tmp_path / "mine/optimizer/sgd.yaml").write_text("{_target_: torch.optim.SGD, lr: 0.0123}")
    folder, _ = train("--config-dir", "mine")
    assert OmegaConf.load(folder / "config.yaml").optimizer.lr == 0.0123


@pytest.mark.parametrize("text", ["seed: 3", "# Mine\ndefaults: [override /optimizer: adamw]"])
def test_an_experiment_without_its_header_is_told_so(train, tmp_path, capsys, text):
    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/bare.yaml").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        train("--config-dir", "mine", "experiment=bare")
    assert "# @package _global_" in capsys.readouterr().err


def test_a_users_own_datamodule(train, own_data):
    folder, metrics = train(*own_data)
    assert weights(folder)["network.stem.0.0.weight"].shape == (4, 5, 3)
    assert metrics["train/loss"] > 0


@pytest.mark.parametrize(
    "experiment", sorted(p.stem for p in (Path(configs.__file__).parent / "experiment").iterdir())
)
def test_every_experiment_trains_in_mixed_precision_with_accumulation(
    train, tiles, tmp_path, experiment
):
    (tmp_path / "digits.tra").write_text("".join(f"0,0,1,1,2,{n},{n % 2}\n" for n in range(40)))
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx/train-images-idx3-ubyte").write_bytes(
        struct.pack(">HBB3I", 0, 8, 3, 40, 8, 8) + bytes(n % 251 for n in range(64 * 40))
    )
    (tmp_path / "idx/train-labels-idx1-ubyte").write_bytes(
        struct.pack(">HBBI", 0, 8, 1, 40) + bytes([0, 1] * 20)
    )
    paths = {"aerial": tiles, "fashion": "idx", "pendigits_full": "digits.tra"}
    paths["scans"] = paths["fine_tune"] = tiles
    paths["molecules"] = tmp_path / "qm"
    paths["molecules"].mkdir()
    rows = [f"{n},{n}.5,C,{x},0,0" for n in range(40) for x in (0, 1 + n / 9)]
    for name, own in (("atoms.csv", rows), ("targets.csv", rows[::2])):
        Path("qm", name).write_text("\n".join(["sample,gap,element,x,y,z", *own]))
    path = [f"data.path={path}" for start, path in paths.items() if experiment.startswith(start)]
    options = "trainer.precision=bf16-mixed trainer.accumulate_grad_batches=2 trainer.max_epochs=1 data.batch_size=4"
    options += " data.crops_per_scan=12" * (experiment in ("scans", "fine_tune"))
    if experiment == "aerial":
        path = aerial_on(tiles)
    if experiment == "instances":
        path = [*save_groves("groves"), "data.crops_per_scan=6"]
    folder, metrics = train(f"experiment={experiment}", *path, *options.split(), tiny=False)
    assert 0 < metrics["val/loss"] < 1e5
    assert torch.load(folder / "checkpoints/last.ckpt")["global_step"] == 2
    assert "train/samples" in EventAccumulator(str(folder)).Reload().Tags()["images"]
    assert bool(sl.load_model(folder / "model.safetensors").classes) == (experiment != "molecules")


def test_sparseconvnets_recipe_decays_once_an_epoch(train):
    folder, _ = train("experiment=sparseconvnet")
    (group,) = torch.load(folder / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert (group["lr"], group["nesterov"]) == (pytest.approx(0.1 * math.exp(-0.04 * 2)), True)


@pytest.mark.slow  # the compiler builds C++
def test_a_compiled_run_learns_the_same_weights_under_the_same_keys(train):
    torch.compiler.reset()
    small = ("network.widths=[4,8]", "network.depth=1", "test=false")
    plain, _ = train(*small, name="plain")
    with torch.profiler.profile() as profile:
        compiled, _ = train(*small, "compile=true", name="compiled")
    assert any("Torch-Compiled Region" in event.key for event in profile.key_averages())
    torch.testing.assert_close(weights(compiled), weights(plain), atol=1e-4, rtol=1e-3)
    assert sl.load_model(compiled / "model.safetensors")


def test_a_vae_cannot_be_compiled(fails):
    assert "cannot take a VAE" in fails("train", "experiment=pendigits_vae", "compile=true")


def test_the_last_epoch_is_validated_whatever_the_interval(train):
    latest = ("monitor.metric=step", "monitor.mode=max")
    folder, _ = train("trainer.max_epochs=3", "trainer.check_val_every_n_epoch=2", *latest)
    assert torch.load(folder / "checkpoints/best.ckpt", weights_only=True)["epoch"] == 2
