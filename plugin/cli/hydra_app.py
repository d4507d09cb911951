"""Letting Hydra carry out a command, and reading its config before it does."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ..utils.environment import variables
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
