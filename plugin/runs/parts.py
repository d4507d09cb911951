"""Making the data, the network and the task that a config names."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import nn

from sparselight.datamodules import DataError, DataKind, FileData, TargetBatch
from sparselight.datamodules.kinds.inputs import shape_of
from sparselight.datamodules.lightning import DataModule, kind_of

from ..callbacks.reporting import inputs_of
from ..models.description import encoding_of
from ..models.origins import mark_start
from ..models.packaged_models import model_file
from ..models.storage import read_model
from ..network import NetworkError, build_network
from ..network.layers import import_target
from ..nn.heads import MAIN
from ..recipe import Recipe
from ..tasks import DataView, InstanceSegmentation, Sums, Task
from ..tasks.classification import ClassTask
from ..utils.errors import ConfigError, checking
from .cluster.ranks import Cluster
from .config import RunConfig
from .hydra_adapter import instantiate, prepare
from .starting import keep_decoders, start_from_model, start_from_weights


def make_data(
    config: RunConfig,
    cluster: Cluster,
    configure: Callable[[LightningDataModule], object] | None = None,
) -> LightningDataModule:
    """Make and load the config's data. `configure` gets it before anything is read."""
    with cluster.together():
        data = as_datamodule(instantiate("data", _keeping_classes(config)))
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


def _keeping_classes(config: RunConfig) -> dict[str, Any]:
    """The data's config. Real targets take the place of classes, unless the task needs those."""
    data = config.data
    has_targets = any(data.get(key) for key in ("targets", "vectors", "instance"))
    if not has_targets or data.get("label", "") is not None:
        return data
    kind = _task_class(config)
    has_own_classes = issubclass(kind, InstanceSegmentation) and not config.task.get("things")
    return data | {"label": "auto"} if issubclass(kind, ClassTask) and not has_own_classes else data


def _task_class(config: RunConfig) -> type:
    """The class that the config names as its task; `object` if it names none, or a function."""
    with checking("task"):
        kind = import_target(config.task["_target_"]) if "_target_" in config.task else None
    return kind if isinstance(kind, type) else object


def as_datamodule(data: object) -> LightningDataModule:
    if isinstance(data, LightningDataModule):
        return data
    if isinstance(data, DataKind):
        return DataModule(data)
    _refuse_other_package("data", data)
    raise ConfigError(
        f"data must be a LightningDataModule or a DataKind, got {type(data).__name__}; "
        "a Dataset goes under data=datasets"
    )


def _refuse_other_package(where: str, part: object) -> None:
    packages = {base.__module__.partition(".")[0] for base in type(part).__mro__}
    if "lightning" in packages and "pytorch_lightning" not in packages:
        raise ConfigError(
            f"{where}: the commands use the Trainer of pytorch_lightning, so {type(part).__name__} "
            "must derive from a class of that package or of sparselight, and not of lightning"
        )


def _prepared() -> None:
    """Do nothing. It is no lambda, since spawned loader workers get the data by pickling."""


def content_digest(data: LightningDataModule) -> str | None:
    """Digest the files that the data reads, which parses them. None for other kinds of data."""
    kind = kind_of(data)
    return kind.content_digest() if kind else None


def in_models_class_order(config: RunConfig, data: LightningDataModule) -> RunConfig:
    """Number the classes as the starting model does, if it has the same ones, to keep its head."""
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


def output_names(config: RunConfig, data: DataView) -> dict[str, list[str] | None]:
    """Name the outputs that the task wants of each head. A plain LightningModule wants classes."""
    example_inputs(data)
    kind = _task_class(config)
    if not issubclass(kind, Task):
        return {MAIN: data.classes}
    with checking("task"):
        return {MAIN: kind.output_names(data, config.task), **kind.head_outputs(data, config.task)}


def make_network(
    config: RunConfig, data: DataView, outputs: Mapping[str, list[str] | None]
) -> nn.Module:
    shape = shape_of(example_inputs(data))._asdict()
    widths = {head: len(names) for head, names in outputs.items() if names}
    classes = widths.pop(MAIN, None)
    try:
        return build_network(config.network, **shape, num_classes=classes, heads=widths)
    except NetworkError as error:
        saved = read_model(Path(config.model))[1]["network"] if config.model else None
        if not saved or saved["dim"] == shape["dim"]:
            raise
        raise ConfigError(
            f"the model {config.model} takes {saved['dim']} axes, and the data has {shape['dim']}. "
            "Name data like its own, as with data=scans data.path=FOLDER"
        ) from error


def make_task(config: RunConfig, datamodule: LightningDataModule) -> LightningModule:
    data = DataView(datamodule)
    outputs = output_names(config, data)
    network, kept_decoders = make_network(config, data, outputs), {}
    if config.model:
        encoding = encoding_of(datamodule)
        kept_decoders = start_from_model(network, Path(config.model), encoding, outputs)
    if config.weights:
        start_from_weights(network, config.weights, config.trust)
    if start := config.model or config.weights:
        mark_start(network, model_file(start))
    optimizer = prepare("optimizer", config.optimizer)
    with checking("optimizer"):
        optimizer(network.parameters())
    scheduler = prepare("scheduler", config.scheduler) if config.scheduler else None
    parts = {"network": network, "optimizer": optimizer, "scheduler": scheduler}
    task: LightningModule = instantiate("task", config.task, **parts, classes=data.classes)
    has_recipe = config.recipe != Recipe(freeze=[])
    if not isinstance(task, Task):
        _refuse_other_package("task", task)
        if has_recipe:
            raise ConfigError("freeze and recipe need a task that is a sparselight.tasks.Task")
        return task.train()
    if has_recipe:
        task.use_recipe(config.recipe)
    _check_precision(config, data.example)
    with checking("the network does not fit the data or task"):
        task.adapt_once(data)
        keep_decoders(task, kept_decoders)
        _try_step(task, data.example)
    task.train()
    return task


def _check_precision(config: RunConfig, batch: Any) -> None:
    """Refuse a precision at which Lightning converts whole batches, if it cannot convert these."""
    precision = str(config.trainer.get("precision"))
    if isinstance(batch, TargetBatch) and precision in ("bf16-true", "16-true", "64-true", "64"):
        raise ConfigError(
            f"trainer.precision={precision} cannot convert this data's targets; use bf16-mixed "
            "or 32-true"
        )


def _try_step(task: Task, batch: Any) -> None:
    """Run one step, so that a loss or a metric that does not fit is told before any training."""
    sums = Sums()
    with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as a metric's, that one batch lacks a class
        task.eval().step(batch, sums)
        if sums.metrics:
            task.pop_scores(sums)
