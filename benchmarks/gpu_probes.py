"""Watching work on a GPU. On the CPU, torch's operators stand in for kernels."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from .timing import medians

Work = Callable[[], object]


class Kernel(NamedTuple):
    """One launch or copy, in microseconds."""

    name: str
    start: float
    end: float


def run_to_completion(work: Work, device: torch.device, calls: int) -> None:
    for _ in range(calls):
        work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def milliseconds(
    contenders: Mapping[str, Work], device: torch.device, calls: int, rounds: int
) -> dict[str, float]:
    """The median for one call. Within a turn the host may run ahead, as it does in training."""
    turns = {
        name: partial(run_to_completion, work, device, calls) for name, work in contenders.items()
    }
    return {name: 1e3 * seconds / calls for name, seconds in medians(turns, rounds).items()}


def kernels_of(work: Work, device: torch.device, calls: int) -> list[Kernel]:
    on_gpu = device.type == "cuda"
    run_to_completion(work, device, 1)
    activity = ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU
    with profile(activities=[activity], acc_events=True) as profiler:
        run_to_completion(work, device, calls)
    events: Any = profiler.events()
    kernels = [
        Kernel(event.name, event.time_range.start, event.time_range.end)
        for event in events
        if event.device_type.name == device.type.upper() and not event.is_user_annotation
    ]
    if not kernels:
        raise RuntimeError("torch's profiler saw no kernel; CUPTI may not work on this machine")
    return kernels


def busy_milliseconds(kernels: Iterable[Kernel]) -> float:
    """The time in which at least one kernel ran."""
    total, reached = 0.0, -math.inf
    for kernel in sorted(kernels, key=lambda kernel: kernel.start):
        total += max(kernel.end - max(kernel.start, reached), 0)
        reached = max(reached, kernel.end)
    return total / 1e3


def synchronisations(work: Work, device: torch.device) -> Counter[str]:
    """How often each line of Python waits for the GPU, by torch's sync-debug mode."""
    set_mode = torch.cuda.set_sync_debug_mode if device.type == "cuda" else lambda mode: None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        set_mode("warn")
        try:
            work()
        finally:
            set_mode("default")
    return Counter(
        f"{'/'.join(Path(warning.filename).parts[-2:])}:{warning.lineno}"
        for warning in caught
        if "called a synchronizing CUDA operation" in str(warning.message)
    )


def captured(work: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """A function that replays `work` from a CUDA graph. On the CPU it is `work` itself."""
    run_to_completion(work, device, 2)  # a first call may load kernels and wait for the GPU
    if device.type != "cuda":
        return work
    graph = torch.cuda.CUDAGraph()
    # A capture that fails does not return to the stream that it left.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay
