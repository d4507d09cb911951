"""The data, network and task of a config, checked against each other before any training."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import nn

from sparselight.datamodules import DataError, DataKind, FileData
from sparselight.datamodules.encoding import input_differences
from sparselight.datamodules.kinds.inputs import shape_of
from sparselight.datamodules.lightning import DataModule, kind_of

from ..callbacks.reporting import inputs_of
from ..models.origins import mark_start
from ..models.plain_state import plain
from ..models.storage import read_model
from ..network import build_network
from ..network.layers import import_target
from ..nn.torch_modules import is_adapter
from ..prediction.decoders import DECODERS
from ..recipe import Recipe
from ..tasks import DataView, Sums, Task
from ..utils.errors import ConfigError, checking
from .cluster.ranks import Cluster
from .config import RunConfig
from .hydra_adapter import instantiate, prepare


def make_data(
    config: RunConfig,
    cluster: Cluster,
    configure: Callable[[LightningDataModule], object] | None = None,
) -> LightningDataModule:
    """Make and load the config's data. `configure` gets it before anything is read."""
    with cluster.together():
        data = as_datamodule(instantiate("data", config.data))
        if configure:
            with checking("data"):
                configure(data)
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
        raise DataError(f"the ranks see different files in {config.data.get('path')}")
    return data


def as_datamodule(data: object) -> LightningDataModule:
    if isinstance(data, LightningDataModule):
        return data
    if isinstance(data, DataKind):
        return DataModule(data)
    raise ConfigError(
        f"data must be a LightningDataModule or a DataKind, got {type(data).__name__}; "
        "a Dataset goes under data=datasets"
    )


def _prepared() -> None:
    """A function of this module, since spawned loader workers get the data by pickling."""


def content_digest(data: LightningDataModule) -> str | None:
    """Of the files that the data reads, which this parses; None for other kinds of data."""
    kind = kind_of(data)
    return kind.content_digest() if kind else None


def encoding_of(data: LightningDataModule) -> Any:
    """How the data becomes a network's input, as plain values; None if it does not say."""
    kind = kind_of(data)
    return plain(kind.encoding()) if kind else None


def in_models_class_order(config: RunConfig, data: LightningDataModule) -> RunConfig:
    """A starting model's head serves the same classes, in whichever order they were found."""
    kind = kind_of(data)
    if not (config.model and isinstance(kind, FileData)) or kind.given_classes:
        return config
    known = read_model(Path(config.model))[1]["classes"] or []
    if known == kind.classes or sorted(known) != sorted(kind.classes):
        return config
    kind.given_classes = known
    del kind.splits
    return replace(config, data=config.data | {"classes": known})


def example_inputs(data: DataView) -> Any:
    with checking("data"):
        inputs = inputs_of(data.example)
    if inputs is None:
        raise ConfigError("data: expected training batches of (inputs, targets)")
    return inputs


def output_names(config: RunConfig, data: DataView) -> list[str] | None:
    """What the task wants of the network. A plain LightningModule gets the data's classes."""
    example_inputs(data)
    with checking("task"):
        kind: Any = import_target(config.task["_target_"]) if "_target_" in config.task else None
        is_task = isinstance(kind, type) and issubclass(kind, Task)
        names: list[str] | None = kind.output_names(data, config.task) if is_task else data.classes
    return names


def make_network(config: RunConfig, data: DataView, outputs: list[str] | None) -> nn.Module:
    shape = shape_of(example_inputs(data))._asdict()
    return build_network(config.network, **shape, num_classes=len(outputs) if outputs else None)


def make_task(config: RunConfig, datamodule: LightningDataModule) -> LightningModule:
    data = DataView(datamodule)
    outputs = output_names(config, data)
    network = make_network(config, data, outputs)
    kept_decoder = _start_from_model(network, config, data, outputs) if config.model else None
    if config.weights:
        _start_from_weights(network, config.weights, config.trust)
    if start := config.model or config.weights:
        mark_start(network, Path(start))
    optimizer = prepare("optimizer", config.optimizer)
    with checking("optimizer"):
        optimizer(network.parameters())
    scheduler = prepare("scheduler", config.scheduler) if config.scheduler else None
    parts = {"network": network, "optimizer": optimizer, "scheduler": scheduler}
    task: LightningModule = instantiate("task", config.task, **parts, classes=data.classes)
    has_recipe = config.recipe != Recipe(freeze=[])
    if not isinstance(task, Task):
        if has_recipe:
            raise ConfigError("freeze and recipe need a task that is a sparselight.tasks.Task")
        return task.train()
    if has_recipe:
        task.use_recipe(config.recipe)
    with checking("the network does not fit the data or task"):
        task.adapt_once(data)
        _keep_decoder(task, kept_decoder)
        _try_step(task, data.example)
    task.train()
    return task


def _try_step(task: Task, batch: Any) -> None:
    """So that a loss or a metric that does not fit is told now, and not after an epoch."""
    sums = Sums()
    with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as a metric's, that one batch lacks a class
        task.eval().step(batch, sums)
        if sums.metrics:
            task.scores(sums.pop_totals())


def _keep_decoder(task: Task, saved: dict[str, Any] | None) -> None:
    """A head that is kept goes with the scale that it was trained to."""
    own = task.output_decoder
    if saved and own is not None and saved["type"] == DECODERS.name_of(type(own)):
        task.output_decoder = DECODERS.build(saved | {"per_point": own.per_point})


def _start_from_model(
    network: nn.Module, config: RunConfig, data: DataView, outputs: list[str] | None
) -> dict[str, Any] | None:
    """Load what fits. Gives the model's decoder if its head serves the same outputs."""
    saved, description = read_model(Path(str(config.model)))
    log = logging.getLogger("sparselight")
    if differences := input_differences(description["encoding"], encoding_of(data.datamodule)):
        log.warning(f"{config.model} was trained on other input: {'; '.join(differences)}")
    own, decoder = network.state_dict(), description["decoder"] or {}
    if outputs and outputs != (decoder.get("names") or description["classes"]):
        # Find the head by building the network with one more output: its weights are those whose
        # shape changes.
        with torch.random.fork_rng(devices=[]):
            wider = make_network(config, data, [*outputs, "one more"]).state_dict()
        saved = {k: v for k, v in saved.items() if k in own and own[k].shape == wider[k].shape}
        decoder = {}
    fitting = {k: v for k, v in saved.items() if k in own and own[k].shape == v.shape}
    if not fitting.keys() & dict(network.named_parameters()).keys():
        raise ConfigError(f"model: no weight of {config.model} fits the network")
    fresh = network.load_state_dict(fitting, strict=False).missing_keys
    _tell_fresh(fresh, str(config.model))
    return decoder or None


def _start_from_weights(network: nn.Module, path: str, trust: bool) -> None:
    """The spec does not name this file, so that a saved model does not need it."""
    adapters: list[Any] = list(filter(is_adapter, network.modules()))
    if len(adapters) != 1:
        raise ConfigError(
            "weights is for a network with one Adapter, as network=compat; "
            "a model of ours is given as model="
        )
    _tell_fresh(adapters[0].load_weights(path, trust=trust), path)


def _tell_fresh(keys: list[str], source: str) -> None:
    if layers := ", ".join(dict.fromkeys(key.rpartition(".")[0] for key in keys)):
        log = logging.getLogger("sparselight")
        log.warning(f"These layers start afresh, not from {source}: {layers}")
