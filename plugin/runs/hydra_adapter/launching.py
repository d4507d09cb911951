"""Letting Hydra carry out a command."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import hydra
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from sparselight.configs.composing import drop_foreign_settings

from ...utils.environment import replaced, variables
from .command import Command, quoted
from .composed import Job

T = TypeVar("T")


def show(command: Command) -> None:
    """Print what a flag such as `--help` or `--cfg` asks for."""
    compose = Hydra.compose_config

    def compose_as_run(own: Hydra, *arguments: Any, **options: Any) -> DictConfig:
        config: DictConfig = compose(own, *arguments, **options)
        choices = config.hydra.runtime.choices
        with replaced(Hydra, "compose_config", compose):
            drop_foreign_settings(config, choices, command.overrides, command.compose)
        return config

    with replaced(Hydra, "compose_config", compose_as_run):
        _through_hydra(command, print)


def compose_for_run(command: Command, folder: Path, read: Callable[[Job], T]) -> T:
    """Call `read` inside a Hydra job. The run stays outside, where errors keep their words."""
    results: list[T] = []
    failures: list[Exception] = []

    def task(job: Job) -> None:
        try:
            results.append(read(job))
        except Exception as error:
            failures.append(error)

    # Hydra would compose the whole config once more, only to learn that it asks for no sweep.
    with replaced(Hydra, "get_mode", lambda *_, **__: None):
        _through_hydra(command, task, f"hydra.run.dir={quoted(folder)}")
    if failures:
        raise failures[0]
    return results[0]


def launch_trials(command: Command, folder: Path, trial: Callable[[Job], Any], *more: str) -> None:
    """Have the sweeper and the launcher call `trial`, which must pickle, for each of theirs."""
    _through_hydra(command, trial, f"hydra.sweep.dir={quoted(folder)}", *more)


def _through_hydra(command: Command, task: Callable[[Job], Any], *more: str) -> None:
    run_job = partial(_run_job, task, os.environ.get("HYDRA_FULL_ERROR", "0"))

    def main(config: DictConfig) -> Any:
        return run_job(config)

    main.__module__ = "sparselight.cli.train"  # Hydra names the job after it
    with (
        replaced(sys, "argv", command.argv(*more)),  # Hydra's only way to take a command line
        variables(HYDRA_FULL_ERROR="1"),  # or it would print errors in its own words, and exit
        command.explaining(),
    ):
        hydra.main(config_path="pkg://sparselight.configs", version_base="1.3")(main)()


def _run_job(task: Callable[[Job], Any], full_error: str, config: DictConfig) -> Any:
    own = HydraConfig.get()
    with variables(HYDRA_FULL_ERROR=full_error):
        return task(Job(list(own.overrides.task), config, dict(own.runtime.choices)))
