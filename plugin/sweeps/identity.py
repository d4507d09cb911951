"""Which folder is a trial's: the same for the same settings, also after an upgrade.

A name ends with a hash of the whole config, which changes when a release adds a default key. So a
trial that finds no folder of its name looks for one whose config lacks only such keys. A key that
the user had taken out is no such key; each record lists those under `without`.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sparselight.configs.reading import PACKAGED

from ..runs.config import RunConfig, value_at
from ..runs.folder import files
from ..runs.hydra_adapter import packaged, read_config, to_yaml
from .records import read_record

Key = tuple[str, ...]

_ORDER_MATTERS = {("data", "transforms"), ("data", "label_map")}


def short(value: str) -> str:
    return f"{float(value):.4g}" if re.fullmatch(r"-?\d*\.\d{5,}(e-?\d+)?", value) else value


def trial_folder(sweep: Path, varied: Mapping[str, str], config: RunConfig | None) -> Path:
    """Without `config`, the folder of a trial whose config could not be made."""
    identity = repr(varied) if config is None else to_yaml(config)
    words = _readable(varied)
    named = sweep / f"{words}_{hashlib.sha256(identity.encode()).hexdigest()[:6]}"
    if config is None or named.exists():
        return named
    for folder in sorted(sweep.glob(f"{words}_??????")):
        # A trial that never began has no config, and the report names one that is unreadable.
        with suppress(ValueError, OSError):
            record = read_record(folder)
            if record.get("varied") == varied and _is_older_form(folder, record, config):
                return folder
    return named


def defaults_left_out(config: RunConfig) -> list[str]:
    """The keys that the packaged files have and this config lacks."""
    lacking = _extra_keys(_packaged_defaults(config), config.to_plain())
    return [".".join(map(str, key)) for key in lacking]


def _readable(varied: Mapping[str, str]) -> str:
    parts = (
        f"{key.rpartition('.')[2] if key[-1].isalpha() else key}-{short(value)}"
        for key, value in varied.items()
    )
    return re.sub(r"[^A-Za-z0-9._-]+", "_", "_".join(parts))[:100].strip("._") or "trial"


def _is_older_form(folder: Path, record: Mapping[str, Any], config: RunConfig) -> bool:
    then, now = read_config(folder / files.CONFIG).to_plain(), config.to_plain() | {"resume": None}
    if value_at(now, ["data", "num_workers"]) == "auto" and then["data"].get("num_workers") == 0:
        then["data"]["num_workers"] = "auto"  # the earlier default, which gives the same results
    if not _is_part_of(then, now):
        return False
    defaults = _packaged_defaults(config)
    return all(
        key[-1] in (value_at(defaults, key[:-1]) or {})
        and value_at(defaults, key) == value_at(now, key)
        and not _was_taken_out(key, record)
        for key in _extra_keys(now, then)
    )


def _was_taken_out(key: Key, record: Mapping[str, Any]) -> bool:
    return any(fnmatchcase(".".join(map(str, key)), pattern) for pattern in record["without"])


def _is_part_of(part: Any, whole: Any, key: Key = ()) -> bool:
    if not (isinstance(part, dict) and isinstance(whole, dict)):
        return bool(part == whole)
    if key in _ORDER_MATTERS and list(part) != [name for name in whole if name in part]:
        return False
    return all(n in whole and _is_part_of(value, whole[n], (*key, n)) for n, value in part.items())


def _extra_keys(more: Any, fewer: Any, key: Key = ()) -> Iterator[Key]:
    """The outermost keys that the first has and the second lacks."""
    if isinstance(more, dict) and isinstance(fewer, dict):
        for name, value in more.items():
            if name in fewer:
                yield from _extra_keys(value, fewer[name], (*key, name))
            else:
                yield (*key, name)


def _packaged_defaults(config: RunConfig) -> Any:
    """The packaged config of these choices. A user's file stands for the one of its `_target_`."""
    choices = []
    for group, choice in config.choices.items():
        options = {path.stem: path for path in sorted((PACKAGED / group).glob("*.yaml"))}
        if choice not in options:
            target = f"_target_: {value_at(config.to_plain(), [group, '_target_'])}\n"
            choice = next((n for n, p in options.items() if target in p.read_text("utf-8")), "")
        if choice:
            choices.append(f"{group}={choice}")
    return packaged(*choices)
