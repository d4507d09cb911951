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

from sparselight.ops.dispatch import Call, Proceed

from ..utils.table import format_table
from .tracking import Tracker, tensors_in


@dataclass
class Timing:
    calls: int = 0
    forward: float = 0.0  # seconds
    backward: float = 0.0


@dataclass
class Timings:
    """A layer's time includes its children's. An operator's excludes its kernel map's."""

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
    """Time the forward passes made inside, and their backward passes. A GPU is synchronised.

    Given the `timings` of an earlier use, it adds to them.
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
        self._starts: list[tuple[float, set[Node | None]]] = []
        self._in_operators = 0.0
        self._own_work = 0.0

    def entered(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self.timings.layers[self.layer].calls += 1
        self._starts.append((self._clock(), {tensor.grad_fn for tensor in tensors_in(inputs)}))

    def left(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        start, boundary = self._starts.pop()
        timing = self.timings.layers[self.layer]
        timing.forward += self._clock() - start
        self._time_backward(output, boundary, timing)

    def observe(self, call: Call, proceed: Proceed) -> Any:
        start, nested_before = self._clock(), self._in_operators
        output = proceed(call.tensors)
        seconds = self._clock() - start - (self._in_operators - nested_before)
        self._in_operators += seconds
        timing = self.timings.operators[call.operator]
        timing.calls += 1
        timing.forward += seconds
        self._time_backward(output, {tensor.grad_fn for tensor in tensors_in(call.tensors)}, timing)
        return output

    def _clock(self) -> float:
        return _now() - self._own_work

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
            notes: Any = node.metadata
            if self not in notes:
                notes[self] = _charge(node)
            notes[self].append(timing)
        self._own_work += time.perf_counter() - began


def _charge(node: Node) -> list[Timing]:
    """The list whose members are charged whenever `node` runs."""
    timings: list[Timing] = []
    starts: list[float] = []

    def stop(*_: Any) -> None:
        seconds = _now() - starts.pop()
        for timing in timings:
            timing.backward += seconds

    node.register_prehook(lambda _: starts.append(_now()))
    node.register_hook(stop)
    return timings
