"""Letting Hydra carry out a command, and reading its config before it does."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ..runs.cluster import Cluster, find_cluster, is_environment, listed_plugins
from ..runs.destination import Destination, choosing
from ..runs.settings import import_user_code
from ..utils.environment import variables
from ..utils.ownership import Writer
from .overrides import Command


def through_hydra(command: Command, task: Callable[[DictConfig], Any], *more: str) -> None:
    users_choice = os.environ.get("HYDRA_FULL_ERROR", "0")

    def main(config: DictConfig) -> Any:
        with variables(HYDRA_FULL_ERROR=users_choice):
            return task(config)

    main.__module__ = f"{__package__}.train"  # Hydra names the job after it
    # Hydra would print errors in its own words, and exit.
    with (
        mock.patch.object(sys, "argv", command.argv(*more)),
        variables(HYDRA_FULL_ERROR="1"),
        command.explaining(),
    ):
        hydra.main(config_path="pkg://sparselight.configs", version_base="1.3")(main)()


@contextmanager
def resolving(command: Command, config: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` resolve in a config that has only been composed."""
    before = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(config)
    try:
        with command.explaining():
            yield
    finally:
        HydraConfig.instance().cfg = before


def cluster_of(command: Command, config: DictConfig, **instead: Any) -> Cluster:
    """The rest of the config may name the folder, which the ranks have yet to agree on."""
    trainer = {}
    with resolving(command, config):
        for key in ("accelerator", "devices", "num_nodes", "strategy", "plugins"):
            value = OmegaConf.select(config, f"trainer.{key}", throw_on_resolution_failure=False)
            if value is not None:
                is_nested = OmegaConf.is_config(value)
                trainer[key] = OmegaConf.to_container(value, resolve=True) if is_nested else value
        if any(map(is_environment, listed_plugins(trainer))):
            import_user_code([], config.get("project"))
    return find_cluster(trainer | instead)


def destination_of(
    command: Command, config: DictConfig, writer: Writer, words: Sequence[str], cluster: Cluster
) -> AbstractContextManager[Destination]:
    """From `hydra.run.dir` or `hydra.sweep.dir`, by the writer's name."""
    section = config.hydra[writer.name]
    written: Any = OmegaConf.to_container(section)
    with resolving(command, config):
        return choosing(str(section.dir), str(written["dir"]), writer, words, cluster)
