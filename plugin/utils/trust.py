"""The gate that all code named by a model file, a checkpoint or a stored config must pass."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .errors import ConfigError
from .files import writing

_MOST_LISTED = 5


def permit(actions: Iterable[str], origin: str, trust: bool) -> None:
    """Raise a `ConfigError` if a file that is not trusted asks for any of these actions.

    Args:
        actions: each in words, such as `import my_module`.
        origin: what the message calls the file.
        trust: whether the user has vouched for it.
    """
    asked = [" ".join(action.split())[:200] for action in dict.fromkeys(actions)]
    if asked and not trust:
        more = f", and {len(asked) - _MOST_LISTED} more" * (len(asked) > _MOST_LISTED)
        raise ConfigError(
            f"{origin} would {', and '.join(asked[:_MOST_LISTED])}{more}; "
            "if you trust the file, set trust to true (trust=true)"
        )


def remember(facts: Any) -> None:
    """Record that this user has trusted these plain values, where no foreign folder can."""
    with suppress(OSError):  # the run goes on, and resuming it will ask for trust=true
        if not is_remembered(facts):
            with writing(_record_of(facts), overwrite=True, private=True):
                pass


def is_remembered(facts: Any) -> bool:
    """Whether `remember` was given equal values. Another user's record does not count."""
    try:
        owner = _record_of(facts).lstat().st_uid
    except OSError:
        return False
    return not hasattr(os, "geteuid") or owner == os.geteuid()


def _record_of(facts: Any) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    digest = hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()
    return Path(home, "sparselight", "trusted", digest)
