"""The ranks and the folder of a command."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from ..runs.cluster.destination import Destination, choosing
from ..runs.cluster.ranks import Cluster, find_cluster
from ..runs.hydra_adapter import Composed
from ..utils.ownership import Writer


def cluster_of(composed: Composed, **instead: Any) -> Cluster:
    trainer = composed.trainer_values("accelerator", "devices", "num_nodes", "strategy", "plugins")
    return find_cluster(trainer | instead, composed.project)


def destination_of(
    composed: Composed, writer: Writer, words: Sequence[str], cluster: Cluster
) -> AbstractContextManager[Destination]:
    """From `hydra.run.dir` or `hydra.sweep.dir`, by the writer's name."""
    return choosing(*composed.folder(writer.name), writer, words, cluster)
