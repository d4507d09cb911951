"""Errors that the commands report in a line, without a traceback."""

import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_NO_MEMORY = "DefaultCPUAllocator|out of memory|bad_alloc"
_MEMORY_ADVICE = (
    "For a run, lower data.batch_size, data.max_sites or data.crop_size (with "
    "trainer.accumulate_grad_batches to keep the same steps), use larger voxels or a narrower "
    "network, or set trainer.precision=bf16-mixed"
)


class ConfigError(ValueError):
    """A mistake in a config, a command or a file that it names."""


class RunError(RuntimeError):
    """A run that could not finish, for a reason that the message gives in full."""


class DataError(ValueError):
    """Data, or a setting for it, that cannot be used. The message says where and why."""


_MISTAKES = (ConfigError, DataError)


def warn(message: str) -> None:
    """Print one line for the user, without the source line that a Python warning shows."""
    logging.getLogger("sparselight").warning(message)


@contextmanager
def checking(where: str) -> Iterator[None]:
    """Report a value that is refused inside as a mistake in this part of the config.

    Any other failure, such as a full memory or a fault in the user's code, stays what it is.
    """
    try:
        yield
    except Exception as error:
        # Lightning's is told by its name, since this module must not load Lightning.
        is_refusal = isinstance(error, ValueError | TypeError) or (
            type(error).__name__ == "MisconfigurationException"
        )
        is_from_a_worker = "Original Traceback" in str(error)  # a loader's; its frames are lost
        is_known = isinstance(error, ConfigError) or is_mistake(error)
        if not is_refusal or is_known or is_from_a_worker or is_fault_in_users_code(error):
            raise
        raise ConfigError(f"{where}: {' '.join(str(error).split())}") from error


def is_mistake(error: BaseException) -> bool:
    """Whether the user can mend an error in the config, the command or the data."""
    if not isinstance(error, _MISTAKES) or out_of_memory(error):
        return False
    return not any(map(is_fault_in_users_code, causes_of(error.__cause__)))


def is_fault_in_users_code(error: BaseException) -> bool:
    """Whether it came through code that is no library's, and was not that code refusing a value."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if all(map(_is_library, frames)) or isinstance(error, (ImportError, *_MISTAKES)):
        return False
    # Constructors and the factories of layers check their arguments. Other code meets data.
    entry = next(frame for frame in frames if not _is_library(frame))
    is_building = entry.f_code.co_name in ("__init__", "__post_init__") or any(
        frame.f_code.co_name == "build_layer" for frame in frames
    )
    return not (is_building and isinstance(error, ValueError))


def _is_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    file = frame.f_globals.get("__file__")  # code that a library generated has none
    is_installed = file is None or re.search(r"(site|dist)-packages", str(file)) is not None
    return package == "sparselight" or package in sys.stdlib_module_names or is_installed


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then each one that the last was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def out_of_memory(error: BaseException) -> bool:
    """Whether a failed allocation is behind an error. Torch has no type for that on a CPU."""
    return any(
        isinstance(cause, MemoryError)
        or type(cause).__name__ == "OutOfMemoryError"
        or (type(cause) is RuntimeError and re.search(_NO_MEMORY, str(cause)) is not None)
        for cause in causes_of(error)
    )


def describe(error: BaseException) -> str | None:
    """One line, for an error that needs no traceback."""
    if out_of_memory(error):
        return f"out of memory ({_last_line(error) or type(error).__name__}). {_MEMORY_ADVICE}"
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
