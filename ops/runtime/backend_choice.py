"""Remembering which backend `with backend(...)` chose, also for work that is redone in backward.

`torch.utils.checkpoint` repeats part of a forward pass after its `with` block has ended, or on one
of autograd's own threads. Autograd numbers its nodes as it makes them, so the node that is running
tells which block the repeated part was in. Each thread counts by itself, so threads that checkpoint
at once under different backends can be confused.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ..common.torch_internals import (
    NO_BACKWARD_PASS,
    backward_pass_id,
    in_checkpoint,
    next_node_number,
    running_node_number,
)


@dataclass
class _Block:
    """One `with backend(name)`, and the numbers of the autograd nodes that were made in it."""

    name: str
    backward_pass: int  # the one that it was entered in
    first_node: int
    end_node: float = math.inf


_current: ContextVar[_Block | None] = ContextVar("sparselight_backend", default=None)
_recent: deque[_Block] = deque(maxlen=4096)


@contextmanager
def choosing(name: str) -> Iterator[None]:
    block = _Block(name, backward_pass_id(), next_node_number())
    # A block inside a checkpointed function is entered again when that is repeated.
    if block.backward_pass == NO_BACKWARD_PASS and not in_checkpoint():
        _recent.append(block)
    token = _current.set(block)
    try:
        yield
    finally:
        _current.reset(token)
        block.end_node = next_node_number()


def chosen_name() -> str:
    """The backend of the innermost `with` block; in backward, of the block that made the node."""
    block = _current.get()
    if _recent:
        backward_pass = backward_pass_id()
        entered_in_this_pass = block is not None and block.backward_pass == backward_pass
        if backward_pass != NO_BACKWARD_PASS and not entered_in_this_pass:
            block = _block_of_running_node()
    return block.name if block else "auto"


def _block_of_running_node() -> _Block | None:
    number = running_node_number()
    if number is None:
        return _current.get()
    innermost_first = reversed(list(_recent))
    return next((b for b in innermost_first if b.first_node <= number < b.end_node), None)
