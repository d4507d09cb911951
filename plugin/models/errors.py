"""Refusing a stored file."""

from pathlib import Path
from typing import Any

from ..utils.errors import ConfigError


class ModelFileError(ConfigError):
    """A model or checkpoint file that cannot be used."""


def check_version(path: Path | str, found: Any, supported: int) -> None:
    if not isinstance(found, int) or not 1 <= found <= supported:
        raise ModelFileError(
            f"{path} has format version {found}, but this sparselight reads up to {supported}; "
            "a newer file needs a newer sparselight"
        )
