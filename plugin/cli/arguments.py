"""`KEY=VALUE` arguments of the commands that need no Hydra. Paths are taken as they are."""

import glob
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from sparselight.configs.reading import read_choice

from ..utils.errors import ConfigError
from ..utils.keys import unknown_key, unknown_option
from ..utils.project import FOLDER_FLAGS, config_folder
from ..utils.yaml_text import load_word

_TEXT_KEYS = ("path", "cache_dir", "train", "val", "test", "table", "exclude")
_PLAIN_KEY = r"-?[\w.]+"
# These add up when they are repeated, since a shell makes `keep=7 keep=9` of `keep={7,9}`.
_LIST_KEYS = ("checkpoint", "codes", "columns", "imports", "input", "keep", "replace")


class Arguments:
    """A word without a key adds a value to the key before it, as a shell's wildcard does."""

    def __init__(self, words: Sequence[str], keys: Sequence[str]) -> None:
        self.values: dict[str, list[str]] = {}
        self.data: dict[str, Any] = {}
        self.project: str | None = None
        key, remaining = None, iter(words)
        for word in remaining:
            name, has_key, written = word.partition("=")
            is_quoted = written[:1] == written[-1:] and written[:1] in ("'", '"')
            value = written[1:-1] if is_quoted else written
            if name in FOLDER_FLAGS and "imports" in keys:
                key, self.project = None, config_folder(value or next(remaining, ""))
            elif word.startswith("-") and not os.path.exists(word):
                raise ConfigError(
                    unknown_option(name, value or next(remaining, ""), _with_data_keys(keys))
                )
            elif has_key and name in keys:
                earlier = self.values.get(name, []) if name in _LIST_KEYS else []
                key, self.values[name] = name, [*earlier, value]
            elif has_key and "data" in keys and name.lstrip("+").startswith("data."):
                self._set_data(name.lstrip("+").removeprefix("data."), value, is_quoted)
            elif key and (not has_key or os.path.exists(word)):
                self.values[key].append(word)
            else:
                advice = "" if has_key else " (write KEY=VALUE)"
                raise ConfigError(unknown_key(name, _with_data_keys(keys)) + advice)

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

    def listed(self, key: str) -> list[str]:
        """The items of `a,b`, `[a, b]` or `{a, b}`."""
        items = (item for value in self.values.get(key, []) for item in value.split(","))
        return [bare for item in items if (bare := item.strip(" []{}"))]

    def number(self, key: str) -> float | None:
        text = self.text(key)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise ConfigError(f"{key} must be a number, got {text!r}") from None

    def flag(self, key: str, default: bool = False) -> bool:
        value = (self.text(key) or str(default)).lower()
        if value not in ("true", "false"):
            raise ConfigError(f"{key} must be true or false, got {value!r}")
        return value == "true"

    def count(self, key: str) -> int | None:
        text = self.text(key)
        if text is not None and not (text.isdecimal() and int(text) > 0):
            raise ConfigError(f"{key} must be a whole number from 1 up, got {text!r}")
        return None if text is None else int(text)

    def precision(self) -> str:
        return self.text("precision") or "float32"

    def device(self) -> str:
        takes_gpu = self.precision() != "int8" and torch.cuda.is_available()
        device = self.text("device") or ("cuda" if takes_gpu else "cpu")
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise ConfigError(
                f"device: cannot use {device!r}: {str(error).splitlines()[0]}"
            ) from error
        return device

    def _set_data(self, key: str, value: str, is_quoted: bool) -> None:
        is_null = value == "null" and not is_quoted
        is_text = key in _TEXT_KEYS and value[:1] != "[" and not is_null
        self.data[key] = value if is_text else load_word(_spaced(value), f"data.{key}")


def data_keys() -> list[str]:
    """List the `data.KEY`s of the packaged kinds that read files."""
    kinds = [read_choice("data", kind) for kind in ("scans", "shapes", "strokes", "images")]
    keys = {f"data.{key}" for kind in kinds for key in kind}
    keys |= {f"data.encoder.{key}" for kind in kinds for key in kind.get("encoder", ())}
    return sorted(key for key in keys if "._" not in key)


def _with_data_keys(keys: Sequence[str]) -> list[str]:
    return [*keys, *(data_keys() if "data" in keys else ())]


def _spaced(value: str) -> str:
    """`train` reads `{ground:2}` as a mapping, while YAML needs a space after the colon."""
    if not value.startswith("{"):
        return value
    quoted = r"""(?<=[{\[,:])\s*(?:'[^']*'|"(?:[^"\\]|\\.)*")"""
    bare_key = r"(?<=[{,])((?:[^:,{}\[\]\\]|\\.)+):"
    return re.sub(f"({quoted})|{bare_key}", lambda found: found[1] or _yaml_key(found[2]), value)


def _yaml_key(written: str) -> str:
    """Quote a key, unless it is a word or a number. A backslash escapes, as it does for `train`."""
    key = re.sub(r"\\(\W)", r"\1", written.strip())
    return f"{key if re.fullmatch(_PLAIN_KEY, key) else json.dumps(key, ensure_ascii=False)}: "
