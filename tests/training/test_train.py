import pytest
import torch
from omegaconf import OmegaConf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from sparselight.cli import main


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
    "overrides", ["optimizer=adamw scheduler=cosine", "scheduler=none", "data.val_fraction=0"]
)
def test_other_recipes(train, overrides):
    folder, metrics = train(*overrides.split())
    assert ("val/loss" in metrics) == ("val_fraction" not in overrides)
    assert metrics["test/loss"] > 0
    assert (folder / "checkpoints" / "best.ckpt").exists()


def test_summary(capsys):
    assert main(["summary", "network.width=2", "network.depth=1"]) == 0
    convolutions = 9 * (3 * 2 + 2 * 4 + 4 * 6 + 6 * 8)
    dense = 9 * (3 * 2 * 31**2 + 2 * 4 * 16**2 + 4 * 6 * 8**2 + 6 * 8 * 4**2) + 8 * 10
    lines = capsys.readouterr().out.replace(",", "").splitlines()
    parameters, sparse, if_dense = map(int, lines[-3].split()[1:])
    assert parameters == convolutions + 2 * (2 + 4 + 6 + 8) + 8 * 10 + 10
    assert 0 < sparse < if_dense == dense
    assert lines[1].split()[:4] == ["stem.0.0", "SubmanifoldConv", "2", "54"]


def test_the_inspection_switches(train, capsys):
    _, plain = train(name="plain")
    _, metrics = train("inspect.counters=true", "inspect.compare=true", "inspect.timers=true")
    assert metrics["test/loss"] == plain["test/loss"]
    for split in ("train", "val", "test"):
        assert metrics[f"{split}/multiply_adds"] > metrics[f"{split}/hidden_states"] > 10
    assert "network.stem.0.0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("sumary", "did you mean 'summary'"), ("summary network.act=rleu", "did you mean 'relu'")],
)
def test_a_mistake_takes_one_line(capsys, arguments, message):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
