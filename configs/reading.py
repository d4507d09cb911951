"""Reading a packaged file with the files in its `defaults`, for code that must not load Hydra."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparselight.utils.errors import ConfigError
from sparselight.utils.spelling import unknown
from sparselight.utils.yaml_text import read_yaml

PACKAGED = Path(__file__).parent


def choices_of(group: str) -> list[str]:
    return sorted(path.stem for path in (PACKAGED / group).glob("*.yaml"))


def read_choice(group: str, name: str) -> dict[str, Any]:
    """Give a packaged network or data config as Hydra composes it."""
    if name not in choices_of(group):
        raise ConfigError(unknown(f"packaged {group}", name, choices_of(group)))
    own = read_yaml(PACKAGED / group / f"{name}.yaml")
    whole: dict[str, Any] = {}
    for entry in own.pop("defaults", ["_self_"]):
        if isinstance(entry, str):
            whole = merged(whole, own if entry == "_self_" else read_choice(group, entry))
            continue
        ((key, choice),) = entry.items()
        if not key.startswith("override "):  # which chooses a file of another group
            inner, _, place = key.partition("@")
            whole = merged(whole, {place: read_choice(f"{group}/{inner}", choice)})
    return whole


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merge as Hydra does: mappings key by key, while any other value replaces the old one."""
    result = dict(base)
    for key, value in changes.items():
        are_mappings = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if are_mappings else value
    return result
