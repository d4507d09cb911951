"""A program written against a release keeps working. A later release adds a record, and edits none."""

import importlib
import json
import logging
import pkgutil
import runpy
from pathlib import Path

import pytest

import sparselight as sl
from sparselight import configs
from sparselight.cli import main

HERE = Path(__file__).parent
SURFACE = runpy.run_path(str(HERE / "surface.py"))
RECORDS = [json.loads(path.read_text()) for path in sorted(HERE.glob("surface-*.json"))]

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


def breaks(old, new):
    """Why a call that fitted the parameters `old` might not fit `new`, or mean something else."""

    def positional(listed):
        stars = (place for place, parameter in enumerate(listed) if parameter[0] == "*")
        return [p.partition("=")[0] for p in listed[: next(stars, len(listed))]]

    old_defaults, new_defaults = (
        {p.partition("=")[0]: p.partition("=")[2] for p in listed if p != "*"}
        for listed in (old, new)
    )
    if positional(new)[: len(positional(old))] != positional(old):
        yield "the positional parameters moved"
    for name, default in old_defaults.items():
        if name not in new_defaults:
            yield f"{name} is gone"
        elif default not in ("", new_defaults[name]):
            yield f"the default of {name} changed"
    for name, default in new_defaults.items():
        if name not in old_defaults and name[0] != "*" and not default:
            yield f"{name} is new and required"


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (["a", "b=1", "d=0", "*", "c=2", "e=0"], []),
        (["b=1", "a", "*", "c=2"], ["the positional parameters moved"]),
        (["a", "*", "b=1", "c=2"], ["the positional parameters moved"]),
        (
            ["a", "b=3", "*", "d"],
            ["the default of b changed", "c is gone", "d is new and required"],
        ),
    ],
)
def test_the_comparison_notices_a_break(new, expected):
    assert list(breaks(["a", "b=1", "*", "c=2"], new)) == expected


@pytest.mark.parametrize("record", RECORDS)
def test_names_and_their_parameters(record):
    found = []
    for place, old in record["names"].items():
        module, _, name = place.partition(":")
        assert name.partition(".")[0] in importlib.import_module(module).__all__
        new = SURFACE["describe"](pkgutil.resolve_name(place))
        found += [f"{place}: {cause}" for cause in breaks(old, new)]
    assert found == []


@pytest.mark.parametrize("record", RECORDS)
def test_config_choices_and_their_keys(record):
    for choice, keys in record["config"].items():
        now = SURFACE["config_keys"](*choice.split())
        # A key that has become a mapping can still be named.
        gone = [key for key in keys if not any(f"{k}.".startswith(f"{key}.") for k in now)]
        assert gone == [], choice


@pytest.mark.parametrize("record", RECORDS)
def test_the_names_in_network_specs(record):
    assert set(record["network"]["blocks"]) <= set(configs.compose("network=base").network.blocks)
    for name in record["network"]["layers"]:
        with pytest.raises(ValueError, match="already registered"):
            sl.register_layer(name)(print)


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
