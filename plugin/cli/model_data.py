"""The model and the data that a command is given."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sparselight.datamodules.core.registries import KINDS
from sparselight.datamodules.encoding import restore_data

from ..models.description import Description
from ..models.storage import read_model
from ..utils.errors import ConfigError, checking
from ..utils.keys import suggesting
from ..utils.project import import_user_code, modules_in_use
from .arguments import Arguments, data_keys

KEYS = ("model", "data", "split", "votes", "output", "device", "precision", "imports", "trust")


def import_parts(arguments: Arguments, model: Path) -> Description:
    """Import the user's code that the model needs, and give what its file says."""
    description = read_model(model)[1]
    imports, project = arguments.listed("imports"), arguments.project
    own = modules_in_use(project, description["modules"] or []) if project else []
    import_user_code([*imports, *own], project)
    return description


def data_maker(arguments: Arguments) -> Callable[..., Any]:
    """Import the user's code, and give a function from the model's recorded values to the data."""
    description, project = import_parts(arguments, arguments.path("model")), arguments.project
    overrides = dict(arguments.data)
    if votes := arguments.count("votes"):
        overrides["votes"] = votes
    kind, config, overrides = data_source(arguments.text("data"), project, overrides)
    encoding, trust = description["encoding"], arguments.flag("trust")
    if kind is None and not (encoding or {}).get("kind"):
        raise ConfigError(
            "the model does not say what it reads; add data=KIND, or data=NAME of your data config"
        )
    return partial(_made, encoding, kind, config, overrides, trust=trust)


def data_source(
    name: str | None, project: str | None, overrides: dict[str, Any], has_model: bool = True
) -> tuple[Any, dict[str, Any] | None, dict[str, Any]]:
    """The kind, the config and the overrides that `restore_data` takes for `data=NAME`."""
    kind, config = name, None
    if name is not None and not _is_only_a_kind(name, project):
        kind, config, overrides = _from_config(name, project, overrides, has_model)
    if "_target_" in repr(overrides):
        from ..runs.hydra_adapter import made_values

        overrides = made_values("data", overrides)
    return kind, config, overrides


def _made(*arguments: Any, **recorded: Any) -> Any:
    with checking("data"), suggesting(data_keys):
        return restore_data(*arguments, **recorded)


def _is_only_a_kind(name: str, project: str | None) -> bool:
    """Whether it is a user's registered kind that has no config. Each of ours has one."""
    kind = KINDS.entries.get(name)
    has_config = project is not None and Path(project, "data", f"{name}.yaml").is_file()
    return kind is not None and not kind.__module__.startswith("sparselight.") and not has_config


def _from_config(
    name: str, project: str | None, overrides: dict[str, Any], has_model: bool
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A data config's class, its arguments, and the overrides that have not gone into them."""
    from ..runs.hydra_adapter import Command, prepare  # only a config needs Hydra

    node, left = Command(folder=project).data_config(name), {}
    for key, value in overrides.items():
        *parents, last = key.split(".")
        holder: Any = node
        if len(parents) > 1 and parents[0] == "sources" and isinstance(node.get("sources"), dict):
            node["sources"].setdefault(parents[1], {})  # a key may name a new source of a mix
        for parent in parents:
            holder = holder.get(parent) if isinstance(holder, dict) else None
        is_models = has_model and parents[:1] == ["encoder"]
        if parents and not is_models and isinstance(holder, dict):
            holder[last] = value
        else:
            left[key] = value
    make = prepare("data", node)
    return make.func, dict(make.keywords), left
