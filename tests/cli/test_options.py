"""The commands' options and flags."""

import logging

import pytest

import sparselight as sl
from sparselight.cli import main

OPTIONS = {
    "evaluate": "model data data.path data.votes split output device imports trust",
    "predict": "model input output data data.columns device imports trust",
    "export": "checkpoint output half",
}


@pytest.fixture
def _own_logging():
    """Hydra's `--info` leaves the root logger at DEBUG, writing to that test's output."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    yield
    root.setLevel(level)
    root.handlers[:] = handlers


@pytest.mark.parametrize(
    ("command", "option"), [(c, option) for c in OPTIONS for option in OPTIONS[c].split()]
)
def test_a_commands_options(command, option, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def complaint(key):
        with pytest.raises(SystemExit, match="2"):  # for want of a file
            main([command, f"{key}=true"])
        return capsys.readouterr().err

    assert "unknown key" in complaint(f"not_{option}")
    assert "unknown key" not in complaint(option)


@pytest.mark.parametrize("command", [*OPTIONS, "report", "summary", "doctor"])
@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_a_commands_help(command, flag, capsys):
    assert main([command, flag]) == 0
    assert f"sparselight {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("--cfg job", "seed: 0"),
        ("-c job --resolve -p scheduler optimizer.lr=0.25", "max_lr: 0.25"),
        ("--cfg hydra --package hydra.run hydra.run.dir=here", "dir: here"),
        ("--info defaults", "optimizer/sgd"),
        ("--cfg job --config-dir mine optimizer=own", "lr: 0.125"),
        ("--cfg job -cd mine optimizer=own", "lr: 0.125"),
        ("--cfg job --config-path mine --config-name whole", "seed: 7"),
        ("--cfg job -cp mine -cn whole", "seed: 7"),
        ("--cfg job mine/whole.yaml", "seed: 7"),
        ("--cfg job trainer.val_check_interval=5", "val_check_interval: 5"),
    ],
)
@pytest.mark.usefixtures("_own_logging")
def test_the_flags_of_train(words, printed, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine/optimizer").mkdir(parents=True)
    (tmp_path / "mine/optimizer/own.yaml").write_text("lr: 0.125")
    (tmp_path / "mine/whole.yaml").write_text("seed: 7")
    assert main(["train", *words.split()]) == 0
    assert printed in capsys.readouterr().out


def test_the_version_flag(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.strip() == sl.__version__
