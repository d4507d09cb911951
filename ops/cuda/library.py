"""The kernels in use. Each is compiled, loaded and checked when a GPU first needs it."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from ..reference.self_check import Disagreement
from . import compiler
from .driver import KernelRefused, Module, architecture, discard_counters, is_capturing
from .variants import Variant

STRICT_VARIABLE = "SPARSELIGHT_CUDA_STRICT"

_lock = threading.RLock()  # a trial comes back here for its kernels
_trusted: dict[tuple[Variant, torch.device], Module] = {}
_on_trial: dict[tuple[Variant, torch.device], Module] = {}
_failures: dict[tuple[str, torch.device], str] = {}
_trial: Callable[[Variant, torch.device], None]


class UnusableKernels(RuntimeError):
    """A variant does not compile or is wrong, and the reference backend may not stand in."""


def set_trial(trial: Callable[[Variant, torch.device], None]) -> None:
    """Name the check that a variant must pass before its first use; it raises a Disagreement.

    The check runs the backend's operators, which load their kernels from here, so the package
    hands it in once those are defined.
    """
    global _trial
    _trial = trial


def load(variant: Variant, device: torch.device) -> Module | None:
    """A variant's kernels, or None if the reference backend must do their work."""
    key = (variant, device)
    if key in _trusted:
        return _trusted[key]
    with _lock:
        if key in _on_trial:
            return _on_trial[key]
        family = (variant.family, device)
        if key in _trusted or family in _failures:
            return _trusted.get(key)
        if is_capturing(device):
            raise RuntimeError(
                f"sparselight cannot prepare its {variant.family} kernels while a CUDA graph is "
                "being captured; run the same input once before the capture"
            )
        if error := _admit(variant, device):
            problem = f"sparselight's CUDA {variant.family} kernels cannot be used on {device}"
            if os.environ.get(STRICT_VARIABLE, "0") not in ("", "0"):
                raise UnusableKernels(f"{problem}: {error}") from error
            _failures[family] = str(error)
            message = f"{problem}, so the slower reference backend stands in: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return _trusted.get(key)


def failures(device: torch.device) -> dict[str, str]:
    """The families that the reference backend stands in for, with the reasons."""
    return {family: reason for (family, where), reason in _failures.items() if where == device}


def _admit(variant: Variant, device: torch.device) -> Exception | None:
    """Trust a variant, or return its fault. An error that is not its fault is raised."""
    key, number = (variant, device), architecture(device)
    try:
        image = compiler.image_of(variant, number)
    except (ImportError, OSError, RuntimeError) as error:
        return error
    try:
        _on_trial[key] = Module(image, variant, device)
        with _free_to_wait():
            _trial(variant, device)
        _trusted[key] = _on_trial[key]
    except (KernelRefused, Disagreement) as error:
        discard_counters()
        return error
    finally:
        _on_trial.pop(key, None)
    return None


@contextmanager
def _free_to_wait() -> Iterator[None]:
    """A trial reads its results back, which torch's sync-debug mode would take for a mistake."""
    mode = torch.cuda.get_sync_debug_mode() if torch.cuda.is_initialized() else 0
    if mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            torch.cuda.set_sync_debug_mode(mode)
