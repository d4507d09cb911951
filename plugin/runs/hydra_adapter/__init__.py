"""All that knows Hydra or OmegaConf. What comes out of here is plain or typed."""

from .command import Command, as_override, quoted
from .composed import Composed, Job, Plugins
from .launching import compose_for_run, launch_trials, show
from .lost_jobs import surviving_lost_jobs
from .objects import instantiate, made_values, prepare
from .yaml_files import packaged, read_config, to_yaml

__all__ = [
    "Command",
    "Composed",
    "Job",
    "Plugins",
    "as_override",
    "compose_for_run",
    "instantiate",
    "launch_trials",
    "made_values",
    "packaged",
    "prepare",
    "quoted",
    "read_config",
    "show",
    "surviving_lost_jobs",
    "to_yaml",
]
