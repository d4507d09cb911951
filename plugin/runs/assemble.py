"""The data, network and task of a config, checked against each other before any training."""

import logging
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch import nn

from sparselight.datamodules.module import describe

from ..callbacks.boards import inputs_of
from ..models.storage import read_model
from ..network import build_network
from ..tasks.scores import Sums
from ..tasks.task import Task
from ..utils.errors import ConfigError
from .instantiate import checking, instantiate, prepare
from .settings import Settings


def make_data(settings: Settings) -> Any:
    data = instantiate("data", settings["data"])
    if not isinstance(data, LightningDataModule):
        raise ConfigError(
            f"data must be a LightningDataModule, got {type(data).__name__}; "
            "a Dataset goes under data=datasets"
        )
    with checking("data"):
        data.prepare_data()
        data.setup("fit")
    return data


def first_batch(data: LightningDataModule) -> Any:
    with checking("data"), torch.random.fork_rng(devices=[]):
        batch = next(iter(data.train_dataloader()), None)
    if inputs_of(batch) is None:
        raise ConfigError("data: expected training batches of (inputs, targets)")
    return batch


def classes_of(data: LightningDataModule) -> list[str] | None:
    classes = getattr(data, "classes", None) or getattr(data, "num_classes", None)
    return classes and list(map(str, range(classes) if isinstance(classes, int) else classes))


def make_network(settings: Settings, batch: Any, classes: list[str] | None) -> nn.Module:
    inputs: Any = inputs_of(batch)
    num_classes = len(classes) if classes else None
    return build_network(settings["network"], **describe(inputs)._asdict(), num_classes=num_classes)


def make_task(settings: Settings, data: LightningDataModule) -> LightningModule:
    batch, classes = first_batch(data), classes_of(data)
    network = make_network(settings, batch, classes)
    if settings["model"]:
        _start_from_model(network, settings, batch, classes)
    optimizer = prepare("optimizer", settings["optimizer"])
    with checking("optimizer"):
        optimizer(network.parameters())
    scheduler = prepare("scheduler", settings["scheduler"]) if settings["scheduler"] else None
    parts = {"network": network, "optimizer": optimizer, "scheduler": scheduler, "classes": classes}
    task: LightningModule = instantiate("task", settings["task"], **parts)
    if isinstance(task, Task):
        with (
            checking("the network does not fit the data or task"),
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
        ):
            task.eval().step(batch, Sums())
    return task.train()


def _start_from_model(
    network: nn.Module, settings: Settings, batch: Any, classes: list[str] | None
) -> None:
    saved, description = read_model(Path(settings["model"]))
    own = network.state_dict()
    if classes and classes != description["classes"]:
        # The head is whatever one more class would reshape.
        with torch.random.fork_rng(devices=[]):
            wider = make_network(settings, batch, [*classes, "one more"]).state_dict()
        saved = {k: v for k, v in saved.items() if k in own and own[k].shape == wider[k].shape}
    fitting = {k: v for k, v in saved.items() if k in own and own[k].shape == v.shape}
    if not fitting.keys() & dict(network.named_parameters()).keys():
        raise ConfigError(f"model: no weight of {settings['model']} fits the network")
    fresh = network.load_state_dict(fitting, strict=False).missing_keys
    if layers := list(dict.fromkeys(key.rpartition(".")[0] for key in fresh)):
        logging.getLogger("sparselight").warning(
            f"These layers start afresh, not from {settings['model']}: {', '.join(layers)}"
        )
