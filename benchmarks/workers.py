"""Running a contender in a process of its own, so that two versions of sparselight can take turns.

This file must not import sparselight: a worker first chooses which one it gets.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.machinery import PathFinder
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from .timing import SelfTimed, seconds_of

R = TypeVar("R")

_prepared: list[Callable[[], Sequence[Tensor]]] = []  # in a worker: what it has been asked to time


class Worker(ProcessPoolExecutor):
    """A process with this checkout's sparselight, or with the one in the folder `package`."""

    def __init__(self, package: Path | None, threads: int) -> None:
        super().__init__(1, get_context("spawn"), _start, (package, threads))
        self.threads = threads

    def ask(self, function: Callable[..., R], *arguments: Any) -> R:
        return self.submit(function, *arguments).result()

    def prepare(self, case: str, name: str, *arguments: Any) -> "Remote":
        """The contender `name` of that function of `cases.py`, which is called with seed 0."""
        return Remote(self, self.ask(_prepare, case, name, arguments), self.threads)

    def forget(self) -> None:
        self.ask(_forget)


class Remote(SelfTimed):
    """Work that is prepared in a worker."""

    def __init__(self, worker: Worker, index: int, threads: int) -> None:
        self._worker, self._index, self._threads = worker, index, threads

    def __call__(self) -> Sequence[Tensor]:
        return [torch.from_numpy(array) for array in self._worker.ask(_results, self._index)]

    def seconds(self) -> float:
        return self._worker.ask(_seconds, self._index, self._threads)

    def on_one_thread(self) -> "Remote":
        return Remote(self._worker, self._index, 1)


def _start(package: Path | None, threads: int) -> None:
    if package is not None:
        sys.path.insert(0, str(package))
        sys.meta_path.insert(0, PathFinder)  # ahead of an editable install's hook
        found = Path(str(importlib.import_module("sparselight").__file__))
        if not found.is_relative_to(package):
            raise ImportError(f"expected the sparselight in {package}, but got {found}")
    torch.set_num_threads(threads)


def _prepare(case: str, name: str, arguments: Sequence[Any]) -> int:
    cases = importlib.import_module("benchmarks.cases")
    torch.manual_seed(0)
    _prepared.append(getattr(cases, case)(*arguments)[name])
    return len(_prepared) - 1


def _forget() -> None:
    _prepared.clear()


def _results(index: int) -> list[Any]:
    return [tensor.numpy() for tensor in _prepared[index]()]


def _seconds(index: int, threads: int) -> float:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    seconds = seconds_of(_prepared[index])
    torch.set_num_threads(before)
    return seconds
