"""The program of a process that `run_in_processes` starts."""

import os
import pickle
import sys
import threading

from ..utils.errors import reporting
from ..utils.signals import interruptible
from .cluster.slurm import requeueing
from .quiet import quieten_lightning
from .training import train


def _end_with_parent() -> None:
    """The pipe closes however the parent dies. An orphan would write into a resumed run."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    config, destination, cluster = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    quieten_lightning()
    with reporting(), interruptible(), requeueing(cluster.requeue_signal, acts=False):
        train(config, destination, cluster)
