"""`sparselight train` for one run."""

import shlex
import signal
import sys
from collections.abc import Sequence
from functools import partial

from ..runs.cluster.destination import Destination
from ..runs.cluster.process import death_by, run_in_processes
from ..runs.cluster.ranks import Cluster
from ..runs.cluster.slurm import requeueing
from ..runs.config import RunConfig
from ..runs.folder import files
from ..runs.hydra_adapter import Command, Composed, compose_for_run
from ..runs.job_config import config_of
from ..runs.quiet import quieten_lightning
from ..utils.errors import RunError
from .console import print_run
from .placement import cluster_of, destination_of


def run_single(composed: Composed, words: Sequence[str]) -> int:
    command, cluster = composed.command, cluster_of(composed)
    with (
        requeueing(cluster.requeue_signal),
        destination_of(composed, files.RUN, words, cluster) as destination,
    ):
        if destination.is_requeued and (destination.folder / files.CONFIG).exists():
            # From the saved config: the user's files may have changed while the job waited.
            # It is this job's own, by the job's number and command.
            command = Command.parse([f"resume={destination.folder}"], trust=True)
        _carry_out(command, destination, cluster)
    return 0


def _carry_out(command: Command, destination: Destination, cluster: Cluster) -> None:
    folder = destination.folder
    with cluster.together():
        config = compose_for_run(command, folder, partial(config_of, command))
    try:
        metrics = _train(config, destination, cluster)
    except (KeyboardInterrupt, SystemExit, RunError, OSError) as error:
        is_ranks_mistake = isinstance(error, SystemExit) and error.code == 2
        if cluster.is_first and not is_ranks_mistake and (folder / files.LAST).exists():
            print(f"\nContinue with: sparselight train {shlex.quote(f'resume={folder}')}")
        raise
    if metrics:
        print_run(metrics, folder)


def _train(
    config: RunConfig, destination: Destination, cluster: Cluster
) -> dict[str, float] | None:
    if cluster.ranks_to_start == 1:
        from ..runs.training import train

        quieten_lightning()
        return train(config, destination, cluster)
    status = run_in_processes(config, destination, cluster, {})
    if status < 0:
        hint = ", as happens when the machine runs out of memory" * (status == -signal.SIGKILL)
        print(f"error: a rank was {death_by(status)}{hint}", file=sys.stderr)
    if status:
        raise SystemExit(status if status > 0 else 128 - status)
    return files.read_metrics(destination.folder) if cluster.is_first else None
