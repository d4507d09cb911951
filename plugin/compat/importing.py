"""Making other libraries' module names import our stand-ins."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ..utils.spelling import unknown
from .companions import COMPANIONS


class Library(NamedTuple):
    """Another library, and our package for it.

    That package's `module_names.MODULES` maps each of the library's modules to one of its own.
    """

    root: str  # the name that programs import
    stand_in: str


LIBRARIES = {
    "spconv": Library("spconv", "sparselight.compat.spconv"),
    "minkowski": Library("MinkowskiEngine", "sparselight.compat.minkowski"),
    "scn": Library("sparseconvnet", "sparselight.scn"),
}
_IMPORTABLE = Path(__file__).parent / "importable"


def install(*libraries: str) -> None:
    """Make `import spconv`, `import MinkowskiEngine` and `import sparseconvnet` give the stand-ins.

    It holds for their submodules, whether or not the real libraries are installed, and in the
    processes that this one starts: it adds a folder to `sys.path` and to `PYTHONPATH`. Calling it
    again changes nothing. With spconv come small stand-ins for `cumm`, `torch_scatter`,
    `flash_attn` and `pointrope`, each only if the real package is absent.

    Args:
        *libraries: any of `"spconv"`, `"minkowski"` and `"scn"`. By default all three.

    Raises:
        RuntimeError: if one of the real libraries has been imported already.
    """
    names = [_library_name(name) for name in libraries or LIBRARIES]
    if taken := [LIBRARIES[name].root for name in names if _is_taken(name)]:
        raise RuntimeError(
            f"{taken[0]} has been imported already, as {sys.modules[taken[0]]!r}; "
            "call sparselight.compat.install() before anything imports it"
        )
    for name in names:
        _FINDER.serve(LIBRARIES[name])
        _pass_on(str(_IMPORTABLE / name))
    # Our layers work with the real ones too, which have much more that a program may need.
    for name in ("cumm", *COMPANIONS) if "spconv" in names else ():
        if name not in sys.modules and importlib.util.find_spec(name) is None:
            _pass_on(str(_IMPORTABLE / name))


def install_where_free() -> None:
    """Install the stand-in of each library that has not been imported."""
    for name in LIBRARIES:
        if not _is_taken(name):
            install(name)


def _is_taken(name: str) -> bool:
    root, stand_in = LIBRARIES[name]
    return getattr(sys.modules.get(root), "__name__", stand_in) != stand_in


def _library_name(name: object) -> str:
    """The key in `LIBRARIES` of a library, which may also be given by the name that is imported."""
    for key, library in LIBRARIES.items():
        if name in (key, library.root):
            return key
    raise ValueError(unknown("library", name, LIBRARIES))


def take_over(name: str) -> None:
    """Replace the file of `importable/` that is being imported by the stand-in."""
    _FINDER.serve(LIBRARIES[name])
    _register(LIBRARIES[name])


def _pass_on(folder: str) -> None:
    """Multiprocessing gives its workers `sys.path`, and other processes read the environment."""
    if folder not in sys.path:
        sys.path.insert(1, folder)  # scripts take the first entry for their own folder
    inherited = os.environ.get("PYTHONPATH", "")
    if folder not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = folder + os.pathsep + inherited if inherited else folder


def _register(library: Library) -> None:
    """Enter all of the library's modules in `sys.modules`, where `import` looks first."""
    table = importlib.import_module(f"{library.stand_in}.module_names").MODULES
    for theirs, ours in table.items():
        module = sys.modules[theirs] = importlib.import_module(ours, library.stand_in)
        parent, _, child = theirs.rpartition(".")
        if parent:
            # A class of the module's name stays, such as MinkowskiEngine.MinkowskiConvolution.
            vars(sys.modules[parent]).setdefault(child, module)


class _Finder(MetaPathFinder, Loader):
    """Comes before the path, on which a checkout of the real library may lie."""

    def __init__(self) -> None:
        self._by_root: dict[str, Library] = {}

    def serve(self, library: Library) -> None:
        self._by_root[library.root] = library
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        library = self._by_root.get(fullname.partition(".")[0])
        if library is None:
            return None
        if fullname == library.root:
            return ModuleSpec(fullname, self, is_package=True)
        # Importing the root has registered every submodule that there is.
        raise ModuleNotFoundError(
            f"{library.stand_in}, which stands in for {library.root}, has no {fullname}",
            name=fullname,
        )

    def exec_module(self, module: ModuleType) -> None:
        _register(self._by_root[module.__name__])


_FINDER = _Finder()
