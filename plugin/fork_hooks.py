"""Keeping a forked process from waiting for threads that only its parent has.

The package imports this file at once. It loads nothing until a fork.
"""

import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

_SOFT_PAUSE = 1  # OpenMP's omp_pause_soft


def _before_fork() -> None:
    """End this thread's OpenMP workers, which both processes start again when they need them.

    GNU OpenMP would otherwise hang the child in its first torch operator on a large tensor.
    """
    if hasattr(runtime := _openmp(), "omp_pause_resource_all"):
        runtime.omp_pause_resource_all(_SOFT_PAUSE)


def _in_child() -> None:
    runtime = _openmp()
    if hasattr(runtime, "GOMP_parallel") and not hasattr(runtime, "omp_pause_resource_all"):
        sys.modules["torch"].set_num_threads(1)  # before GCC 9, the workers cannot be ended
    if sys.version_info < (3, 12):
        # These have one lock for all instances, which another thread may have been holding.
        for cached in _cached_properties():
            vars(cached)["lock"] = threading.RLock()


def _openmp() -> Any:
    """A library that has the functions of torch's OpenMP; None if torch runs on no threads."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "get_num_threads") or torch.get_num_threads() == 1:
        return None
    import ctypes

    return ctypes.CDLL(sys.modules["torch._C"].__file__)


def _cached_properties() -> Iterator["functools.cached_property[Any]"]:
    """Those of sparselight's classes."""
    modules = [module for name, module in sys.modules.items() if name.startswith("sparselight.")]
    values = (value for module in modules for value in getattr(module, "__dict__", {}).values())
    for kind in {value for value in values if isinstance(value, type)}:
        yield from (v for v in vars(kind).values() if isinstance(v, functools.cached_property))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
