"""Importing the large libraries quickly, and saying how to get the optional ones."""

import gc
import importlib
import shlex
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


def extra_advice(extra: str) -> str:
    """How to add one of our extras, whether we came from a clone, a wheel or a git address.

    It names this Python, whose pip finds sparselight installed and fetches only what is lacking.
    """
    command = [sys.executable, "-m", "pip", "install", f"sparselight[{extra}]"]
    return f"the {extra} extra; run: {shlex.join(command)}"
