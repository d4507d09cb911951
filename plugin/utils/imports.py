"""Importing the large libraries quickly."""

import gc
import importlib
import sys
from types import ModuleType


def import_for_good(name: str) -> ModuleType:
    """Import a module, and keep the garbage collector away from all that then exists.

    Imports make objects that last as long as the process. Searching them for cycles, as they load
    and again at exit, takes longer than a small prediction.
    """
    if name in sys.modules:
        return sys.modules[name]
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
