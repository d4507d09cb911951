"""Choosing the backend that runs an operator."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from .. import cpu, cuda, reference
from ..common.interface import Backend
from ..common.tracers import refuse_transformed
from .backend_choice import choosing, chosen_name

P = ParamSpec("P")
R = TypeVar("R")

BACKENDS: dict[str, Backend] = {"reference": reference, "cpu": cpu, "cuda": cuda}

Tensors = tuple[torch.Tensor | None, ...]


class OperatorCall(NamedTuple):
    """One operator call, as counters, timers and compare mode see it."""

    operator: str
    backend: str
    tensors: Tensors  # empty for plans, whose layout differs by backend and so cannot be compared
    compute: Callable[..., Any]
    pairs: Callable[[str], int] | None = None  # counts a convolution's, given the backend


Proceed = Callable[[Tensors], Any]
Observer = Callable[[OperatorCall, Proceed], Any]

_observers: ContextVar[tuple[Observer, ...]] = ContextVar("sparselight_observers", default=())
# An entry for each `backend` or `observing` block that any thread is in. The compiler cannot read
# a context variable, but it can see that this is empty.
_open_blocks: list[None] = []


@contextmanager
def backend(name: str) -> Iterator[None]:
    """A context manager that runs the operators inside it, and later their gradients, on a backend.

    Args:
        name: `"reference"` is plain PyTorch, on any device. `"cpu"` and `"cuda"` are the compiled
            kernels, for tensors on that device only. `"auto"`, the choice outside any block, takes
            the compiled backend of the tensors' device, or `"reference"` if it has none.

    >>> from sparselight import ops
    >>> with backend("reference"):
    ...     ops.global_max_pool(ops.SparseTensor.from_dense(torch.tensor([[[1.0, 2.0]]])))
    tensor([[2.]])
    """
    if name != "auto" and name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; expected auto, {', '.join(BACKENDS)}")
    with choosing(name), _counted():
        yield


@contextmanager
def _counted() -> Iterator[None]:
    _open_blocks.append(None)
    try:
        yield
    finally:
        _open_blocks.pop()


def default_backend(device: torch.device) -> str:
    # ROCm's GPUs go by the name of cuda too.
    kind = device.type
    is_amd = kind == "cuda" and torch.version.hip is not None
    return kind if kind in BACKENDS and not is_amd else "reference"


def backend_name(device: torch.device) -> str:
    if is_dynamo_compiling():
        return _chosen_backend(device) if _open_blocks else default_backend(device)
    name = chosen_name()
    if name == "auto":
        return default_backend(device)
    if name not in ("reference", default_backend(device)):
        raise ValueError(f"the {name} backend was chosen, but the tensors are on {device}")
    return name


def is_observed() -> bool:
    """Whether something, such as a timer, wants to see each operator call by itself."""
    if not _open_blocks:
        return False
    return _has_observers()


def run(
    operator: str,
    compute: Callable[..., R],
    *tensors: torch.Tensor | None,
    pairs: Callable[[str], int] | None = None,
) -> R:
    """Return `compute(backend name, *tensors)`. Every operator reaches its backend through here."""
    assert tensors[0] is not None, operator
    refuse_transformed(tensors)
    name = backend_name(tensors[0].device)
    if not _open_blocks:
        return compute(name, *tensors)
    result: R = _observed(OperatorCall(operator, name, tensors, compute, pairs))
    return result


def observed(call: OperatorCall) -> Any:
    return _pass_through(_observers.get(), call, call.tensors)


def _pass_through(observers: tuple[Observer, ...], call: OperatorCall, tensors: Tensors) -> Any:
    if not observers:
        return call.compute(call.backend, *tensors)
    proceed = functools.partial(_pass_through, observers[1:], call)
    return observers[0](call._replace(tensors=tensors), proceed)


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    """Pass every call through `observer(call, proceed)`; with None, hide calls from all of them."""
    token = _observers.set(() if observer is None else (*_observers.get(), observer))
    try:
        with _counted():
            yield
    finally:
        _observers.reset(token)


def eager(function: Callable[P, R]) -> Callable[P, R]:
    """Keep `torch.compile` out of a function whose work depends on the coordinates' values."""
    return _kept_from_compiler(function, lambda arguments: False)


def eager_unless_planned(function: Callable[P, R]) -> Callable[P, R]:
    """As `eager`, but the compiler may enter if `sparselight.plan` has prepared the input."""
    return _kept_from_compiler(function, _has_planned)


def _has_planned(values: Sequence[Any]) -> bool:
    for value in values:
        if isinstance(value, list | tuple):
            return _has_planned(value)
        sites = getattr(value, "_sites", None)
        if getattr(sites, "is_planned", False):
            return True
    return False


def _kept_from_compiler(
    function: Callable[P, R], may_enter: Callable[[Sequence[Any]], bool]
) -> Callable[P, R]:
    # `torch.compiler.disable` as a decorator would load the compiler with this package.
    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if is_dynamo_compiling() and not may_enter(args):
            result: R = torch.compiler.disable(function)(*args, **kwargs)
            return result
        return function(*args, **kwargs)

    # The compiler limits recompilations for each code object, so wrappers must not share one.
    assert isinstance(wrapper, FunctionType)
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
    return wrapper


_chosen_backend = eager(backend_name)
_observed = eager(observed)
_has_observers = eager(lambda: bool(_observers.get()))
