"""Telling a forked process from the one that imported sparselight."""

import os

# The package imports this file at once, since the kernels may first load after a fork.
_IMPORTING_PROCESS = os.getpid()


def is_forked() -> bool:
    return os.getpid() != _IMPORTING_PROCESS
