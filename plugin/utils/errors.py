"""Errors that the commands report in a line, without a traceback."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_MEMORY_ADVICE = (
    "For a run, lower data.batch_size, data.max_sites or data.crop_size (with "
    "trainer.accumulate_grad_batches to keep the same steps), use larger voxels or a narrower "
    "network, or set trainer.precision=bf16-mixed"
)


class ConfigError(ValueError):
    """A mistake in a config, a command or a file that it names."""


class RunError(RuntimeError):
    """A run that could not finish, for a reason that the message gives in full."""


def is_mistake(error: BaseException) -> bool:
    # Importing the datamodules would load Lightning; if they raised, they are loaded already.
    data_error = getattr(sys.modules.get("sparselight.datamodules"), "DataError", ConfigError)
    return isinstance(error, ConfigError | data_error) and not out_of_memory(error)


def out_of_memory(error: BaseException | None) -> BaseException | None:
    """The failed allocation behind an error, if there is one."""
    while error is not None:
        # Torch has no type of its own for this on a CPU.
        is_torchs = isinstance(error, RuntimeError) and re.search(
            "DefaultCPUAllocator|out of memory|bad_alloc", str(error)
        )
        if (
            is_torchs
            or type(error).__name__ == "OutOfMemoryError"
            or isinstance(error, MemoryError)
        ):
            return error
        error = error.__cause__
    return None


def describe(error: BaseException) -> str | None:
    """One line, for an error that needs no traceback."""
    if allocation := out_of_memory(error):
        return f"out of memory ({_last_line(allocation) or 'no more is known'}). {_MEMORY_ADVICE}"
    if is_mistake(error) or isinstance(error, RunError | OSError):
        return _last_line(error)
    return None


@contextmanager
def reporting() -> Iterator[None]:
    """Exit with 2 for a mistake, 1 for a failure and 130 for Ctrl-C.

    `HYDRA_FULL_ERROR=1` keeps the traceback.
    """
    try:
        yield
    except BaseException as error:
        if _follows_interrupt(error):
            raise SystemExit(130) from None
        line = describe(error)
        if line is None or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"error: {line}", file=sys.stderr)
        raise SystemExit(2 if is_mistake(error) else 1) from None


def _follows_interrupt(error: BaseException | None) -> bool:
    """Lightning answers Ctrl-C with exit status 1, and clean-up may fail in ways of its own."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _last_line(error: BaseException) -> str:
    """A DataLoader puts its worker's traceback before the message."""
    text = str(error).strip()
    return text.splitlines()[-1].partition(": ")[2] if "Original Traceback" in text else text
