"""Who starts a run's ranks, and which one this process is. Nothing else reads that off the system.

| Started by | This process is |
|---|---|
| A shell or a job's script | The only one. It trains, or starts a rank for each device |
| torchrun, `srun`, LSF or MPI, once for each device | One rank |
| Those, or by hand with `NODE_RANK`, once on each node | The starter of its node's ranks |
"""

import logging
import os
import signal
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    LSFEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning_fabric.utilities.rank_zero import rank_zero_only

from ...utils.environment import replaced, variables
from ...utils.errors import ConfigError, RunError, describe, is_mistake
from ...utils.project import import_user_code
from ..config import value_at
from ..hydra_adapter import instantiate
from . import slurm
from .rendezvous import meeting_at

# In Lightning's order: torchrun may run inside a SLURM job.
_LAUNCHERS = (TorchElasticEnvironment, slurm.Tasks, LSFEnvironment, MPIEnvironment)
_REQUEUE_SIGNAL = getattr(signal, "SIGUSR1", None)  # Windows has none


@dataclass(frozen=True)
class Cluster:
    """This process among those that carry out one run. The default is a process by itself.

    Attributes:
        size, rank: how many processes there are, and which one this is.
        local_rank, node_rank: its place on its node, and its node's among the nodes.
        address, port: where they meet.
        ranks_to_start: if above 1, this process starts that many on its node instead of training.
        requeue_signal: asks for a SLURM job to be started again.
    """

    size: int = 1
    rank: int = 0
    local_rank: int = 0
    node_rank: int = 0
    address: str = "127.0.0.1"
    port: int = 0
    ranks_to_start: int = 1
    requeue_signal: signal.Signals | None = _REQUEUE_SIGNAL

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """Each process's plain value, by rank."""
        if self.size == 1:
            return [value]
        return meeting_at(self.address, self.port, self.rank, self.size).gather(value)

    def share(self, value: Any) -> Any:
        """The first process's plain value."""
        return self.gather(value)[0]

    @contextmanager
    def together(self) -> Iterator[None]:
        """All leave the block at once, and if one fails in it so do the others."""
        try:
            yield
        except Exception as error:
            self.gather([is_mistake(error), describe(error) or f"{type(error).__name__}: {error}"])
            raise
        for rank, failure in enumerate(self.gather(None)):
            if failure is not None:
                was_mistake, message = failure
                raise (ConfigError if was_mistake else RunError)(f"on rank {rank}: {message}")

    def started_ranks(self) -> list["Cluster"]:
        """The places of the ranks that this process starts. They meet on a port of their own."""
        port, count = self.share(_free_port()), self.ranks_to_start
        return [
            replace(
                self,
                size=self.size * count,
                rank=self.rank * count + index,
                local_rank=self.local_rank * count + index,
                port=port,
                ranks_to_start=1,
            )
            for index in range(count)
        ]

    @contextmanager
    def for_lightning(self) -> Iterator[ClusterEnvironment]:
        """A plugin for the Trainer, with the system hidden where Lightning reads it directly."""
        place = replace(self, port=self.port or _free_port())
        shown = {"MASTER_ADDR": place.address, "MASTER_PORT": str(place.port)}
        if self.size > 1:
            shown |= {"RANK": str(self.rank), "LOCAL_RANK": str(self.local_rank)}
            shown |= {"WORLD_SIZE": str(self.size)}
        if "SLURM_NTASKS" in os.environ:
            # Lightning's way to turn off its SLURM support, which loads any hpc_ckpt that it finds.
            shown["SLURM_JOB_NAME"] = "interactive"
        # The decorator read its rank off the system on import.
        with replaced(rank_zero_only, "rank", self.rank), variables(**shown):
            yield _Decided(place)


def find_cluster(trainer: Mapping[str, Any], project: str | None) -> Cluster:
    """From the system and a config's `trainer`, whose plugins may name the project's code."""
    named = [*_listed_plugins(trainer), value_at(trainer, ["strategy", "cluster_environment"])]
    chosen = next(filter(_is_environment, named), None)
    launcher: Any = None
    if chosen:
        import_user_code([], project)
        launcher = instantiate("trainer.plugins", chosen)
    alone = Cluster()
    if isinstance(launcher, SLURMEnvironment):
        alone = Cluster(requeue_signal=launcher.requeue_signal if launcher.auto_requeue else None)
    if launcher is None or type(launcher) is SLURMEnvironment:
        launcher = next((kind() for kind in _LAUNCHERS if kind.detect()), LightningEnvironment())
    devices, nodes = _devices(trainer.get("devices", "auto")), trainer.get("num_nodes", 1)
    nodes = nodes if isinstance(nodes, int) and nodes > 0 else 1  # Lightning names the mistake
    local_devices = devices or (torch.cuda.device_count() if uses_gpus(trainer) else 1)

    size, rank = _started(launcher, local_devices, nodes)
    if size == 1 and nodes == 1:
        return replace(alone, ranks_to_start=local_devices)
    is_parallel = devices != 1 or nodes > 1 or trainer.get("strategy", "auto") != "auto"
    if isinstance(launcher, slurm.Tasks) and not is_parallel:
        if rank == 0:
            logging.getLogger("sparselight").warning(
                f"Each of this job's {size} tasks that runs this works by itself, on one device; "
                "add trainer=ddp to join them"
            )
        return alone

    started_nodes = _started_nodes(launcher, size) or nodes
    each = size // started_nodes
    fits = (
        size == each * nodes and nodes == started_nodes and (each == 1 or devices in (None, each))
    )
    if not fits:
        raise ConfigError(
            f"{size} process(es) were started on {started_nodes} node(s), but the trainer has "
            f"devices={devices or 'auto'} and num_nodes={nodes}; add trainer=ddp "
            f"trainer.devices={each} trainer.num_nodes={started_nodes}, or start as many as it has"
        )
    place = _placed(alone, launcher, size, rank)
    return replace(place, ranks_to_start=local_devices if each == 1 else 1)


def launched_cluster() -> Cluster:
    """For a command without a trainer: all the processes that a launcher has started with it."""
    launcher = next((kind() for kind in _LAUNCHERS if kind.detect()), None)
    if launcher is None or launcher.world_size() == 1:
        return Cluster()
    return _placed(Cluster(), launcher, launcher.world_size(), launcher.global_rank())


def _placed(alone: Cluster, launcher: ClusterEnvironment, size: int, rank: int) -> Cluster:
    names = ("MASTER_ADDR", "MASTER_PORT")
    with variables(**{name: os.environ.get(name) for name in names}):  # reading them sets them
        address, port = launcher.main_address, launcher.main_port
    return replace(
        alone,
        size=size,
        rank=rank,
        local_rank=launcher.local_rank(),
        node_rank=launcher.node_rank(),
        address=address,
        port=port,
    )


def uses_gpus(trainer: Mapping[str, Any]) -> bool:
    accelerator = trainer.get("accelerator", "auto")
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.device_count() > 0


def with_environment(trainer: Mapping[str, Any], environment: ClusterEnvironment) -> dict[str, Any]:
    """A config's `trainer` for these ranks. An environment that it names has had its say."""
    options = dict(trainer)
    plugins = [plugin for plugin in _listed_plugins(options) if not _is_environment(plugin)]
    options["plugins"] = [*plugins, environment]
    if _is_environment(value_at(options, ["strategy", "cluster_environment"])):
        options["strategy"] = options["strategy"] | {"cluster_environment": None}
    if environment.world_size() > 1 and _devices(options.get("devices", "auto")) is None:
        options["devices"] = environment.world_size() // options.get("num_nodes", 1)
    return options


def _listed_plugins(trainer: Mapping[str, Any]) -> list[Any]:
    plugins = trainer.get("plugins")
    return [] if plugins is None else plugins if isinstance(plugins, list) else [plugins]


def _is_environment(plugin: Any) -> bool:
    return isinstance(plugin, Mapping) and str(plugin.get("_target_")).endswith("Environment")


def _devices(devices: Any) -> int | None:
    """How many `trainer.devices` names on a node; None leaves it open."""
    if str(devices) in ("auto", "-1"):
        return None
    if isinstance(devices, Sequence) and not isinstance(devices, str):
        return max(len(devices), 1)
    if str(devices).isdecimal():
        return max(int(devices), 1)
    return str(devices).strip(",").count(",") + 1


def _started(launcher: ClusterEnvironment, devices: int, nodes: int) -> tuple[int, int]:
    """How many processes were started with this command, and this one's rank."""
    if not isinstance(launcher, LightningEnvironment):
        return launcher.world_size(), launcher.global_rank()
    # Started by hand: for each device if LOCAL_RANK is set, and otherwise for each node.
    each = devices if launcher.creates_processes_externally else 1
    size, rank = each * nodes, launcher.node_rank() * each + launcher.local_rank()
    if launcher.creates_processes_externally:
        size, rank = int(os.environ.get("WORLD_SIZE", size)), int(os.environ.get("RANK", rank))
    if each * nodes > 1 and "MASTER_PORT" not in os.environ:
        raise ConfigError(
            f"the trainer needs {each * nodes} processes that meet; start them with torchrun or "
            "srun, or set MASTER_ADDR, MASTER_PORT and NODE_RANK for each"
        )
    return size, rank


def _started_nodes(launcher: ClusterEnvironment, size: int) -> int | None:
    if isinstance(launcher, slurm.Tasks):
        return launcher.nodes()
    if isinstance(launcher, TorchElasticEnvironment) and "LOCAL_WORLD_SIZE" in os.environ:
        return size // int(os.environ["LOCAL_WORLD_SIZE"])
    return None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class _Decided(ClusterEnvironment):
    """Tells Lightning what has been decided, so that it starts no process and reads no variable."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return self.cluster.address

    @property
    def main_port(self) -> int:
        return self.cluster.port

    @staticmethod
    def detect() -> bool:
        return False

    def world_size(self) -> int:
        return self.cluster.size

    def global_rank(self) -> int:
        return self.cluster.rank

    def local_rank(self) -> int:
        return self.cluster.local_rank

    def node_rank(self) -> int:
        return self.cluster.node_rank

    def set_world_size(self, size: int) -> None:
        """It is decided."""

    def set_global_rank(self, rank: int) -> None:
        """It is decided."""
