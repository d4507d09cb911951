"""The entries of `task.heads`. Each further head is scored by a task of its own."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..nn.heads import MAIN
from ..utils.containers import plain_spec
from ..utils.errors import ConfigError
from ..utils.signatures import checked_arguments
from .registry import TASKS


class HeadEntry(NamedTuple):
    """One further head."""

    task: Any  # a registered subclass of `Supervised`
    weight: float
    arguments: dict[str, Any]  # for that class


def head_entries(spec: Any) -> dict[str, HeadEntry]:
    """Read `task.heads`: for each name a task's name, or its `type`, `weight` and arguments."""
    spec = plain_spec(spec) or {}
    if not isinstance(spec, Mapping):
        raise ConfigError(
            f"task.heads gives each name a task, as in {{height: regression}}; got {spec!r}"
        )
    return {name: _entry(name, entry) for name, entry in spec.items() if entry is not None}


def _entry(name: Any, entry: Any) -> HeadEntry:
    where = f"task.heads.{name}"
    if not isinstance(name, str) or not name.isidentifier() or name == MAIN:
        raise ConfigError(f"{where}: a name is made of letters, digits and _, and is not {MAIN}")
    arguments = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    kind, weight = arguments.pop("type", None), arguments.pop("weight", 1.0)
    if not isinstance(kind, str):
        raise ConfigError(f"{where} needs the name of a task as its type, such as regression")
    task = TASKS.get(kind)
    if not hasattr(task, "score_outputs"):
        raise ConfigError(f"{where}: the task {kind} scores no outputs, so it cannot be a head")
    if type(weight) not in (int, float) or not 0 <= weight < math.inf:
        raise ConfigError(f"{where}.weight must be a number from 0 up, got {weight!r}")
    if arguments.get("heads"):
        raise ConfigError(f"{where} cannot have heads of its own; list them beside it")
    return HeadEntry(task, weight, checked_arguments(where, task, arguments) | {"head": name})
