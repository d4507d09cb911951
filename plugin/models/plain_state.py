"""A checkpoint's values as `torch.load(weights_only=True)` accepts them, and back again."""

import os
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..utils.containers import plain_spec
from ..utils.errors import RunError

Place = tuple[Any, ...]  # the keys and indices that lead to a value
Conversion = tuple[Place, str, Any]  # a place, the type that was there, and what else it needs

_ACCEPTED = (bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)
_FACTORIES = {factory.__name__: factory for factory in (int, float, list, dict, set)}
_RESTORERS: dict[str, Callable[[Any, Any], Any]] = {
    "deque": deque,
    "set": lambda items, _: set(items),
    "frozenset": lambda items, _: frozenset(items),
    "Counter": lambda items, _: Counter(items),
    "OrderedDict": lambda items, _: OrderedDict(items),
    "defaultdict": lambda items, factory: defaultdict(_FACTORIES[factory], items),
    "ndarray": lambda items, form: np.array(items, form[0]).reshape(form[1]),
    "Path": lambda text, _: Path(text),
}


def plain(value: Any) -> Any:
    """For values that are only a record. An object with no plain form leaves its type's name."""
    value = plain_spec(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Tensor):
        return value.detach()
    if value is None or type(value) in _ACCEPTED:
        return value
    return str(value) if isinstance(value, str) else f"<{type(value).__name__}>"


def lost_type(record: Any) -> str | None:
    """Name the type of an object that `plain` could not keep in this record, if there is one."""
    lost = re.search(r"'<(\w+)>'", repr(record))
    return lost[1] if lost else None


def restorable(value: Any, conversions: list[Conversion], place: Place = ()) -> Any:
    """For state that a resumed run needs. `conversions` gains what `restore` must undo."""
    value = plain_spec(value)
    if _is_scalar(value):
        return plain(value)
    kind = type(value).__name__
    detail: Any = None
    if type(value) in (dict, Counter, OrderedDict, defaultdict) and all(map(_is_key, value)):
        if isinstance(value, defaultdict):
            detail = next((n for n, f in _FACTORIES.items() if f is value.default_factory), None)
            _require(detail is not None, value, place)
        stored: Any = {
            plain(key): restorable(member, conversions, (*place, plain(key)))
            for key, member in value.items()
        }
    elif type(value) in (list, tuple, set, frozenset, deque):
        stored = [restorable(item, conversions, (*place, n)) for n, item in enumerate(value)]
        stored = tuple(stored) if kind == "tuple" else stored
        detail = getattr(value, "maxlen", None)
    elif isinstance(value, Path):
        stored, kind = os.fspath(value), "Path"
    else:
        _require(type(value) is np.ndarray and value.dtype.kind in "biufcU", value, place)
        stored, detail = value.tolist(), (value.dtype.str, value.shape)
    if kind in _RESTORERS:
        conversions.append((place, kind, detail))  # after its members', the order to restore in
    return stored


def restore(state: Any, conversions: list[Conversion]) -> Any:
    for place, kind, detail in conversions:
        state = _restored_at(state, place, kind, detail)
    return state


def _restored_at(holder: Any, place: Place, kind: str, detail: Any) -> Any:
    if not place:
        return _RESTORERS[kind](holder, detail)
    key = place[0]
    member = _restored_at(holder[key], place[1:], kind, detail)
    if isinstance(holder, tuple):
        return (*holder[:key], member, *holder[key + 1 :])
    holder[key] = member
    return holder


def _is_scalar(value: Any) -> bool:
    """Its plain form equals it, as that of an `IntEnum` does."""
    is_number_or_text = isinstance(value, str | np.number | np.bool_) or (
        isinstance(value, Enum) and isinstance(value, int)
    )
    return (
        value is None or type(value) in _ACCEPTED or isinstance(value, Tensor) or is_number_or_text
    )


def _is_key(key: Any) -> bool:
    return all(map(_is_key, key)) if type(key) is tuple else _is_scalar(key)


def _require(can_be_restored: bool, value: Any, place: Place) -> None:
    if not can_be_restored:
        where = "".join(f"[{key!r}]" for key in place)
        raise RunError(
            f"the checkpoint's {where} is a {type(value).__name__} that could not be restored from "
            "a safe file; keep such state as tensors, arrays, numbers and text, in lists, tuples, "
            "sets, deques and dictionaries"
        )
