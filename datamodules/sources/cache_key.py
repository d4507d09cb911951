"""A digest of users' code and of the values that it reads, as part of a cache entry's name.

A source file is not enough: a notebook has none, and a reader may call a helper in another file, or
close over a setting. So the digest follows a function's bytecode to everything that it names.
"""

import dis
import hashlib
import importlib.util
import inspect
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from sparselight.utils.files import digest_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(...))
_FRAMEWORKS = ("sparselight.", "pytorch_lightning.", "lightning.", "abc", "typing")


def is_users(part: Any) -> bool:
    """Whether a function or a class comes from outside this package and the standard library."""
    # `functools.wraps` gives a function another's module, but not its globals.
    module = part.__globals__.get("__name__") if inspect.isfunction(part) else None
    package = str(module or getattr(part, "__module__", None)).partition(".")[0]
    return package == "__main__" or package not in ("sparselight", *sys.stdlib_module_names)


def digest_of_code(part: Any, owner: Any = None) -> str:
    """Digest a reader or a class, with those attributes of the `owner` that its code names."""
    walk = _Walk(owner)
    try:
        walk.add(part)
        walk.add(walk.owners_attributes())
    except RecursionError:  # what cannot be followed cannot be vouched for
        return uuid.uuid4().hex
    return walk.digest.hexdigest()


class _Walk:
    def __init__(self, owner: Any) -> None:
        self.digest = hashlib.sha256()
        self._owner = owner
        self._names: set[str] = set()  # all that the code so far mentions
        # Each object is kept, so that no other can take its id.
        self._seen: dict[int, Any] = {id(owner): owner}

    def owners_attributes(self) -> dict[str, Any]:
        """Return the owner's settings that the code names, without what it has worked out since."""
        names = self._names | {f"_{name}" for name in self._names & {"hparams"}}
        return {
            name: value
            for name, value in sorted(getattr(self._owner, "__dict__", {}).items())
            if name in names
            and name != "trainer"
            and not isinstance(getattr(type(self._owner), name, None), cached_property)
        }

    def add(self, value: Any) -> None:
        if type(value) in _PLAIN:
            self.digest.update(ascii(value).encode() + b"\0")
        elif type(value) is tuple:
            self.add(len(value))
            for item in value:
                self.add(item)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self.add(self._parts(value))
        else:
            self.add(getattr(value, "__name__", "again") if callable(value) else "again")

    def _parts(self, value: Any) -> tuple[Any, ...]:
        """Return what makes a value the one that it is."""
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return value.__name__, _version(value.__name__, getattr(value, "__file__", None))
        if isinstance(value, property | cached_property | staticmethod | classmethod):
            return tuple(getattr(value, name, None) for name in ("fget", "func", "__func__"))
        if hasattr(type(value), "untyped_storage"):  # a tensor's pickle would hold an address
            return (value.detach().cpu().to_dense().double().numpy(),)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return tuple(sorted(digest_of_code(item) for item in value))
        return _state(value)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        module, code = str(function.__globals__.get("__name__")), function.__code__
        logs = _logs(code)
        closed = []
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is not assigned yet
                closed.append(None if name in logs else cell.cell_contents)
        file = function.__globals__.get("__file__")
        own = (module, function.__qualname__, _version(module, file), *closed)
        if not is_users(function):
            return own
        codes = list(_nested(code))
        names = {name for part in codes for name in part.co_names}
        self._names |= names | {c for part in codes for c in part.co_consts if isinstance(c, str)}
        if _is_installed(file):
            return own
        defaults = function.__defaults__, function.__kwdefaults__
        used = _named(function.__globals__, names - logs, set())
        return (*own, *map(_bytecode, codes), defaults, *used, *_imported(codes, function))

    def _class(self, kind: type) -> tuple[Any, ...]:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        own = kind.__module__, kind.__qualname__, _version(kind.__module__, file)
        if kind in type(self._owner).__mro__[:-1] and self._owner is not None:
            # An installed plugin's class is followed too, for the attributes that it names.
            is_followed = not kind.__module__.startswith(_FRAMEWORKS)
        else:
            is_followed = is_users(kind) and not _is_installed(file)
        if not is_followed:
            return own
        members = [
            (name, value)
            for name, value in vars(kind).items()
            if inspect.isfunction(value) or not name.startswith(("__", "_abc_"))
        ]
        return (*own, *kind.__bases__, *members)


def _state(value: Any) -> tuple[Any, ...]:
    """Return what pickle would store of an object, or its `repr` if that is nothing."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # such as an open file or a lock
        return (re.sub(r"0x\w+", "", repr(value)),)
    if isinstance(reduced, str):  # it goes by its name, as a function under `functools.cache` does
        return reduced, getattr(value, "__wrapped__", None)
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in reduced)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _bytecode(code: CodeType) -> tuple[Any, ...]:
    """Leave out the file and the lines, which a notebook numbers anew whenever a cell is run."""
    constants = tuple(c for c in code.co_consts if not isinstance(c, CodeType))
    return code.co_code, constants, code.co_names, code.co_varnames


def _logs(code: CodeType) -> set[str]:
    """Find the outer variables that a function only appends to, which are no input of it."""
    appended, read = set[str](), set[str]()
    for part in _nested(code):
        for load, following in pairwise(dis.get_instructions(part)):
            if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                (appended if following.argval == "append" else read).add(load.argval)
    return appended - read


def _named(scope: Mapping[str, Any], names: set[str], entered: set[str]) -> Iterator[Any]:
    """Yield the values that have these names, also within the user's modules among them."""
    for name in sorted(names & scope.keys()):
        value = scope[name]
        yield name, value
        if isinstance(value, ModuleType) and value.__name__ not in entered:
            entered.add(value.__name__)
            if _is_editable(value.__name__, getattr(value, "__file__", None)):
                yield from _named(vars(value), names, entered)


def _imported(codes: list[CodeType], function: FunctionType) -> Iterator[str]:
    """Yield the version of each module that is imported within a function."""
    for code in codes:
        for step in dis.get_instructions(code):
            if step.opname != "IMPORT_NAME":
                continue
            for name in (step.argval, f".{step.argval}"):
                with suppress(ImportError, ValueError, AttributeError):
                    spec = importlib.util.find_spec(name, function.__globals__.get("__package__"))
                    if spec is not None and spec.has_location:
                        yield _source(spec.origin)


def _version(module: str, file: str | None) -> str:
    """Digest a module's source. The cache's own version stands for ours."""
    if _is_editable(module, file):
        return _source(file)
    package = sys.modules.get(module.partition(".")[0])
    is_library = _is_installed(file) and not module.startswith("sparselight.")
    return f"{getattr(package, '__version__', '')} {_source(file)}" if is_library else ""


def _source(file: str | None) -> str:
    return digest_of([Path(file)]) if file and Path(file).is_file() else ""


def _is_installed(file: str | None) -> bool:
    return file is not None and re.search(r"(site|dist)-packages", file) is not None


def _is_editable(module: str, file: str | None) -> bool:
    package = module.partition(".")[0]
    is_known = package != "__main__" and package in ("sparselight", *sys.stdlib_module_names)
    return not (is_known or _is_installed(file))
