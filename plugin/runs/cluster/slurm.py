"""What SLURM says about this process, and requeueing its job."""

import logging
import os
import signal
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lightning_fabric.plugins.environments import SLURMEnvironment

from ...utils.signals import handling

_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # the batch script and salloc's shell have numbers from here on


class Job(NamedTuple):
    id: str
    restarts: int


class Tasks(SLURMEnvironment):
    """The tasks of one `srun`. Lightning's class reads the whole job's variables."""

    def __init__(self) -> None:
        """Lightning's refuses `--ntasks`, from which the ranks follow just as well."""

    @staticmethod
    def detect() -> bool:
        """Whether `srun` started this process. A job's script and shell are not its tasks."""
        if not {"SLURM_NTASKS", "SLURM_PROCID"} <= os.environ.keys():
            return False
        if "SLURM_STEP_ID" in os.environ:
            is_shell = "SLURM_PTY_PORT" in os.environ
            return 0 <= _step() < _FIRST_SPECIAL_STEP and not is_shell
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*`srun` command")
            return os.environ.get("ENVIRONMENT") != "BATCH" and SLURMEnvironment.detect()

    @property
    def main_address(self) -> str:
        nodes = os.environ.get("SLURM_STEP_NODELIST")
        if nodes is None or "MASTER_ADDR" in os.environ:
            return super().main_address
        return self.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        """Steps of one job may run side by side, so each has its own."""
        shift = 0 if "MASTER_PORT" in os.environ else _step() % 16 * 457
        return super().main_port + shift

    def nodes(self) -> int:
        return int(os.environ.get("SLURM_STEP_NUM_NODES") or os.environ.get("SLURM_NNODES", "1"))


def _step() -> int:
    return int(os.environ.get("SLURM_STEP_ID", 0))


def current_job() -> Job | None:
    if "SLURM_JOB_ID" not in os.environ:
        return None
    array = [os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK")]
    name = "_".join(array) if all(array) else os.environ["SLURM_JOB_ID"]
    return Job(name, int(os.environ.get("SLURM_RESTART_COUNT", 0)))


@contextmanager
def requeueing(number: signal.Signals | None, acts: bool = True) -> Iterator[None]:
    """In a job, answer this signal by asking SLURM to start the job again.

    Only the first task asks, if it `acts`; the others just survive the signal.
    """
    job = current_job()
    if job is None or number is None:
        yield
        return

    def requeue() -> None:
        if not acts or int(os.environ.get("SLURM_PROCID", 0)):
            return
        log = logging.getLogger("sparselight")
        log.warning(f"Requeueing job {job.id}, which will go on from its last checkpoint")
        try:
            subprocess.run(["scontrol", "requeue", job.id], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            log.warning(f"Could not requeue job {job.id}: {error}")

    with handling(number, requeue):
        yield
