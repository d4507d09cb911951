"""A config's data and task, checked against each other before any training."""

from functools import partial

from pytorch_lightning import LightningDataModule, LightningModule
from torch.nn import Module

from sparselight.datamodules.lightning import kind_of

from ..nn import VAE
from ..prediction.margins import fit_tiles
from ..utils.errors import ConfigError
from .cluster.ranks import Cluster
from .config import RunConfig
from .parts import in_models_class_order, make_data, make_task
from .resumption import Resumption
from .splits import check_inputs, check_labels, keep_models_splits


def assemble(
    config: RunConfig, resumption: Resumption | None, cluster: Cluster
) -> tuple[RunConfig, LightningDataModule, LightningModule]:
    """Give the config to save, the data and the task."""
    used = resumption.with_recorded_inputs(config) if resumption else config
    follow = resumption.keep_splits if resumption else keep_models_splits
    data = make_data(used, cluster, partial(follow, used))
    with cluster.together():
        if resumption:
            resumption.check_data(used, data)
        else:
            config = used = in_models_class_order(config, data)
        task = make_task(used, data)
        if isinstance(network := getattr(task, "network", None), Module):
            fit_tiles(kind_of(data), network)
        if resumption:
            resumption.check_task(used, task)
        if cluster.is_first:
            limits = {s: config.trainer.get(f"limit_{s}_batches") for s in ("val", "test")}
            scored = ["val", "test"] if config.test else ["val"]
            check_inputs(data)
            check_labels(task, data, ["train", *(split for split in scored if limits[split] != 0)])
        if config.compile:
            _compile_network(task)
    return config, data, task


def _compile_network(task: LightningModule) -> None:
    """In place, so that the state keeps its keys."""
    network = getattr(task, "network", None)
    if not isinstance(network, Module):
        raise ConfigError("compile=true needs a task that keeps its network as `network`")
    if isinstance(network, VAE):
        raise ConfigError("compile=true cannot take a VAE, whose sites depend on its features")
    network.compile()
