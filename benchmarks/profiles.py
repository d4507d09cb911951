"""Where a step's time goes: in each native call, and in the Python and torch around them."""

import functools
import importlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

OTHER = "Python and torch"
GROUPS = {
    "Convolution and input gradient": ("convolve", "pack_weight"),
    "Weight gradient": ("weight_grad",),
    "Batch norm": ("moments", "normalize", "normalize_grads"),
}
PLANS_AND_POOLS = "Maps and pools"


def native_seconds(case: str, arguments: Sequence[Any], steps: int) -> dict[str, float]:
    """A step's mean seconds in each entry point of the CPU kernels, and under `OTHER` the rest."""
    library = importlib.import_module("sparselight.ops.cpu.library")
    step, seconds = _step(case, arguments), Counter[str]()
    step()
    untimed = library._entry

    def timed_entry(isa: str, name: str) -> Any:
        entry = untimed(isa, name)
        return entry._replace(function=_timed(entry.function, name, seconds))

    vars(library)["_entry"] = functools.cache(timed_entry)
    try:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        rest = time.perf_counter() - start - seconds.total()
    finally:
        vars(library)["_entry"] = untimed
    return {name: total / steps for name, total in [*seconds.most_common(), (OTHER, rest)]}


def shares(seconds: dict[str, float]) -> dict[str, float]:
    """The share of each of `GROUPS`, of `PLANS_AND_POOLS` and of `OTHER`."""
    group_of = {name: group for group, names in GROUPS.items() for name in names} | {OTHER: OTHER}
    totals = dict.fromkeys([*GROUPS, PLANS_AND_POOLS, OTHER], 0.0)
    for name, own in seconds.items():
        totals[group_of.get(name, PLANS_AND_POOLS)] += own / sum(seconds.values())
    return totals


def serial_share(gain: float, ideal_gain: float) -> float:
    """By Amdahl's law, from a step's gain on more threads and that of perfectly parallel work."""
    if ideal_gain <= 1:
        return float("nan")
    return max((1 / gain - 1 / ideal_gain) / (1 - 1 / ideal_gain), 0.0)


def _step(case: str, arguments: Sequence[Any]) -> Callable[[], Any]:
    cases = importlib.import_module("benchmarks.cases")
    step: Callable[[], Any] = getattr(cases, case)(*arguments)["sparselight"]
    return step


def _timed(function: Callable[..., int], name: str, seconds: Any) -> Callable[..., int]:
    def call(*arguments: Any) -> int:
        start = time.perf_counter()
        status = function(*arguments)
        seconds[name] += time.perf_counter() - start
        return status

    return call
