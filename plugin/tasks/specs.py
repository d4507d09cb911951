"""The entries of `task.loss` and `task.metrics`.

A task keeps them as they were written, since its model file records them and since it adds
arguments that only the data can tell.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..network.layers import import_target
from ..utils.containers import plain_spec
from ..utils.errors import ConfigError, checking
from ..utils.signatures import checked_arguments


class Entry(NamedTuple):
    name: str  # for the logs
    factory: Any
    arguments: dict[str, Any]


def listed(spec: Any) -> list[Any]:
    spec = plain_spec(spec)
    return list(spec) if isinstance(spec, list | tuple) else [spec]


def parse(where: str, entry: Any, find: Callable[[str], Any]) -> Entry:
    """`find` gives the class or function of a `type`."""
    if callable(entry) or isinstance(entry, str):
        entry = {"type": entry}
    if not isinstance(entry, Mapping) or len({"type", "_target_"} & entry.keys()) != 1:
        raise ConfigError(
            f"{where} must be a name, or a mapping with a type or a _target_, as in "
            f"{{type: NAME, ARGUMENT: VALUE}}; got {entry!r}"
        )
    arguments = dict(entry)
    named = arguments.pop("type", None)
    with checking(where):
        if named is None:
            factory = import_target(arguments.pop("_target_", None))
        else:
            factory = named if callable(named) else find(named)
    name = named if isinstance(named, str) else getattr(factory, "__name__", type(factory).__name__)
    return Entry(re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name).lower(), factory, arguments)


def build(where: str, factory: Any, arguments: Mapping[str, Any], partially: bool = False) -> Any:
    """Call the factory, or bind it. An argument with a `_target_` is made first."""
    made = {}
    for key, value in checked_arguments(where, factory, arguments).items():
        made[key] = value
        if isinstance(value, Mapping) and "_target_" in value:
            inner = parse(f"{where}.{key}", value, import_target)
            made[key] = build(f"{where}.{key}", inner.factory, inner.arguments)
    return partial(factory, **made) if partially else factory(**made)


def names_code(entry: Any) -> bool:
    """Whether making an entry would import something by a `_target_`."""
    if isinstance(entry, Mapping):
        return "_target_" in entry or any(map(names_code, entry.values()))
    return isinstance(entry, list | tuple) and any(map(names_code, entry))
