"""The ranks and the folder of a command, which are settled before Hydra carries it out."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from omegaconf import DictConfig, OmegaConf

from ..runs.cluster import Cluster, find_cluster
from ..runs.destination import Destination, choosing
from ..utils.ownership import Writer
from .hydra_app import resolving
from .overrides import Command


def cluster_of(command: Command, config: DictConfig, **instead: Any) -> Cluster:
    """The rest of the config may name the folder, which the ranks have yet to agree on."""
    trainer = {}
    with resolving(command, config):
        for key in ("accelerator", "devices", "num_nodes", "strategy", "plugins"):
            value = OmegaConf.select(config, f"trainer.{key}", throw_on_resolution_failure=False)
            if value is not None:
                is_nested = OmegaConf.is_config(value)
                trainer[key] = OmegaConf.to_container(value, resolve=True) if is_nested else value
        return find_cluster(trainer | instead, config.get("project"))


def destination_of(
    command: Command, config: DictConfig, writer: Writer, words: Sequence[str], cluster: Cluster
) -> AbstractContextManager[Destination]:
    """From `hydra.run.dir` or `hydra.sweep.dir`, by the writer's name."""
    section = config.hydra[writer.name]
    written: Any = OmegaConf.to_container(section)
    with resolving(command, config):
        return choosing(str(section.dir), str(written["dir"]), writer, words, cluster)
