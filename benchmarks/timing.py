"""Timing contenders fairly."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor

# OpenMP's threads spin for some milliseconds after their work, and would hold up another process.
_SETTLING_SECONDS = 0.03
_SHORTEST_TURN_SECONDS = 0.1


class SelfTimed:
    """Work that runs elsewhere, and so must be timed there."""

    def seconds(self) -> float:
        raise NotImplementedError


def medians(contenders: Mapping[str, Any], rounds: int) -> dict[str, float]:
    """Median seconds. The contenders take turns, so that a busy machine slows them alike.

    Each is a function, or `SelfTimed`.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    is_shared = any(isinstance(work, SelfTimed) for work in contenders.values())
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            timed = work.seconds if isinstance(work, SelfTimed) else partial(seconds_of, work)
            repeats = 1
            if is_shared:
                time.sleep(_SETTLING_SECONDS)
                # The first call wakes the threads and warms the caches, as a step before would.
                repeats = math.ceil(_SHORTEST_TURN_SECONDS / timed())
            times[name].append(statistics.median(timed() for _ in range(repeats)))
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def agree(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = 1e-3) -> bool:
    return all(
        a.shape == b.shape and bool((a - b).norm() <= tolerance * b.norm())
        for a, b in zip(actual, expected, strict=True)
    )
