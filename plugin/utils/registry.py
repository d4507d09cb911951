"""Names under which configs and model files find code, without naming a module to import."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from .errors import ConfigError
from .signatures import named_parameters
from .spelling import unknown
from .trust import permit

F = TypeVar("F", bound=Callable[..., Any])

REGISTRIES: list["Registry"] = []


class Registry:
    """The classes and functions of one sort, by name.

    Args:
        what: the word for one of them in messages, such as `layer`.
        group: the entry points through which an installed package can add more.
        reserved: names that mean something else.
        defaults: what a name means while nothing is registered or installed under it.
    """

    def __init__(
        self,
        what: str,
        group: str,
        reserved: Collection[str] = (),
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.what, self.group, self.reserved = what, group, reserved
        self.defaults = defaults or {}
        self.entries: dict[str, Any] = {}
        REGISTRIES.append(self)

    def register(self, name: str) -> Callable[[F], F]:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
            raise ValueError(f'expected a name, as in @register_...("my_name"); got {name!r}')

        def add(entry: F) -> F:
            # The same definition may come again: a notebook's cell is often run twice.
            is_taken = _origin(self.entries.get(name, entry)) != _origin(entry)
            if is_taken or name in self.reserved:
                raise ValueError(f"the {self.what} name {name!r} is already registered")
            self.entries[name] = entry
            return entry

        return add

    def names(self) -> list[str]:
        return [*self.entries, *self.defaults, *entry_points(group=self.group).names]

    def name_of(self, entry: Any) -> str | None:
        return next((name for name, known in self.entries.items() if known is entry), None)

    def find(self, name: str, may_import: bool = True) -> Any:
        """The entry, or None. An entry point is loaded only with `may_import`."""
        if name not in self.entries:
            for point in entry_points(group=self.group, name=name):
                permit([f"import and run {point.value}"], "it", may_import)
                try:
                    self.entries.setdefault(name, point.load())
                except (ImportError, AttributeError) as error:
                    raise ValueError(f"cannot load {name!r} from {point.value}: {error}") from error
        return self.entries.get(name, self.defaults.get(name))

    def get(self, name: str, may_import: bool = True) -> Any:
        entry = self.find(name, may_import) if isinstance(name, str) else None
        if entry is None:
            raise ConfigError(
                f"{unknown(self.what, name, self.names())} (for one of your own, import the module "
                "that registers it: imports=MODULE)"
            )
        return entry

    def describe(self, part: Any) -> dict[str, Any] | None:
        """`{"type": name, **arguments}`, which `build` takes; None if it is not registered."""
        if name := self.name_of(part):  # a function
            return {"type": name}
        if name := self.name_of(type(part)):
            return {"type": name, **arguments_of(part, named_parameters(type(part)).named)}
        return None

    def build(self, described: Mapping[str, Any], may_import: bool = True) -> Any:
        """A registered class is called with the arguments. A function is the part itself."""
        arguments = dict(described)
        entry = self.get(arguments.pop("type", None), may_import)
        try:
            return entry(**arguments) if arguments or inspect.isclass(entry) else entry
        except TypeError as error:
            raise ConfigError(f"the {self.what} {described['type']}: {error}") from error


def arguments_of(part: Any, names: Collection[str]) -> dict[str, Any]:
    """A registered class keeps each constructor argument as an attribute of the same name."""
    for name in names:
        if not hasattr(part, name):
            raise ConfigError(
                f"{type(part).__name__} must keep its argument {name!r} as self.{name}, "
                "so that a model file can record it"
            )
    return {name: getattr(part, name) for name in names}


def users_arguments(part: Any) -> dict[str, Any]:
    """The arguments that a user's registered subclass adds to those of our classes."""
    own = type(part)
    if not any(known.name_of(own) for known in REGISTRIES):
        return {}
    ours = next(base for base in own.__mro__ if base.__module__.startswith("sparselight."))
    added = named_parameters(own).named.keys() - named_parameters(ours).named.keys()
    return arguments_of(part, sorted(added))


def users_modules() -> list[str]:
    """The modules outside this package that have registered something."""
    modules = {_origin(entry)[0] for known in REGISTRIES for entry in known.entries.values()}
    ours = ("sparselight", "torch", "__main__")
    return sorted(name for name in modules if name and name.partition(".")[0] not in ours)


def installed_entry_points() -> dict[str, str]:
    """What each entry point's name would import, for the registries that are loaded."""
    installed = entry_points()  # each call reads every package's metadata
    points = (point for known in REGISTRIES for point in installed.select(group=known.group))
    return {point.name: point.value for point in points}


def _origin(entry: Any) -> tuple[str | None, object]:
    return getattr(entry, "__module__", None), getattr(entry, "__qualname__", entry)
