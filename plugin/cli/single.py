"""`sparselight train` for one run."""

import shlex
import signal
import sys
from collections.abc import Sequence

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ..runs import folder as files
from ..runs.cluster import Cluster
from ..runs.destination import Destination
from ..runs.process import death_by, run_in_processes
from ..runs.settings import Settings
from ..runs.slurm import requeueing
from ..utils.errors import RunError
from .console import print_run, quieten_lightning
from .hydra_app import through_hydra
from .overrides import Command, quoted
from .placement import cluster_of, destination_of


def run_single(command: Command, config: DictConfig, words: Sequence[str]) -> int:
    cluster = cluster_of(command, config)
    with (
        requeueing(cluster.requeue_signal),
        destination_of(command, config, files.RUN, words, cluster) as destination,
    ):
        if destination.is_requeued and (destination.folder / files.CONFIG).exists():
            # From the saved config: the user's files may have changed while the job waited.
            command = Command.parse([f"resume={destination.folder}"])
        _carry_out(command, destination, cluster)
    return 0


def _carry_out(command: Command, destination: Destination, cluster: Cluster) -> None:
    folder = destination.folder
    with cluster.together():
        settings = _settings(command, destination)
    try:
        metrics = _train(settings, destination, cluster)
    except (KeyboardInterrupt, SystemExit, RunError, OSError) as error:
        is_ranks_mistake = isinstance(error, SystemExit) and error.code == 2
        if cluster.is_first and not is_ranks_mistake and (folder / files.LAST).exists():
            print(f"\nContinue with: sparselight train {shlex.quote(f'resume={folder}')}")
        raise
    if metrics:
        print_run(metrics, folder)


def _settings(command: Command, destination: Destination) -> Settings:
    outcomes: list[Settings | Exception] = []

    # Only the composing happens under Hydra, which adds its own words to any error.
    def compose(config: DictConfig) -> None:
        try:
            outcomes.append(command.settings(config, HydraConfig.get().runtime))
        except Exception as error:
            outcomes.append(error)

    through_hydra(command, compose, f"hydra.run.dir={quoted(destination.folder)}")
    (outcome,) = outcomes
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _train(
    settings: Settings, destination: Destination, cluster: Cluster
) -> dict[str, float] | None:
    if cluster.ranks_to_start == 1:
        from ..runs.training import train

        quieten_lightning()
        return train(settings, destination, cluster)
    status = run_in_processes(settings, destination, cluster, {})
    if status < 0:
        hint = ", as happens when the machine runs out of memory" * (status == -signal.SIGKILL)
        print(f"error: a rank was {death_by(status)}{hint}", file=sys.stderr)
    if status:
        raise SystemExit(status if status > 0 else 128 - status)
    return files.read_metrics(destination.folder) if cluster.is_first else None
