"""Passing a stored config through the trust gate, before Hydra sees any of it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...network.layers import import_target
from ...utils.errors import checking
from ...utils.project import import_user_code, modules_in_use
from ...utils.trust import permit
from ..demands import Demand, demands_of, dotted, is_remembered_config, leaves_and_nodes
from .yaml_files import calls_resolver, without_resolvers


def says_trust(overrides: Sequence[str]) -> bool:
    """Whether the command line has `trust=true`."""
    return (_given(overrides, "trust") or "").lower() == "true"


def admit(
    content: dict[str, Any], file: Path, overrides: Sequence[str], project: str | None
) -> dict[str, Any]:
    """Return the config to run, or refuse one that demands more than this user has trusted.

    Args:
        content: of the file, as it was written.
        file: where it came from.
        overrides: the command line's, which may replace a part or name the code.
        project: the folder that the command line names.
    """
    # No run writes these, and they act before the command line does.
    actions = [f"set Hydra's {key} section" for key in ("defaults", "hydra") if key in content]
    actions += [
        f"resolve {text} ({dotted(key)})"
        for key, text in leaves_and_nodes(content)
        if isinstance(text, str) and calls_resolver(text)
    ]
    permit(actions, str(file), trust=False)

    config = without_resolvers(content)
    if is_remembered_config(config):
        starts_elsewhere = any(_given(overrides, key) for key in ("model", "weights"))
        return content | {"trust": False} if starts_elsewhere else content

    content, config = _without_extras(content), _without_extras(config)
    demands = [demand for demand in demands_of(config) if not _is_replaced(demand, overrides)]
    named = re.findall(r"[\w.]+", _given(overrides, "imports") or "")
    if project:
        named += ["layers"] * Path(project, "layers.py").is_file()
        named += modules_in_use(project, [demand.module for demand in demands if demand.module])
        demands = [demand for demand in demands if demand.key != ("project",)]
    if any(demand.module in named for demand in demands):
        import_user_code(named, project)
    actions = [demand.action for demand in demands if not _is_users_code(demand, named)]
    permit(actions, str(file), trust=False)
    return content | {"project": None}


def _without_extras(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out what would need trust, where the run is the same without it."""
    config = config | {"trust": False}
    if not os.path.isfile(os.path.join(str(config.get("project")), "layers.py")):
        config["project"] = None
    if isinstance(config.get("data"), dict) and "cache_dir" in config["data"]:
        config["data"] = config["data"] | {"cache_dir": None}
    return config


def _is_replaced(demand: Demand, overrides: Sequence[str]) -> bool:
    """Whether an override takes the place of a demand. A mapping would only be merged into it."""
    pairs = (override.partition("=") for override in overrides)
    keys = (key.lstrip("+~").split(".") for key, _, value in pairs if "{" not in value)
    return any(list(demand.key[: len(key)]) == key for key in keys)


def _is_users_code(demand: Demand, named: Sequence[str]) -> bool:
    """Whether a demand is for a module that the user named, or for what that module defines."""
    if demand.module not in named:
        return False
    if demand.target is None:
        return True
    with checking(dotted(demand.key)):
        target = import_target(demand.target)
    return f"{getattr(target, '__module__', None)}.".startswith(f"{demand.module}.")


def _given(overrides: Sequence[str], key: str) -> str | None:
    """The last value that the command line gives a key."""
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return {name: value for name, _, value in pairs}.get(key)
