"""Timing layers and operators, forward and backward."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import Node

from sparselight.ops.runtime.dispatch import OperatorCall, Proceed

from ..utils.table import format_table
from .tracking import Tracker, tensors_in


@dataclass
class Timing:
    """The time spent in one layer or operator.

    Attributes:
        calls: the number of forward calls.
        forward: their seconds in all.
        backward: the seconds of their backward passes in all.
    """

    calls: int = 0
    forward: float = 0.0
    backward: float = 0.0


@dataclass
class Timings:
    """What `time_layers` measured. `str` of it is a table in milliseconds.

    Attributes:
        layers: by path in the model; the outermost module is under its class's name. A layer's time
            includes its children's.
        operators: by name. An operator's time excludes that of building its kernel map.
    """

    layers: dict[str, Timing] = field(default_factory=lambda: defaultdict(Timing))
    operators: dict[str, Timing] = field(default_factory=lambda: defaultdict(Timing))

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = []
        for title, timings in (("layer", self.layers), ("operator", self.operators)):
            rows.append((title, "calls", "forward ms", "backward ms"))
            for name, timing in timings.items():
                times = (f"{seconds * 1e3:,.2f}" for seconds in (timing.forward, timing.backward))
                rows.append((name, f"{timing.calls:,}", *times))
            rows.append(("",) * 4)
        return format_table(rows[:-1])


@contextmanager
def time_layers(timings: Timings | None = None) -> Iterator[Timings]:
    """Time the layers and operators that run inside the `with` block, and their backward passes.

    A GPU is synchronised at each measurement, so the model as a whole runs more slowly.

    Args:
        timings: the result of an earlier use, to add to. By default it starts from zero.

    Yields:
        A `Timings` that fills as layers run. Its `layers` and `operators` map names to `calls`, and
        to `forward` and `backward` seconds. Print it for a table.

    >>> import sparselight as sl
    >>> network = sl.nn.Sequential(sl.nn.Linear(3, 4), sl.nn.ReLU())
    >>> with sl.time_layers() as timings:
    ...     network(torch.ones(2, 3)).sum().backward()
    >>> {name: timing.calls for name, timing in timings.layers.items()}
    {'Sequential': 1, '0': 1, '1': 1}
    """
    timer = _Timer(timings or Timings())
    with timer.watching():
        yield timer.timings


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class _Timer(Tracker):
    def __init__(self, timings: Timings) -> None:
        super().__init__()
        self.timings = timings
        # For each running layer: when it began, and the autograd nodes of its inputs.
        self._starts: list[tuple[float, set[Node | None]]] = []
        self._operator_seconds = 0.0
        self._overhead = 0.0

    def entered(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self.timings.layers[self.layer].calls += 1
        self._starts.append((self._clock(), {tensor.grad_fn for tensor in tensors_in(inputs)}))

    def left(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        start, boundary = self._starts.pop()
        timing = self.timings.layers[self.layer]
        timing.forward += self._clock() - start
        self._time_backward(output, boundary, timing)

    def observe(self, call: OperatorCall, proceed: Proceed) -> Any:
        start, nested_before = self._clock(), self._operator_seconds
        output = proceed(call.tensors)
        seconds = self._clock() - start - (self._operator_seconds - nested_before)
        self._operator_seconds += seconds
        timing = self.timings.operators[call.operator]
        timing.calls += 1
        timing.forward += seconds
        self._time_backward(output, {tensor.grad_fn for tensor in tensors_in(call.tensors)}, timing)
        return output

    def _clock(self) -> float:
        """The time, less what the timer itself has spent walking autograd graphs."""
        return _now() - self._overhead

    def _time_backward(self, output: Any, boundary: set[Node | None], timing: Timing) -> None:
        """Charge `timing` for every autograd node between the output and the inputs."""
        began = time.perf_counter()
        pending = [tensor.grad_fn for tensor in tensors_in(output)]
        while pending:
            node = pending.pop()
            # A parameter's node outlives the pass, and would collect a hook at each one.
            if node is None or node in boundary or hasattr(node, "variable"):
                continue
            boundary.add(node)
            pending += [before for before, _ in node.next_functions]
            metadata: Any = node.metadata
            if self not in metadata:
                metadata[self] = _time_node(node)
            metadata[self].append(timing)
        self._overhead += time.perf_counter() - began


def _time_node(node: Node) -> list[Timing]:
    """Hook `node`, and return a list: each of its members gets the node's time when it runs."""
    timings: list[Timing] = []
    starts: list[float] = []

    def stop(*_: Any) -> None:
        seconds = _now() - starts.pop()
        for timing in timings:
            timing.backward += seconds

    node.register_prehook(lambda _: starts.append(_now()))
    node.register_hook(stop)
    return timings
