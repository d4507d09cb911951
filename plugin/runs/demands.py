"""What a config or a model's spec demands trust for: code to run, and places to write to."""

import os
import re
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from ..network.expressions import texts_in
from ..utils.registry import installed_entry_points
from ..utils.trust import is_remembered, remember
from .known_parts import known_part, writes_files

Key = tuple[Any, ...]

_PLACE = re.compile(r"(^|_)(dir|dirpath|path|folder)$")
# A name, or a pattern such as `{epoch:02d}`, that cannot lead out of the folder it is joined to.
_NAME = re.compile(r"(?!~|.*(\.\.|::))([^/\\{}]|\{\w[\w/]*(:\d*(\.\d+)?[defg])?\})*", re.DOTALL)


class Demand(NamedTuple):
    """One thing that only a trusted config may ask for.

    Attributes:
        key: where the config says it.
        action: what it would do, in words.
        value: all that decides what it does.
        module: the module that it imports, if any.
        target: the `_target_` that it calls, if any.
    """

    key: Key
    action: str
    value: Any = None
    module: str | None = None
    target: str | None = None


def demands_of(config: Mapping[str, Any]) -> list[Demand]:
    """List a plain config's demands. Nothing that it names is imported for this."""
    imports, project, data = (config.get(key) for key in ("imports", "project", "data"))
    modules = imports if isinstance(imports, list) else [imports] * bool(imports)
    demands = [Demand(("imports",), f"import {name}", module=str(name)) for name in modules]
    if project:
        demands.append(Demand(("project",), f"import from {project}", project))
    if config.get("trust"):
        files = [config.get("model"), config.get("weights")]
        demands.append(Demand(("trust",), "trust the file that it starts from", files))
    for key, node in leaves_and_nodes(config):
        if isinstance(node, Mapping) and "_target_" in node:
            # A layer's arguments may be parameters from anywhere in its spec.
            whole = config["network"] if key[:1] == ("network",) else node
            demands += _demands_of_node(key, node, whole)
    if isinstance(data, Mapping):
        demands += _demands_of_data(data)
    return demands + entry_point_demands(config)


def entry_point_demands(value: Any) -> list[Demand]:
    """List the names in a value that would load an installed package's entry point."""
    points = installed_entry_points()
    return [
        Demand(key, f"import and run {points[text]}", text, points[text].partition(":")[0])
        for key, member in (leaves_and_nodes(value) if points else ())
        for written in (*key[-1:], member)
        if isinstance(written, str)
        for text in texts_in(written)
        if text in points
    ]


def remember_config(config: Mapping[str, Any]) -> None:
    """Record the demands of a config that this user runs, so that it can be run again."""
    if facts := _facts(config):
        remember(facts)


def is_remembered_config(config: Mapping[str, Any]) -> bool:
    """Whether this user has run a config with just these demands, and the same arguments."""
    return is_remembered(_facts(config))


def leaves_and_nodes(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield a value and all that is nested in it, each with its key."""
    yield key, value
    if isinstance(value, Mapping | list | tuple):
        for name, member in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves_and_nodes(member, (*key, name))


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def _demands_of_node(key: Key, node: Mapping[Any, Any], whole: Any) -> Iterator[Demand]:
    target = str(node["_target_"])
    part = known_part(target)
    if part is None or "_args_" in node:  # by position, a path would not be told from a number
        module = re.sub(r"[.:]\w+$", "", target)
        yield Demand((*key, "_target_"), f"import and run {target}", whole, module, target)
    elif writes_files(part):
        for name, value in node.items():
            is_place = _PLACE.search(str(name)) and value is not None
            is_odd = name != "monitor" and isinstance(value, str) and not _NAME.fullmatch(value)
            if is_place or is_odd:
                yield Demand((*key, name), f"write to {value} ({dotted((*key, name))})", value)


def _demands_of_data(data: Mapping[str, Any]) -> Iterator[Demand]:
    for key, cache in leaves_and_nodes(data, ("data",)):  # each source of a mix may have one
        if key[-1] == "cache_dir" and cache:
            yield Demand(key, f"write to {cache} ({dotted(key)})", cache)
    if data.get("dataset") and isinstance(path := data.get("path"), str):
        root = Path(os.path.expanduser(path))
        if not (root.is_file() or any(root.rglob("*idx3*"))):
            yield Demand(("data", "path"), f"download into {path} (data.path)", path)


def _facts(config: Mapping[str, Any]) -> list[Any]:
    """The demands, each with the local file that its module's name means from here."""
    folders = [str(folder) for folder in (config.get("project"), os.getcwd()) if folder]

    def source(module: str | None) -> str | None:
        spec = PathFinder.find_spec(module.partition(".")[0], folders) if module else None
        if spec is None:
            return None
        return spec.origin or next(iter(spec.submodule_search_locations or ()), None)

    demands = sorted(demands_of(config), key=lambda demand: (dotted(demand.key), demand.action))
    return [[*demand, source(demand.module)] for demand in demands]
