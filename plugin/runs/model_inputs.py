"""Starting from a saved model: its network and its input settings are the run's defaults."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparselight.datamodules.core.registries import ENCODERS, KINDS, TRANSFORMS
from sparselight.datamodules.encoders.grid import is_auto
from sparselight.datamodules.encoding import fixed_transforms, reads_alike

from ..models.description import Description
from ..models.errors import ModelFileError
from ..models.storage import read_model
from ..network.registry import LAYERS
from ..utils.errors import warn
from ..utils.project import import_user_code
from ..utils.registry import Registry
from ..utils.trust import permit
from ..utils.yaml_text import check_yaml
from .config import RunConfig, value_at
from .demands import entry_point_demands, leaves_and_nodes
from .hydra_adapter import packaged as packaged_config

# A saved value only makes sense with the saved value of this other key.
_GOES_WITH = (
    *((key, "features") for key in ("feature_mean", "feature_std", "categories")),
    *((key, "any_sensor") for key in ("feature_mean", "feature_std")),
    ("label_map", "label"),
    ("most_unclassified", "label_map"),
)
_TARGETS = {"targets", "vectors", "instance"}
_NOT_INPUT = {"_target_", "path", "cache_dir", "dataset", "table", "key", "exclude", *_TARGETS}
_PARTS = {"encoder", "transforms"}


def with_model(config: RunConfig, overrides: Collection[str]) -> RunConfig:
    """The config with the values of its `model`, wherever the overrides have not chosen one."""
    if not config.model:
        return config
    import_user_code(config.imports, config.project)
    description = read_model(Path(config.model))[1]
    keys = [override.partition("=")[0].lstrip("+~") for override in overrides]
    config = replace(config, data=_with_model_inputs(config.data, description, keys, config.trust))
    saved = description["network"]
    if not saved or any(re.match(r"network\b", key) for key in keys):
        return config
    _check_spec(saved["spec"], str(config.model), config.trust)
    network = saved["spec"] if isinstance(saved["spec"], dict) else {"layers": saved["spec"]}
    return replace(config, network=network, choices=config.choices | {"network": "from the model"})


def _check_spec(spec: Any, path: str, trust: bool) -> None:
    """Pass a model's spec through the trust gate, since it becomes part of the user's config.

    All of it counts: which steps are built depends on the data.
    """
    check_yaml(json.dumps({"network": {"layers": spec}}), f"the network of {path}")
    nodes = (node for _, node in leaves_and_nodes(spec) if isinstance(node, Mapping))
    actions = [f"import and run {node['_target_']}" for node in nodes if "_target_" in node]
    actions += (d.action for d in entry_point_demands(spec) if d.value not in LAYERS.entries)
    permit(actions, path, trust)


def _with_model_inputs(
    data: dict[str, Any], description: Description, overridden: Collection[str], trust: bool
) -> dict[str, Any]:
    """Keys on the command line are the user's, as is all but `auto` that differs from a default."""
    encoding, target = description["encoding"] or {}, str(data.get("_target_"))
    name = target.removeprefix("sparselight.datamodules.").lower()
    if name not in KINDS.entries or encoding.get("kind") not in KINDS.entries:
        return data
    kind = KINDS.entries[name]
    if not reads_alike(kind, encoding["kind"]):
        return data
    saved = dict(encoding["settings"])
    if '"_target_"' in json.dumps(saved):
        raise ModelFileError("the model's input settings name code to run, and so are not used")
    if saved.get("table") and not kind.labels_points:
        del saved["label"]  # it is a column of that table
    packaged = packaged_config(f"data={name}")["data"]

    def is_named(*keys: str) -> bool:
        dotted = ".".join(["data", *keys, ""])
        return any(dotted.startswith(f"{key}.") for key in overridden if key != "data")

    def is_open(*keys: str) -> bool:
        now, default = (value_at(values, keys) for values in (data, packaged))
        return (now == default or is_auto(now)) and not is_named(*keys)

    inputs = packaged.keys() - _NOT_INPUT - _PARTS
    taken = {key: value for key, value in saved.items() if key in inputs and is_open(key)}
    if "features" in taken and "any_sensor" in inputs and "data.any_sensor" not in overridden:
        taken["any_sensor"] = saved.get("any_sensor")  # it decides what those features mean
    for key, partner in _GOES_WITH:
        if taken.get(partner, data.get(partner)) != saved.get(partner):
            taken.pop(key, None)
    voxel_size = value_at(data, ["encoder", "voxel_size"])
    is_unsettled = is_auto(voxel_size) and is_open("encoder", "voxel_size")
    gives_way = is_unsettled or _adds_features(data.get("encoder"), saved.get("encoder"))
    if saved.get("encoder") and gives_way:
        named = {key: value for key, value in data["encoder"].items() if is_named("encoder", key)}
        models = _as_node(ENCODERS, saved["encoder"], trust)
        taken["encoder"] = _replace_encoder(data["encoder"], models, named)
    elif saved.get("encoder") and is_open("encoder", "_target_"):
        encoder = _as_node(ENCODERS, saved["encoder"], trust)
        own = {k: v for k, v in data["encoder"].items() if not is_open("encoder", k)}
        if not own or encoder["_target_"] == data["encoder"]["_target_"]:
            taken["encoder"] = encoder | own
    fixed = [_as_node(TRANSFORMS, part, trust) for part in fixed_transforms(saved)]
    transforms = data.get("transforms") or {}
    if (
        fixed
        and isinstance(transforms, dict)
        and transforms.keys() <= packaged["transforms"].keys()
    ):
        taken["transforms"] = {f"model_{n}": node for n, node in enumerate(fixed)} | transforms

    if changed := [
        f"data.{key}" for key, value in taken.items() if (value or None) != (data.get(key) or None)
    ]:
        warn(f"Taken from the model: {', '.join(changed)}")
    return data | taken


def _replace_encoder(
    recipes: dict[str, Any], models: dict[str, Any], named: dict[str, Any]
) -> dict[str, Any]:
    """The model's encoder in place of a recipe's, with the keys named on the command line.

    If those need another class, the recipe's stays, and takes the model's values where it can.
    """
    is_same_class = named.get("_target_") in (None, models.get("_target_"))
    if is_same_class and named.keys() <= models.keys():
        return models | named
    shared = {key: value for key, value in models.items() if key in recipes and key != "_target_"}
    return recipes | shared | named


def _adds_features(node: Any, saved: Any) -> bool:
    """Whether a config's encoder gives more channels than the model's first layer takes."""
    is_for_scans = str(value_at(node, ["_target_"])).endswith(".ScanEncoder")
    return is_for_scans and value_at(saved, ["type"]) == "VoxelEncoder"


def _as_node(registry: Registry, part: Mapping[str, Any], trust: bool) -> dict[str, Any]:
    """A saved encoder or transform for a config: ours by their `_target_`, and others as saved."""
    entry = registry.get(part["type"], may_import=trust)
    if not entry.__module__.startswith("sparselight."):
        return dict(part)
    module = "sparselight.datamodules" + (".transforms" if registry is TRANSFORMS else "")
    arguments = {key: value for key, value in part.items() if key != "type"}
    return {"_target_": f"{module}.{entry.__name__}", **arguments}
