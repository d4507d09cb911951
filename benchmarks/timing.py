"""Timing contenders fairly."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor


def medians(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds. The contenders take turns, so that a busy machine slows them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def agree(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = 1e-3) -> bool:
    return all(
        a.shape == b.shape and bool((a - b).norm() <= tolerance * b.norm())
        for a, b in zip(actual, expected, strict=True)
    )
