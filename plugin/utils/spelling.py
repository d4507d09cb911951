"""Suggesting the name that a user meant."""

import difflib
from collections.abc import Iterable, Sequence

_MOST_LISTED = 12


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest known name, or all of them if they are few.

    >>> unknown("layer", "rleu", ["relu", "conv"])
    "unknown layer 'rleu'; did you mean 'relu'?"
    """
    names = sorted(known)
    by_lower = {known_name.lower(): known_name for known_name in names}
    message = f"unknown {what} {name!r}"
    if nearest := difflib.get_close_matches(str(name).lower(), by_lower, n=1):
        return f"{message}; did you mean {by_lower[nearest[0]]!r}?"
    return message + listed_choices(names)


def listed_choices(names: Sequence[str]) -> str:
    """End a message with the names to choose from, if they are few."""
    return f"; expected one of {', '.join(names)}" if 0 < len(names) <= _MOST_LISTED else ""
