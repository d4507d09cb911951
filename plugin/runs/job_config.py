"""The config that one run or trial of a command uses."""

from .config import RunConfig
from .hydra_adapter import Command, Job
from .model_inputs import with_model


def config_of(command: Command, job: Job) -> RunConfig:
    """Resolve a job's config, with the values of its starting model. A saved one has them."""
    config = job.config(command)
    return config if command.is_saved_config else with_model(config, job.overrides)
