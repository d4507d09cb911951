"""Running a config in processes of its own, one for each rank on this machine.

Lightning would start the other ranks by repeating the command line, which in a sweep is no single
config. Here each rank is handed the same resolved settings.
"""

import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import torch

from .settings import Settings


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_each(sharers: int) -> int:
    return max(usable_cores() // sharers, 1)


def uses_gpus(settings: Settings) -> bool:
    accelerator = settings["trainer"].get("accelerator", "auto")
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.device_count() > 0


def local_ranks(settings: Settings) -> int:
    """How many processes to start. Under torchrun or srun, each one has been started already."""
    if "LOCAL_RANK" in os.environ or int(os.environ.get("SLURM_NTASKS", 1)) > 1:
        return 1
    devices = settings["trainer"].get("devices", "auto")
    if str(devices) in ("auto", "-1"):
        return torch.cuda.device_count() if uses_gpus(settings) else 1
    if isinstance(devices, list):
        return max(len(devices), 1)
    return (
        max(int(devices), 1) if str(devices).isdecimal() else str(devices).strip(",").count(",") + 1
    )


def run_apart(
    settings: Settings, folder: Path, environment: Mapping[str, str], log: IO[bytes] | None = None
) -> int:
    """The exit status of the first rank to fail, negative for a signal; or 0."""
    command = [sys.executable, "-m", "sparselight.runs.rank"]
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for variables in _environments(local_ranks(settings), os.environ | dict(environment)):
            processes.append(
                subprocess.Popen(
                    command, env=variables, stdin=subprocess.PIPE, stdout=log, stderr=log
                )
            )
        for process in processes:
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # it has died, which its status tells
                pickle.dump((settings, folder), process.stdin)
                process.stdin.flush()
        return _first_failure(processes)
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def _environments(ranks: int, variables: dict[str, str]) -> list[dict[str, str]]:
    if ranks == 1:
        return [variables]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        defaults = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    defaults["OMP_NUM_THREADS"] = str(cores_each(ranks))
    variables.pop("SLURM_NTASKS", None)  # or Lightning would take every rank for SLURM's one task
    return [defaults | variables | {"LOCAL_RANK": str(rank)} for rank in range(ranks)]


def _first_failure(processes: Sequence[subprocess.Popen[bytes]]) -> int:
    while True:
        statuses = [process.poll() for process in processes]
        if failures := [status for status in statuses if status]:
            return min(failures)  # a signal is the cause; the others only lost their peer
        if None not in statuses:
            return 0
        time.sleep(0.05)
