"""The packaged configs under Hydra's own `instantiate`, and our classes under LightningCLI."""

import importlib
import json
import sys
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from jsonargparse import ArgumentParser
from omegaconf import OmegaConf

import sparselight as sl
from helpers import FAMILIES
from plugin_parts import blobs, both_packages, scans, small_network, trainer
from sparselight import callbacks
from sparselight.configs import compose
from sparselight.configs.composing import own_hydra
from sparselight.configs.reading import choices_of
from sparselight.datamodules import DataModule, VoxelEncoder, transforms
from sparselight.models.plain_state import plain
from sparselight.runs import hydra_adapter
from sparselight.tasks import Task

EXAMPLES = Path(__file__).parents[2] / "examples"
KINDS = sorted({*choices_of("data")} - {"loading", "files", "datasets"})
DATA_CONFIGS = [f"data={n}" for n in KINDS] + [f"experiment={n}" for n in choices_of("experiment")]


def alone(group, name):
    """One file in an app that has nothing else."""
    with own_hydra():
        return hydra.compose(None, [f"+{group}={name}"])[group]


def data_node(choice):
    node = compose(choice, *["+data.sources.a.path=a"] * (choice == "data=mix")).data
    if choice == "data=simulated":
        return node
    return OmegaConf.merge(node, {"path": "nowhere"}) if "path" in node.keys() else node  # noqa: SIM118


def settings(data):
    """The plain values that the constructor has kept, with those of its encoder and transforms."""
    parts = [(type(part).__name__, vars(part)) for part in [data.encoder, *data.transforms] if part]
    sources = {name: settings(own) for name, own in getattr(data, "sources", {}).items()}
    return json.loads(json.dumps(plain(vars(data) | {"parts": parts, "sources": sources})))


def for_cli(node):
    """A config with `_target_` in LightningCLI's words."""
    if isinstance(node, list):
        return list(map(for_cli, node))
    if not isinstance(node, dict):
        return node
    arguments = {key: for_cli(value) for key, value in node.items() if not str(key).startswith("_")}
    return (
        {"class_path": node["_target_"], "init_args": arguments}
        if "_target_" in node
        else arguments
    )


def cli_of(package, config, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program"])
    Path("cli.json").write_text(json.dumps(config))
    return importlib.import_module(f"{package.__name__}.cli").LightningCLI(
        Task,
        DataModule,
        subclass_mode_model=True,
        subclass_mode_data=True,
        auto_configure_optimizers=False,
        seed_everything_default=0,
        run=False,
        args=["--config", "cli.json"],
    )


@pytest.mark.parametrize("choice", DATA_CONFIGS)
def test_each_data_config_builds_as_in_our_command(choice):
    node = data_node(choice)
    written = OmegaConf.to_container(node)
    expected = settings(hydra_adapter.instantiate("data", written))
    assert {"encoder", "transforms", "batch_size"} <= expected.keys()
    assert settings(instantiate(node)) == expected

    parser = ArgumentParser(exit_on_error=False)  # as LightningCLI's
    parser.add_subclass_arguments(DataModule, "data")
    found = parser.instantiate_classes(parser.parse_object({"data": for_cli(written)})).data
    assert settings(found) == expected


def test_a_data_config_of_ones_own_needs_no_convert(tmp_path):
    expected = scans(
        tmp_path / "tiles",
        label_map={"low": [2], "high": [5, 6]},
        encoder=VoxelEncoder([1.0, 1.0, 0.5]),
        transforms=[transforms.Flip([0, 1])],
    )
    node = {
        "_target_": "sparselight.datamodules.Scans",
        "path": "tiles",
        "label_map": {"low": [2], "high": [5, 6]},
        "features": ["intensity"],
        "encoder": {
            "_target_": "sparselight.datamodules.VoxelEncoder",
            "voxel_size": [1.0, 1.0, 0.5],
        },
        "transforms": [{"_target_": "sparselight.datamodules.transforms.Flip", "axes": [0, 1]}],
    }
    found = instantiate(node)
    batches = [next(iter(data.train_dataloader())) for data in (found, expected)]
    assert torch.equal(batches[0].inputs.features, batches[1].inputs.features)
    assert torch.equal(batches[0].targets, batches[1].targets)
    assert plain(found.encoding()) == plain(expected.encoding())


@pytest.mark.parametrize(
    "name", [*(n for n in FAMILIES if "minkunet" not in n or "14" in n), "vae"]
)
def test_each_network_config_builds(name):
    shape = {"in_channels": 3, "dim": 2, "num_classes": 5, "spatial_size": 32}
    network = instantiate(alone("network", name), **shape)
    assert network.built_from == sl.build_network(name, **shape).built_from


def test_each_other_config_builds_in_an_app_that_has_nothing_else():
    for name in choices_of("callbacks"):
        made = list(instantiate(alone("callbacks", name)).values())
        assert made
        assert all(hasattr(callback, "on_fit_start") for callback in made)
    assert instantiate(alone("callbacks", "default")).best.monitor == "val/loss"
    for name in choices_of("logger"):
        made = instantiate(alone("logger", name))
        assert all(log.save_dir for log in (made.values() if name == "both" else [made]))
    for name in choices_of("trainer"):
        assert instantiate(alone("trainer", name), accelerator="cpu").max_epochs == 20
    for name in choices_of("optimizer"):
        assert instantiate(alone("optimizer", name), small_network().parameters()).param_groups
    vae = sl.build_network("vae", in_channels=1, dim=2, spatial_size=8, widths=[4, 4])
    for name in choices_of("task"):
        network = vae if name == "vae" else small_network()
        assert instantiate(alone("task", name), network=network).name == name


@pytest.mark.parametrize("name", choices_of("scheduler"))
def test_each_scheduler_config_trains(name):
    config = compose(f"scheduler={name}")
    task = instantiate(
        config.task,
        network=small_network(),
        optimizer=instantiate(config.optimizer, _partial_=True),
        scheduler=config.scheduler and instantiate(config.scheduler, _partial_=True),
        recipe=config.recipe,
    )
    (fit := trainer(enable_checkpointing=False)).fit(task, blobs())
    assert (fit.optimizers[0].param_groups[0]["lr"] == 0.3) == (name == "none")


@both_packages
def test_every_part_is_set_from_lightning_clis_yaml(package, tmp_path, monkeypatch):
    scans(tmp_path / "tiles")
    tilt = {"class_path": "sparselight.datamodules.transforms.Tilt", "init_args": {"slope": 0.1}}
    data = {"path": "tiles", "label_map": {"ground": 2, "high": [5, 6]}, "crop_size": 10}
    data |= {"encoder": "VoxelEncoder", "transforms": [tilt], "crops_per_scan": 8, "batch_size": 2}
    shape = {"spec": "unet", "in_channels": 1, "dim": 3, "num_classes": 2}
    network = {"class_path": "sparselight.build_network", "init_args": shape}
    model = {
        "network": network | {"dict_kwargs": {"widths": [4, 8]}},
        "optimizer": {"class_path": "SGD", "init_args": {"lr": 0.1}},
        "scheduler": {"class_path": "OneCycleLR", "init_args": {"max_lr": 0.1}},
        "loss": ["cross_entropy", {"type": "dice", "weight": 0.5}],
        "metrics": ["CohenKappa"],
        "class_weights": "balanced",
        "recipe": {"freeze": ["stem"]},
    }
    names = [name for name in callbacks.__all__ if not name.endswith("Error")]
    ours = [{"class_path": f"sparselight.callbacks.{name}"} for name in names]
    ours[names.index("ScanViews")]["init_args"] = {"count": 0}
    ours[names.index("Confusion")]["init_args"] = {"figures": False}
    config = {
        "data": {"class_path": "Scans", "init_args": data},
        "model": {"class_path": "Segmentation", "init_args": model},
        "trainer": {"max_epochs": 1, "accelerator": "cpu", "logger": False, "callbacks": ours},
    }
    cli = cli_of(package, config, monkeypatch)
    cli.trainer.fit(cli.model, cli.datamodule)
    assert (cli.datamodule.encoder, cli.datamodule.transforms) == (
        VoxelEncoder(),
        [transforms.Tilt(0.1)],
    )
    assert cli.trainer.lr_scheduler_configs[0].scheduler.total_steps == 4
    assert {"val/cohen_kappa", "val/objective/dice"} <= cli.trainer.callback_metrics.keys()
    assert not any(parameter.requires_grad for parameter in cli.model.network.stem.parameters())
    loaded = Task.load_from_checkpoint(cli.trainer.checkpoint_callback.best_model_path)
    assert (loaded.make_optimizer.func, loaded.classes) == (torch.optim.SGD, ["ground", "high"])
    labels = [
        sl.Predictor(model)("tiles/test.laz").labels for model in ("model.safetensors", loaded)
    ]
    np.testing.assert_array_equal(*labels)
