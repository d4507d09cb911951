"""Peak memory of one step, each in a new process. Linux only."""

import importlib
import re
import sys
from pathlib import Path

from torch import Tensor

from .workers import Worker


def growth(case: str, name: str, coords: Tensor, threads: int, package: Path | None) -> float:
    """Megabytes of resident memory that the step adds at its peak. `package` is as for `Worker`."""
    if sys.platform != "linux":
        return float("nan")
    with Worker(package, threads) as worker:
        return worker.ask(_measure, case, name, coords)


def _measure(case: str, name: str, coords: Tensor) -> float:
    make = getattr(importlib.import_module("benchmarks.cases"), case)
    make(coords[:500])[name]()  # loads the libraries
    step = make(coords)[name]
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    step()
    return megabytes("VmHWM") - before


def megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
