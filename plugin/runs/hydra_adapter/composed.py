"""What can be read off a command's config before Hydra carries the command out."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from sparselight.configs.composing import drop_foreign_settings

from ...utils.errors import warn
from ..config import RunConfig
from ..keys import check_network_parameters
from .command import Command
from .yaml_files import resolve

_RECORDED_GROUPS = ("data", "network", "task", "optimizer", "scheduler", "experiment")


class Plugins(NamedTuple):
    """The settings of Hydra's launcher and sweeper, and the chosen file of the `sweep` group."""

    launcher: dict[str, Any]
    sweeper: dict[str, Any]
    choice: str | None


@dataclass(frozen=True)
class Job:
    """One run or trial, as Hydra composed it.

    Attributes:
        overrides: all that it was given, the swept ones too.
    """

    overrides: Sequence[str]
    _config: DictConfig
    _choices: dict[str, Any]

    def config(self, command: Command) -> RunConfig:
        """Resolved, with the names of the chosen files. Call it while Hydra's own config holds."""
        whole = copy.deepcopy(self._config)
        with command.explaining():
            dropped = drop_foreign_settings(whole, self._choices, self.overrides, command.compose)
        if dropped:
            warn(
                f"Left out, since the experiment sets them for its own choice: {', '.join(dropped)}"
            )
        config = resolve(whole)
        if not command.is_saved_config:
            check_network_parameters(config.to_plain(), str(OmegaConf.to_container(whole)))
        chosen = {k: v for k, v in self._choices.items() if k in _RECORDED_GROUPS and v}
        return replace(config, choices=config.choices | chosen)


class Composed:
    """A command's config. Its values may name the folder, which the ranks have yet to agree on."""

    def __init__(self, command: Command, overrides: Sequence[str]) -> None:
        self.command, self.overrides = command, overrides
        with command.explaining():
            self._config = command.compose(overrides)

    @staticmethod
    def without_sweep(command: Command) -> "Composed":
        """Of the overrides that do not sweep."""
        fixed = command.fixed_overrides()
        try:
            return Composed(command, fixed)
        except ValueError as error:
            # A key may exist only in the files that the sweep chooses; Hydra checks each trial.
            if not (
                command.is_multirun and isinstance(error.__cause__, ConfigCompositionException)
            ):
                raise
        needed = ("hydra", "sweep=", "experiment=", "monitor.", "trainer", "project=")
        return Composed(command, [o for o in fixed if o.lstrip("+").startswith(needed)])

    @property
    def is_sweep(self) -> bool:
        return self._config.hydra.mode == RunMode.MULTIRUN or self.command.is_multirun

    @property
    def project(self) -> str | None:
        project: str | None = self._config.get("project")
        return project

    def trainer_values(self, *keys: str) -> dict[str, Any]:
        """Those of these keys of `trainer` that have a value by now."""
        values = {}
        with self._resolving():
            for key in keys:
                value = OmegaConf.select(
                    self._config, f"trainer.{key}", throw_on_resolution_failure=False
                )
                if value is not None:
                    is_nested = OmegaConf.is_config(value)
                    values[key] = (
                        OmegaConf.to_container(value, resolve=True) if is_nested else value
                    )
        return values

    def folder(self, of: str) -> tuple[str, str]:
        """The folder of a `run` or a `sweep`, and that setting as it was written."""
        section = self._config.hydra[of]
        written: Any = OmegaConf.to_container(section)
        with self._resolving():
            return str(section.dir), str(written["dir"])

    @property
    def launcher(self) -> str:
        """Its class."""
        return str(self._config.hydra.launcher["_target_"])

    def plugins(self, sweep: Path) -> Plugins:
        """`sweep` is the chosen folder, which their settings may name."""
        runtime = self._config.hydra
        OmegaConf.set_readonly(runtime, False)
        runtime.sweep.dir = str(sweep)
        with self._resolving():
            launcher = {
                "_target_": self.launcher,
                "n_jobs": OmegaConf.select(runtime, "launcher.n_jobs"),
            }
            sweeper: Any = OmegaConf.to_container(runtime.sweeper, resolve=True, enum_to_str=True)
            return Plugins(launcher, sweeper, runtime.runtime.choices.get("sweep"))

    @contextmanager
    def job(self) -> Iterator[Job]:
        own = OmegaConf.masked_copy(self._config, [str(k) for k in self._config if k != "hydra"])
        with self._resolving():
            yield Job(self.overrides, own, dict(self._config.hydra.runtime.choices))

    @contextmanager
    def _resolving(self) -> Iterator[None]:
        """Let `${hydra:...}` resolve in a config that has only been composed."""
        before = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(self._config)
        try:
            with self.command.explaining():
                yield
        finally:
            HydraConfig.instance().cfg = before
