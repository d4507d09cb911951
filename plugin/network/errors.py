"""Errors that say where in a spec they arose."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..utils.errors import ConfigError, out_of_memory


class NetworkError(ConfigError):
    """A spec that cannot be built. The message starts with the path to the step at fault."""


@contextmanager
def located(path: str) -> Iterator[None]:
    """Give any error that has no path yet this one."""
    try:
        yield
    except NetworkError:
        raise
    except (ValueError, TypeError, RuntimeError, ArithmeticError) as error:
        if out_of_memory(error):
            raise
        raise NetworkError(f"{path}: {error}") from error
