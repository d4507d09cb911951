"""A run's config, typed and resolved: no text in it is an interpolation any more."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_origin

from ..models.errors import check_version
from ..models.packaged_models import model_file
from ..network.specs import without_builder
from ..recipe import Recipe
from ..utils.errors import ConfigError
from ..utils.keys import UnknownKeyError
from ..utils.signatures import checked_arguments
from ..utils.spelling import unknown

FORMAT_VERSION = 2

# A `_target_` with its arguments. That class's signature is the schema.
Node = dict[str, Any]


@dataclass(frozen=True)
class Monitor:
    """What picks the best checkpoint, and ranks trials."""

    metric: str = "val/loss"
    mode: str = "min"

    def __post_init__(self) -> None:
        if self.mode not in ("min", "max"):
            raise ConfigError(unknown("monitor.mode", self.mode, ["min", "max"]))


@dataclass(frozen=True)
class Inspect:
    """The switches of the `Inspection` callback."""

    counters: bool = False
    compare: bool = False
    timers: bool = False


@dataclass(frozen=True)
class RunConfig:
    """The keys of train.yaml, which explains them. Its `freeze` is part of `recipe` here."""

    data: Node
    network: dict[str, Any] | list[Any]
    task: Node
    optimizer: Node
    trainer: Node
    scheduler: Node = field(default_factory=dict)
    callbacks: dict[str, Node | None] = field(default_factory=dict)
    logger: Node = field(default_factory=dict)
    monitor: Monitor = Monitor()
    inspect: Inspect = Inspect()
    recipe: Recipe = field(default_factory=Recipe)
    choices: dict[str, str] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION
    seed: int = 0
    test: bool = True
    compile: bool = False
    imports: list[str] = field(default_factory=list)
    resume: str | None = None
    model: str | None = None
    project: str | None = None
    trust: bool = False
    weights: str | None = None

    @staticmethod
    def of(plain: Mapping[str, Any]) -> "RunConfig":
        """From plain containers, with each mistake told by its key. Other keys are left out."""
        check_version("the config", plain.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        plain = without_app_keys(plain)
        given = {key: plain[key] for key in KEYS if plain.get(key) is not None}
        for key in ("imports", "freeze"):
            if isinstance(given.get(key), str):
                given[key] = [given[key]]
        for key in ("data", "network", "task", "optimizer", "trainer"):
            if not isinstance(given.get(key), dict | list if key == "network" else dict):
                raise ConfigError(f"{key} needs a config, got {given.get(key)!r}; see --help")
        for key, value in given.items():
            if key != "network" and type(value) is not _PLAIN_TYPES[key]:
                raise ConfigError(f"{key} must be {_PLAIN_TYPES[key].__name__}, got {value!r}")
        if not 0 <= given.get("seed", 0) < 2**32:
            raise ConfigError(f"seed must be from 0 to 2**32 - 1, got {given['seed']}")

        if "freeze" in given.get("recipe", {}):
            raise UnknownKeyError("recipe.freeze", ["freeze"])
        given["recipe"] = given.get("recipe", {}) | {"freeze": given.pop("freeze", [])}
        for key, section in (("monitor", Monitor), ("inspect", Inspect), ("recipe", Recipe)):
            arguments = checked_arguments(key, section, given.get(key, {}))
            given[key] = section(**arguments)
        given["data"] = _anchored_data(given["data"])
        if "model" in given and "weights" in given:
            raise ConfigError("give model or weights to start from, not both")
        for key in given.keys() & {"model", "weights"}:
            if model_file(given[key]) == Path(given[key]).expanduser():  # and not a packaged one
                given[key] = _anchored(given[key])
        return RunConfig(**given)

    def to_plain(self) -> dict[str, Any]:
        plain = asdict(self)
        freeze = plain["recipe"].pop("freeze")
        return plain | {"freeze": list(freeze)}


KEYS = (*(entry.name for entry in fields(RunConfig)), "freeze")
_PLAIN_TYPES: dict[str, Any] = {
    **{entry.name: get_origin(entry.type) or entry.type for entry in fields(RunConfig)},
    **dict.fromkeys(("monitor", "inspect", "recipe"), dict),
    **dict.fromkeys(("resume", "model", "weights", "project"), str),
    "freeze": list,
}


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


def without_app_keys(plain: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the keys that the packaged files have only for other people's Hydra apps."""

    def without(node: Any, key: str, value: str) -> Any:
        if not isinstance(node, dict):
            return node
        return {k: without(v, key, value) for k, v in node.items() if (k, v) != (key, value)}

    cleaned = {
        "data": without(plain.get("data"), "_convert_", "all"),
        "network": without_builder(plain.get("network")),
        "logger": without(plain.get("logger"), "save_dir", "lightning_logs"),
    }
    return {key: cleaned.get(key, value) for key, value in plain.items()}


def _anchored(path: Any) -> Any:
    """An absolute path still holds when the run is resumed from another folder."""
    if isinstance(path, str) and os.path.exists(os.path.expanduser(path)):
        return os.path.abspath(os.path.expanduser(path))
    return path


def _anchored_data(data: Node) -> Node:
    data = data | {"path": _anchored(data["path"])} if "path" in data else data
    path, table = data.get("path"), data.get("table")
    if isinstance(sources := data.get("sources"), dict) and not path:  # of a mix
        own = {name: _anchored_data(s) for name, s in sources.items() if isinstance(s, dict)}
        return data | {"sources": sources | own}
    if not (isinstance(path, str) and isinstance(table, str)):
        return data
    folder = os.path.dirname(path) if os.path.isfile(path) else path
    # A table in the data's folder moves with it.
    return (
        data if os.path.exists(os.path.join(folder, table)) else data | {"table": _anchored(table)}
    )
