"""Running a config in processes of its own, one for each rank that this process starts.

Lightning would start the other ranks by repeating the command line, which in a sweep is no single
config. Here each rank is handed the same resolved config.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from ..config import RunConfig
from .destination import Destination
from .ranks import Cluster

_GRACE_SECONDS = 5  # for the first rank to say why the run ends, and to close its folder


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_each(sharers: int) -> int:
    return max(usable_cores() // sharers, 1)


def run_in_processes(
    config: RunConfig,
    destination: Destination,
    cluster: Cluster,
    environment: Mapping[str, str],
    log: IO[bytes] | None = None,
) -> int:
    """The exit status of the first rank to fail, negative for a signal; or 0."""
    ranks = cluster.started_ranks()
    threads = {"OMP_NUM_THREADS": str(cores_each(len(ranks)))} if len(ranks) > 1 else {}
    variables = threads | dict(os.environ) | dict(environment)
    variables.pop("TORCHELASTIC_USE_AGENT_STORE", None)  # these ranks keep their own store
    command = [sys.executable, "-m", "sparselight.runs.rank"]
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for _ in ranks:
            processes.append(
                subprocess.Popen(
                    command, env=variables, stdin=subprocess.PIPE, stdout=log, stderr=log
                )
            )
        for process, rank in zip(processes, ranks, strict=True):
            assert process.stdin is not None
            with suppress(BrokenPipeError):  # it has died, which its status tells
                pickle.dump((config, destination, rank), process.stdin)
                process.stdin.flush()
        status = _first_failure(processes)
        _let_finish(processes[:1])
        return status
    except KeyboardInterrupt:
        _let_finish(processes[:1])
        raise
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def death_by(status: int) -> str:
    """Words for a negative exit status."""
    return f"killed by {signal.Signals(-status).name}"


def _let_finish(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)


def _first_failure(processes: Sequence[subprocess.Popen[bytes]]) -> int:
    while True:
        statuses = [process.poll() for process in processes]
        if failures := [status for status in statuses if status]:
            return min(failures)  # a signal is the cause; the others only lost their peer
        if None not in statuses:
            return 0
        time.sleep(0.05)
