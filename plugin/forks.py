"""Telling a forked process from the one that imported sparselight.

The package imports this file at once, since the kernels may first load after a fork.
"""

import os
from functools import partial

# Empty, unless this process is a fork of the importing one.
FORKS: list[None] = []
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(FORKS.append, None))


def was_forked() -> bool:
    """Whether this process is a fork, which Linux also tells of one from before the import."""
    try:
        with open("/proc/self/stat", "rb") as file:
            flags = int(file.read().rpartition(b")")[2].split()[6])
    except (OSError, IndexError, ValueError):
        flags = 0
    return bool(FORKS or flags & _FORKED_WITHOUT_EXEC)
