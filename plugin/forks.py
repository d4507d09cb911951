"""Telling a forked process from the one that imported sparselight.

The package imports this file at once, since the kernels may first load after a fork.
"""

import os
from functools import partial

# Empty, unless this process is a fork of the importing one.
FORKS: list[None] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(FORKS.append, None))
