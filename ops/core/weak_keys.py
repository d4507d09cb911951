"""A mapping that does not keep its keys alive."""

import operator
import weakref
from collections.abc import Iterator, MutableMapping
from functools import partial
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class _Entries(dict[Any, Any]):
    """Unlike a plain dictionary, this can be referred to weakly."""


class WeakKeys(MutableMapping[K, V]):
    """`WeakKeyDictionary`, except that no Python code runs when a key dies.

    Python throws away a `KeyboardInterrupt` that arrives in such code.
    """

    def __init__(self) -> None:
        self._entries = _Entries()
        self._remove = partial(operator.delitem, weakref.proxy(self._entries))

    def __getitem__(self, key: K) -> V:
        value: V = self._entries[weakref.ref(key)]
        return value

    def __setitem__(self, key: K, value: V) -> None:
        self._entries[weakref.ref(key, self._remove)] = value

    def __delitem__(self, key: K) -> None:
        del self._entries[weakref.ref(key)]

    def __iter__(self) -> Iterator[K]:
        keys = [reference() for reference in list(self._entries)]
        return (key for key in keys if key is not None)

    def __len__(self) -> int:
        return len(self._entries)
