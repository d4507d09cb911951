"""Small stand-ins for the compiled packages that point transformers import beside spconv.

Each has only the functions that those models call, so it never hides the real package.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from types import ModuleType
from typing import NoReturn

COMPANIONS = ("torch_scatter", "flash_attn", "pointrope")


def fill(name: str) -> None:
    """Give the file of `importable/` that is being imported the functions of its stand-in."""
    ours = importlib.import_module(f"{__package__}.{name}")

    def refuse(attribute: str) -> NoReturn:
        raise AttributeError(_lacks(name, attribute))

    functions = {function: getattr(ours, function) for function in ours.__all__}
    # With a `__path__`, `from NAME import other` looks for a submodule, and so shows our message.
    vars(sys.modules[name]).update(functions, __all__=ours.__all__, __getattr__=refuse, __path__=[])
    sys.meta_path.append(_NoSubmodules(name))


def _lacks(name: str, attribute: str) -> str:
    return (
        f"{name} is not installed, and sparselight's stand-in for it has only "
        f"{', '.join(sys.modules[name].__all__)}; install the real package for {attribute}"
    )


class _NoSubmodules(MetaPathFinder):
    def __init__(self, name: str) -> None:
        self._name = name

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        root, _, child = fullname.partition(".")
        if root == self._name and child:
            raise ModuleNotFoundError(_lacks(root, child))
