"""Errors that the commands report in a line, without a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class ConfigError(ValueError):
    """A mistake in a config, a command or a file that it names."""


class RunError(RuntimeError):
    """A run that could not finish, for a reason that the message gives in full."""


@contextmanager
def reporting() -> Iterator[None]:
    """Exit with 2 for a mistake and 1 for a failure. `HYDRA_FULL_ERROR=1` keeps the traceback."""
    wants_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except (ValueError, RunError, OSError) as error:
        # Importing the datamodules would load Lightning; if they raised, they are loaded already.
        data_error = getattr(sys.modules.get("sparselight.datamodules"), "DataError", ConfigError)
        if wants_traceback or not isinstance(error, (ConfigError, data_error, RunError, OSError)):
            raise
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, ValueError) else 1) from None
