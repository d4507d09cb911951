"""Making the next piece of work while the last one is in use."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def made_ahead(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Give the items in order, each made by a second thread while the caller has the one before.

    An error is raised in its item's turn. The end of the block waits for the item being made.

    >>> with made_ahead(number**2 for number in range(3)) as squares:
    ...     list(squares)
    [0, 1, 4]
    """
    remaining, context = iter(items), copy_context()

    def next_if_any() -> list[T]:
        return context.run(lambda: list(islice(remaining, 1)))

    def in_turn(pool: ThreadPoolExecutor) -> Iterator[T]:
        upcoming = pool.submit(next_if_any)
        while made := upcoming.result():
            upcoming = pool.submit(next_if_any)
            yield made.pop()

    with ThreadPoolExecutor(1, "sparselight-ahead") as pool:
        yield in_turn(pool)
