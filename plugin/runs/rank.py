"""The program of a process that `run_apart` starts."""

import os
import pickle
import sys
import threading

from ..cli.console import quieten_lightning
from ..utils.errors import reporting
from .training import train


def _end_with_parent() -> None:
    """The pipe closes however the parent dies. An orphan would write into a resumed run."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    settings, folder = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    quieten_lightning()
    with reporting():
        train(settings, folder)
