"""Choosing the backend that runs an operator."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import torch

from . import cpu, reference
from .interface import Backend

P = ParamSpec("P")
R = TypeVar("R")

BACKENDS: dict[str, Backend] = {"reference": reference, "cpu": cpu}

_chosen: ContextVar[str] = ContextVar("sparselight_backend", default="auto")


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Run the operators called inside, and later their gradients, on one backend.

    `"auto"`, the default, takes the compiled backend of the tensors' device, or `"reference"`,
    which is plain PyTorch, if the device has none.
    """
    if name != "auto" and name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; expected auto, {', '.join(BACKENDS)}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def backend_name(device: torch.device) -> str:
    name = _chosen.get()
    if name == "auto":
        return device.type if device.type in BACKENDS else "reference"
    if name not in ("reference", device.type):
        raise ValueError(f"the {name} backend was chosen, but the tensors are on {device}")
    return name


def run(operator: str, compute: Callable[..., R], *tensors: torch.Tensor | None) -> R:
    """Return `compute(backend name, *tensors)`. Every operator reaches its backend through here."""
    assert tensors[0] is not None, operator
    return compute(backend_name(tensors[0].device), *tensors)


def eager(function: Callable[P, R]) -> Callable[P, R]:
    """Keep `torch.compile` out of a function whose work depends on the coordinates' values."""

    # `torch.compiler.disable` as a decorator would load the compiler with this package.
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if torch.compiler.is_compiling():
            result: R = torch.compiler.disable(function)(*args, **kwargs)
            return result
        return function(*args, **kwargs)

    return wrapper
