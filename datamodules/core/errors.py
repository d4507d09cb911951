"""Telling the user about their data."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from sparselight.utils.errors import DataError

__all__ = ["DataError", "note"]

_subject = ContextVar("subject", default="")


def note(message: str) -> None:
    logging.getLogger("sparselight.data").warning(_subject.get() + message)


@contextmanager
def noting_for(subject: str) -> Iterator[None]:
    """Start each note with what it is about."""
    token = _subject.set(f"{subject}: ")
    try:
        yield
    finally:
        _subject.reset(token)


def point_progress(words: str, total: int) -> Any:
    """A bar that shows only if the work takes a while, and then vanishes."""
    # Another thread's lines are printed past this one's bar, and a delayed bar would stay in them.
    is_main = threading.current_thread() is threading.main_thread()
    when: Any = {"delay": 1} if is_main else {"disable": None}
    return tqdm(desc=words, total=total, unit=" points", unit_scale=True, leave=False, **when)
