"""`sparselight train`: one run, or a sweep of them."""

from collections.abc import Sequence

from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig

from .console import quieten_lightning
from .hydra_app import through_hydra
from .overrides import Command

_SHOWING_FLAGS = {"-h", "--help", "--hydra-help", "--cfg", "-c", "--info", "-i", "--version"}


def run(words: Sequence[str]) -> int:
    command = Command.parse(words)
    if _SHOWING_FLAGS & {flag.partition("=")[0] for flag in command.flags}:
        through_hydra(command, print)
        return 0
    quieten_lightning()
    config = _fixed_config(command)
    # These load Lightning, which takes seconds.
    if config.hydra.mode == RunMode.MULTIRUN or command.is_multirun:
        from .sweep import run_sweep

        return run_sweep(command, config, words)
    from .single import run_single

    return run_single(command, config, words)


def _fixed_config(command: Command) -> DictConfig:
    """The config without the overrides that sweep."""
    with command.explaining():
        try:
            return command.compose(command.fixed_overrides())
        except ConfigCompositionException:
            # A key may exist only in the files that the sweep chooses; Hydra checks each trial.
            if not command.is_multirun:
                raise
            needed = ("hydra", "sweep=", "experiment=", "monitor.", "trainer", "project=")
            return command.compose(
                [o for o in command.fixed_overrides() if o.lstrip("+").startswith(needed)]
            )
