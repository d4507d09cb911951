"""Remembering which backend `with backend(...)` chose, also for work that is redone in backward.

`torch.utils.checkpoint` repeats part of a forward pass after its `with` block has ended, or on one
of autograd's own threads. Autograd numbers its nodes as it makes them, so the node that is running
tells which block the repeated part was in. Each thread counts by itself, so threads that checkpoint
at once under different backends can be confused. All of this rests on private parts of torch.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch

_NO_BACKWARD_PASS = -1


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
    block = _Block(name, torch._C._current_graph_task_id(), torch.autograd._get_sequence_nr())
    # A block inside a checkpointed function is entered again when that is repeated.
    if block.backward_pass == _NO_BACKWARD_PASS and not _is_in_checkpoint():
        _recent.append(block)
    token = _current.set(block)
    try:
        yield
    finally:
        _current.reset(token)
        block.end_node = torch.autograd._get_sequence_nr()


def chosen_name() -> str:
    block = _current.get()
    if _recent:
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass != _NO_BACKWARD_PASS and not (
            block and block.backward_pass == backward_pass
        ):
            block = _block_of_running_node()
    return block.name if block else "auto"


def _block_of_running_node() -> _Block | None:
    node = torch._C._current_autograd_node()
    if node is None:
        return _current.get()
    number = node._sequence_nr()
    innermost_first = reversed(list(_recent))
    return next((b for b in innermost_first if b.first_node <= number < b.end_node), None)


def _is_in_checkpoint() -> bool:
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is not None and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint"
