"""`KEY=VALUE` arguments of the commands that need no Hydra. Paths are taken as they are."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from ..utils.errors import ConfigError
from ..utils.spelling import unknown

_TEXT_KEYS = ("path", "cache_dir", "train", "val", "test")


class Arguments:
    """A word without a key adds a value to the key before it, as a shell's wildcard does."""

    def __init__(self, words: Sequence[str], keys: Sequence[str]) -> None:
        self.values: dict[str, list[str]] = {}
        self.data: dict[str, Any] = {}
        key = None
        for word in words:
            name, has_key, value = word.partition("=")
            value = value[1:-1] if value[:1] == value[-1:] and value[:1] in ("'", '"') else value
            if has_key and name in keys:
                key, self.values[name] = name, [value]
            elif has_key and "data" in keys and name.lstrip("+").startswith("data."):
                self._set_data(name.lstrip("+").removeprefix("data."), value)
            elif key and (not has_key or os.path.exists(word)):
                self.values[key].append(word)
            else:
                raise ConfigError(
                    unknown("key", name, keys) + ("" if has_key else " (write KEY=VALUE)")
                )

    def text(self, key: str) -> str | None:
        values = self.values.get(key, [])
        if len(values) > 1:
            raise ConfigError(f"{key} takes one value, got {len(values)}")
        return values[0] if values else None

    def path(self, key: str) -> Path:
        if not (text := self.text(key)):
            raise ConfigError(f"{key}=PATH is needed; see --help")
        return Path(text).expanduser()

    def paths(self, key: str) -> list[Path]:
        """Each value is a path, a wildcard, or a list `a,b` or `[a,b]` of those."""
        found: list[Path] = []
        for value in self.values.get(key) or [str(self.path(key))]:
            for part in (
                [value]
                if os.path.exists(value)
                else value.removeprefix("[").removesuffix("]").split(",")
            ):
                part = os.path.expanduser(part.strip(" '\""))
                matches = (
                    [part] if os.path.exists(part) else sorted(glob.glob(part, recursive=True))
                )
                if not matches:
                    raise ConfigError(f"{key}: {part} does not exist")
                found += map(Path, matches)
        return found

    def flag(self, key: str) -> bool:
        value = (self.text(key) or "false").lower()
        if value not in ("true", "false"):
            raise ConfigError(f"{key} must be true or false, got {value!r}")
        return value == "true"

    def device(self) -> str:
        device = self.text("device") or ("cuda" if torch.cuda.is_available() else "cpu")
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise ConfigError(
                f"device: cannot use {device!r}: {str(error).splitlines()[0]}"
            ) from error
        return device

    def _set_data(self, key: str, value: str) -> None:
        try:
            self.data[key] = (
                value if key in _TEXT_KEYS and value[:1] != "[" else yaml.safe_load(value)
            )
        except yaml.YAMLError as error:
            raise ConfigError(f"data.{key}: cannot read {value!r}") from error
