"""Bringing a stored config to today's form. All other code assumes that form."""

import copy
from typing import Any

from ..utils.signatures import named_parameters
from .config import FORMAT_VERSION
from .known_parts import known_part

_NODES = ("data", "task", "optimizer", "scheduler", "trainer", "logger", "callbacks")
# In version 1 the packaged files had null for these, and a user's class need not take them.
_PACKAGED_NULLS = {
    "data": "any_sensor balance cache_dir categories channels classes colour_max columns crs "
    "dataset encoder exclude feature_mean feature_std features file_units fold folds group invert "
    "key label label_map layout max_sites pixel_range published_splits size table targets test "
    "text_encoding tile_margin tile_points train units val",
    "task": "class_weights loss metrics targets",
}
_IN_PLACE_OF_NULL = {"any_sensor": False, "balance": False, "features": [], "tile_points": 10**6}
# What a key that was left out meant in version 1.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "sparselight.datamodules.Scans": {"crop_size": None, "crops_per_scan": 1},
    "sparselight.callbacks.Confusion": {"every_n_epochs": 1},
    "sparselight.callbacks.ValuePlots": {"every_n_epochs": 1},
}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Give a config that means what this one did when it was written."""
    if config.get("format_version") != 1:
        return config
    config = copy.deepcopy(config) | {"format_version": FORMAT_VERSION}
    for section in _NODES:
        _upgrade_node(config.get(section), _PACKAGED_NULLS.get(section, "").split())
    data = config["data"] if isinstance(config.get("data"), dict) else {}
    data |= {key: new for key, new in _IN_PLACE_OF_NULL.items() if data.get(key, new) is None}
    scale = [key for key in ("feature_mean", "feature_std") if data.get(key) is not None]
    if "recipe" not in config and len(scale) == 1:  # the first runs used neither without the other
        data[scale[0]] = None
    if isinstance(task := config.get("task"), dict) and _is_regression(task):
        task.pop("per_point", None)
    return config


def _upgrade_node(node: Any, users_nulls: list[str]) -> None:
    """Remove the nulls that a `_target_` does not take, which version 1 passed over."""
    members = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    for member in members:
        _upgrade_node(member, [])
    if not (isinstance(node, dict) and isinstance(target := node.get("_target_"), str)):
        return
    nulls = [key for key, value in node.items() if value is None]
    part = known_part(target) if nulls else None
    for key in nulls:
        if key in users_nulls if part is None else not _takes(part, key):
            del node[key]
    for key, value in _DEFAULTS.get(target, {}).items():
        node.setdefault(key, value)


def _takes(part: type, key: str) -> bool:
    named, takes_others = named_parameters(part)
    return key in named or takes_others


def _is_regression(task: dict[str, Any]) -> bool:
    return task.get("_target_") == "sparselight.tasks.Regression"
