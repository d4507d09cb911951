"""Run models that were written for spconv, MinkowskiEngine or SparseConvNet.

Importing this shadows nothing. `install` does, and `python -m sparselight.compat SCRIPT` calls it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .importing import install

if TYPE_CHECKING:
    from .adapter import Adapter

__all__ = ["Adapter", "install"]


def __getattr__(name: str) -> Any:
    """Torch loads only when it is needed, so that a script can set its environment first."""
    if name == "Adapter":
        return importlib.import_module(f"{__name__}.adapter").Adapter
    if name in ("minkowski", "spconv"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
