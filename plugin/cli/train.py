"""`sparselight train`: one run, or a sweep of them."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ..runs import folder as files
from ..runs.process import local_ranks, run_apart, usable_cores
from ..runs.settings import Settings
from ..sweeps import trials
from ..utils.errors import ConfigError, RunError
from .console import print_run, quieten_lightning
from .overrides import Command, quoted

_SHOWING_FLAGS = {"-h", "--help", "--hydra-help", "--cfg", "-c", "--info", "-i", "--version"}


def run(arguments: Sequence[str]) -> int:
    command = Command.parse(arguments)
    if _SHOWING_FLAGS & {flag.partition("=")[0] for flag in command.flags}:
        _single(command)
        return 0
    with command.explaining():
        try:
            runtime = command.compose(command.fixed_overrides()).hydra
        except hydra.errors.ConfigCompositionException:
            # A key may exist only in the files that the sweep chooses; Hydra checks each trial.
            if not {"-m", "--multirun"} & set(command.flags):
                raise
            own = [
                o
                for o in command.fixed_overrides()
                if o.lstrip("+").startswith(("hydra", "sweep=", "experiment=", "monitor."))
            ]
            runtime = command.compose(own).hydra
    if runtime.mode == RunMode.MULTIRUN or {"-m", "--multirun"} & set(command.flags):
        return _sweep(command, runtime)
    _single(command)
    return 0


def _through_hydra(command: Command, task: Callable[[DictConfig], Any], *more: str) -> None:
    users_choice = os.environ.get("HYDRA_FULL_ERROR", "0")

    def main(config: DictConfig) -> Any:
        with mock.patch.dict(os.environ, HYDRA_FULL_ERROR=users_choice):
            return task(config)

    # Hydra would print errors in its own words, and exit.
    with (
        mock.patch.object(sys, "argv", command.argv(*more)),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        command.explaining(),
    ):
        hydra.main(config_path="pkg://sparselight.configs", version_base="1.3")(main)()


def _single(command: Command) -> None:
    composed: list[tuple[Settings | ConfigError, Path]] = []

    # Only the composing happens under Hydra, which adds its own words to any error.
    def compose(config: DictConfig) -> None:
        runtime = HydraConfig.get().runtime
        try:
            composed.append((command.settings(config, runtime), Path(runtime.output_dir)))
        except ConfigError as error:
            composed.append((error, Path(runtime.output_dir)))

    _through_hydra(command, compose)
    for settings, folder in composed:  # none if Hydra only showed something
        try:
            if isinstance(settings, ConfigError):
                raise settings
            if metrics := _train(settings, folder):
                print_run(metrics, folder)
        except (KeyboardInterrupt, SystemExit, RunError, OSError):
            if (folder / files.LAST).exists():
                print(f"\nContinue with: sparselight train {shlex.quote(f'resume={folder}')}")
            raise
        finally:
            with suppress(OSError):
                folder.rmdir()  # it is empty after a mistake, or on another rank


def _train(settings: Settings, folder: Path) -> dict[str, float] | None:
    if local_ranks(settings) == 1:
        from ..runs.training import train

        quieten_lightning()
        return train(settings, folder)
    if status := run_apart(settings, folder, {}):
        raise SystemExit(status if status > 0 else 128 - status)
    return files.read_metrics(folder) if (folder / files.METRICS).exists() else None


def _sweep(command: Command, runtime: Any) -> int:
    from ..sweeps.report import read_trials, write_report

    folder = Path(runtime.sweep.dir).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    more: list[str] | None = []
    is_study = "optuna" in runtime.sweeper._target_
    launcher = runtime.launcher._target_
    slots = usable_cores() if launcher.endswith("LocalLauncher") else 0
    if "joblib" in launcher:
        jobs = runtime.launcher.n_jobs
        slots = jobs if jobs > 0 else max(usable_cores() + 1 + jobs, 1)
    if is_study:
        from ..sweeps.study import resume_overrides

        runtime.sweep.dir = str(folder)
        more = resume_overrides(runtime.sweeper)
    if more is not None:
        task = partial(_trial, command, command.fixed_overrides(), folder, slots)
        try:
            _through_hydra(command, task, f"hydra.sweep.dir={quoted(folder)}", *more)
        except ValueError as error:
            # The sweeper cannot name a best trial if all failed; the report says why they did.
            if not (is_study and re.search("No trials are|does not exist", str(error))):
                raise
    print(f"\n{write_report(folder)}")
    finished = [trial.record["status"] == "finished" for trial in read_trials(folder)]
    return 0 if (any if is_study else all)(finished) else 1


def _trial(
    command: Command, fixed: list[str], sweep: Path, slots: int, config: DictConfig
) -> float | None:
    hydra_config = HydraConfig.get()
    fixed_keys = {override.partition("=")[0] for override in fixed}
    pairs = (override.partition("=") for override in hydra_config.overrides.task)
    varied = {
        key.lstrip("+"): value.strip("'\"") for key, _, value in pairs if key not in fixed_keys
    }
    try:
        settings = command.settings(config, hydra_config.runtime)
    except ConfigError as error:
        trials.write_record(
            sweep / trials.trial_name(varied, repr(varied)), varied, None, "failed", str(error)
        )
        return None
    return trials.run_trial(settings, varied, sweep, slots)
