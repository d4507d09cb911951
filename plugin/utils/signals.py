"""Handling signals for the length of a block."""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handling(number: int, action: Callable[[], None]) -> Iterator[None]:
    """Call `action` at a signal. Forked children, such as loader workers, ignore the signal."""
    if threading.current_thread() is not threading.main_thread():  # only it may set a handler
        yield
        return
    owner = os.getpid()
    before = signal.signal(number, lambda *_: action() if os.getpid() == owner else None)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C a `KeyboardInterrupt` in this process alone, and never a lost one."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as in a background job
        yield
        return
    report = sys.unraisablehook

    def interrupt() -> None:
        raise KeyboardInterrupt

    def retry(unraisable: Any) -> None:
        # It landed in a finalizer or a fork hook, from which Python cannot raise it.
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            threading.Timer(0.05, _thread.interrupt_main).start()
        else:
            report(unraisable)

    sys.unraisablehook = retry
    try:
        with handling(signal.SIGINT, interrupt):
            yield
    finally:
        sys.unraisablehook = report
