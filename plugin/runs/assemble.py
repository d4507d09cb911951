"""The data, network and task of a config, checked against each other before any training."""

import logging
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import nn

from sparselight.datamodules import DataError
from sparselight.datamodules.encoding import input_differences
from sparselight.datamodules.files import FileDataModule
from sparselight.datamodules.module import PointDataModule, describe

from ..callbacks.boards import inputs_of
from ..models.plain_state import plain
from ..models.storage import read_model
from ..network import build_network
from ..tasks.scores import Sums
from ..tasks.task import Task
from ..utils.errors import ConfigError
from .cluster import Cluster
from .instantiate import checking, instantiate, prepare
from .settings import Settings


def make_data(settings: Settings, cluster: Cluster) -> Any:
    with cluster.together():
        data = instantiate("data", settings["data"])
        if not isinstance(data, LightningDataModule):
            raise ConfigError(
                f"data must be a LightningDataModule, got {type(data).__name__}; "
                "a Dataset goes under data=datasets"
            )
    # One process downloads and fills the cache, while the others wait.
    with cluster.together(), checking("data"):
        if cluster.local_rank == 0 and (data.prepare_data_per_node or cluster.is_first):
            data.prepare_data()
            content_digest(data)
    if is_overridden("prepare_data", data):
        vars(data)["prepare_data"] = _prepared  # Lightning would call it again at every stage
    with cluster.together(), checking("data"):
        data.setup("fit")
        digest = content_digest(data)
    if len(set(cluster.gather(digest))) > 1:
        raise DataError(f"the ranks see different files in {settings['data']['path']}")
    return data


def _prepared() -> None:
    """A function of this module, since spawned loader workers get the data by pickling."""


def content_digest(data: LightningDataModule) -> str | None:
    """Of the files that the data reads, which this parses; None for other kinds of data."""
    if isinstance(data, FileDataModule) and data.path is not None:
        return data.content_digest()
    return None


def encoding_of(data: LightningDataModule) -> Any:
    """How the data becomes a network's input, as plain values; None if it does not say."""
    return plain(data.encoding()) if isinstance(data, PointDataModule) else None


def in_models_class_order(settings: Settings, data: LightningDataModule) -> Settings:
    """A starting model's head serves the same classes, in whichever order they were found."""
    if not (settings["model"] and isinstance(data, FileDataModule)) or data.given_classes:
        return settings
    known = read_model(Path(settings["model"]))[1]["classes"] or []
    if known == data.classes or sorted(known) != sorted(data.classes):
        return settings
    data.given_classes = known
    del data.splits
    return settings | {"data": settings["data"] | {"classes": known}}


def first_batch(data: LightningDataModule) -> Any:
    with checking("data"), torch.random.fork_rng(devices=[]):
        batch = next(iter(data.train_dataloader()), None)
    if inputs_of(batch) is None:
        raise ConfigError("data: expected training batches of (inputs, targets)")
    return batch


def classes_of(data: LightningDataModule) -> list[str] | None:
    classes = getattr(data, "classes", None) or getattr(data, "num_classes", None)
    if not classes:
        return None
    names = range(classes) if isinstance(classes, int) else classes
    return [str(name) for name in names]


def make_network(settings: Settings, batch: Any, classes: list[str] | None) -> nn.Module:
    inputs: Any = inputs_of(batch)
    num_classes = len(classes) if classes else None
    return build_network(settings["network"], **describe(inputs)._asdict(), num_classes=num_classes)


def make_task(settings: Settings, data: LightningDataModule) -> LightningModule:
    batch, classes = first_batch(data), classes_of(data)
    network = make_network(settings, batch, classes)
    if settings["model"]:
        _start_from_model(network, settings, data, batch)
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
    network: nn.Module, settings: Settings, data: LightningDataModule, batch: Any
) -> None:
    saved, description = read_model(Path(settings["model"]))
    classes = classes_of(data)
    if differences := input_differences(description["encoding"], encoding_of(data)):
        logging.getLogger("sparselight").warning(
            f"{settings['model']} was trained on other input: {'; '.join(differences)}"
        )
    own = network.state_dict()
    if classes and classes != description["classes"]:
        # Find the head by building the network with one more class: its weights are those whose
        # shape changes.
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
