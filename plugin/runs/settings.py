"""A run's config as plain containers, in which no text is an interpolation any more."""

import importlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from ..models.storage import check_version
from ..utils.errors import ConfigError
from ..utils.spelling import unknown

FORMAT_VERSION = 1

Settings = dict[str, Any]

_REQUIRED = ("data", "network", "task", "optimizer", "trainer")
_OPTIONAL: Settings = {
    "scheduler": {},
    "callbacks": {},
    "logger": {},
    "monitor": {"metric": "val/loss", "mode": "min"},
    "inspect": {},
    "choices": {},
    "format_version": FORMAT_VERSION,
    "seed": 0,
    "test": True,
    "imports": [],
    "resume": None,
    "model": None,
    "project": None,
    "trust": False,
}


def resolve(config: DictConfig) -> Settings:
    try:
        given: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise ConfigError(f"{error.full_key} has no value; add {error.full_key}=...") from error
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    check_version("the config", given.get("format_version", FORMAT_VERSION), FORMAT_VERSION)

    known, written = [*_REQUIRED, *_OPTIONAL], OmegaConf.to_yaml(config)
    if "experiment" in given:
        raise ConfigError("an experiment file must start with the line: # @package _global_")
    for key in given:
        # A key of the user's own serves the interpolations that name it, and nothing else.
        if key not in known and not re.search(rf"\$\{{[^}}]*\b{re.escape(str(key))}\b", written):
            raise ConfigError(unknown("key", key, known))
    settings: Settings = {
        key: _OPTIONAL.get(key) if given.get(key) is None else given[key] for key in known
    }
    _check(settings)
    _anchor(settings, "model")
    _anchor(settings["data"], "path")
    return settings


def to_yaml(settings: Settings) -> str:
    """A config that repeats the run."""
    return OmegaConf.to_yaml(_escaped(settings | {"resume": None}))


def flatten(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def value_at(values: Any, keys: Sequence[Any]) -> Any:
    """The value under nested keys, or None if one is missing."""
    for key in keys:
        values = values.get(key) if isinstance(values, Mapping) else None
    return values


def import_user_code(imports: Sequence[str], project: str | None = None) -> None:
    """Let `_target_` find the user's modules, and import those that register layers."""
    modules = list(imports)
    if project:
        sys.path.insert(0, project)
        modules += ["layers"] * Path(project, "layers.py").is_file()
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ConfigError(f"imports: cannot import {module!r}: {error}") from error


def _check(settings: Settings) -> None:
    if isinstance(settings["imports"], str):
        settings["imports"] = [settings["imports"]]
    for key in _REQUIRED:
        if not isinstance(settings[key], dict | list if key == "network" else dict):
            raise ConfigError(f"{key} needs a config, got {settings[key]!r}; see --help")
    for key, default in _OPTIONAL.items():
        kind = str if default is None else type(default)
        if settings[key] is not None and type(settings[key]) is not kind:
            raise ConfigError(f"{key} must be {kind.__name__}, got {settings[key]!r}")
    if not 0 <= settings["seed"] < 2**32:
        raise ConfigError(f"seed must be from 0 to 2**32 - 1, got {settings['seed']}")
    for key in settings["monitor"].keys() - {"metric", "mode"}:
        raise ConfigError(unknown("key", f"monitor.{key}", ["monitor.metric", "monitor.mode"]))
    if settings["monitor"].get("mode") not in ("min", "max"):
        raise ConfigError(unknown("monitor.mode", settings["monitor"].get("mode"), ["min", "max"]))


def _anchor(holder: Settings, key: str) -> None:
    """An absolute path still holds when the run is resumed from another folder."""
    if isinstance(path := holder.get(key), str) and os.path.exists(os.path.expanduser(path)):
        holder[key] = os.path.abspath(os.path.expanduser(path))


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
