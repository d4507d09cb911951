"""The ranks, the folder and the config of a command."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from ..runs.cluster.destination import Destination, choosing
from ..runs.cluster.ranks import Cluster, find_cluster
from ..runs.config import RunConfig
from ..runs.hydra_adapter import Command, Composed, Job
from ..runs.model_inputs import with_model
from ..utils.ownership import Writer


def cluster_of(composed: Composed, **instead: Any) -> Cluster:
    trainer = composed.trainer_values("accelerator", "devices", "num_nodes", "strategy", "plugins")
    return find_cluster(trainer | instead, composed.project)


def destination_of(
    composed: Composed, writer: Writer, words: Sequence[str], cluster: Cluster
) -> AbstractContextManager[Destination]:
    """From `hydra.run.dir` or `hydra.sweep.dir`, by the writer's name."""
    return choosing(*composed.folder(writer.name), writer, words, cluster)


def config_of(command: Command, job: Job) -> RunConfig:
    """A saved config has taken its starting model's values already."""
    config = job.config()
    return config if command.is_saved_config else with_model(config, job.overrides)
