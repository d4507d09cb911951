"""An experiment's data and task, for a Trainer of the user's own."""

from typing import Any

import torch

from ..utils.errors import ConfigError
from ..utils.project import import_user_code
from .assemble import assemble
from .cluster.ranks import Cluster
from .hydra_adapter import Command, Composed, quoted
from .job_config import config_of
from .keys import suggesting_keys


def build_experiment(name: str | None = None, *overrides: str) -> tuple[Any, Any]:
    """Build the data and the task of `sparselight train experiment=NAME OVERRIDES`.

    The task has the experiment's network, optimizer and schedule. The Trainer is yours to make, and
    `sparselight.configs.compose` gives the experiment's settings for it, such as `max_epochs`.

    Args:
        name: of the experiment, such as `scans`. None takes the default config.
        overrides: words as on the command line, such as `"data.path=tiles"`.

    Returns:
        The datamodule, which is loaded, and the task.

    >>> data, task = build_experiment("pendigits_quick", "network=resnet")
    >>> type(data).__name__, type(task).__name__, task.network.head.weight.shape
    ('Pendigits', 'Classification', torch.Size([10, 128]))
    """
    if name is not None and "=" in name:
        raise ConfigError(f"the first argument names an experiment, or is None; got {name!r}")
    command = Command.parse([*([f"experiment={quoted(name)}"] if name else []), *overrides])
    with Composed(command, command.overrides).job() as job:
        config = config_of(command, job)
    if config.resume:
        raise ConfigError("resume= is for the command; pass ckpt_path= to Trainer.fit")
    import_user_code(config.imports, config.project)
    with torch.random.fork_rng(devices=[]), suggesting_keys(config):
        torch.default_generator.manual_seed(config.seed)
        _, data, task = assemble(config, None, Cluster())
    return data, task
