"""Starting from a saved model: its input settings are the run's defaults."""

import json
import logging
from collections.abc import Collection
from typing import Any

from omegaconf import OmegaConf

from sparselight import configs
from sparselight.datamodules.encoding import KINDS, always_applies, as_config, reader_of

from ..models.storage import Description, ModelFileError
from .settings import value_at

# A saved value only makes sense with the saved value of this other key.
_GOES_WITH = {"feature_mean": "features", "feature_std": "features", "label_map": "label"}
_NOT_INPUT = {"_target_", "path", "cache_dir", "dataset", "encoder", "transforms"}


def with_model_inputs(
    data: dict[str, Any], description: Description, overridden: Collection[str]
) -> dict[str, Any]:
    """A config's `data`, with the model's value wherever the user has not chosen one.

    Args:
        overridden: the keys on the command line. Those, and any that differ from the packaged
            config, are the user's choice.
    """
    encoding = description["encoding"] or {}
    name = str(data.get("_target_")).removeprefix("sparselight.datamodules.")
    kind = next((kind for kind, cls in KINDS.items() if cls.__name__ == name), None)
    if kind is None or reader_of(kind) != reader_of(encoding.get("kind") or ""):
        return data
    saved = encoding["settings"]
    if '"_target_"' in json.dumps(saved):
        raise ModelFileError("the model's input settings name code to run, and so are not used")
    packaged: Any = OmegaConf.to_container(configs.compose(f"data={kind}").data)

    def is_open(*keys: str) -> bool:
        now, default = (value_at(values, keys) for values in (data, packaged))
        dotted = ".".join(["data", *keys, ""])
        is_named = any(dotted.startswith(f"{key}.") for key in overridden if key != "data")
        return now == default and not is_named

    taken = {k: v for k, v in saved.items() if k in packaged.keys() - _NOT_INPUT and is_open(k)}
    for key, partner in _GOES_WITH.items():
        if key in taken and taken.get(partner, data.get(partner)) != saved[partner]:
            del taken[key]
    if saved.get("encoder") and is_open("encoder", "_target_"):
        encoder = as_config(saved["encoder"])
        own = {k: v for k, v in data["encoder"].items() if not is_open("encoder", k)}
        if not own or encoder["_target_"] == data["encoder"]["_target_"]:
            taken["encoder"] = encoder | own
    fixed = [as_config(part) for part in saved["transforms"] if always_applies(part)]
    transforms = data.get("transforms") or {}
    if (
        fixed
        and isinstance(transforms, dict)
        and transforms.keys() <= packaged["transforms"].keys()
    ):
        taken["transforms"] = {f"model_{n}": node for n, node in enumerate(fixed)} | transforms

    if changed := [f"data.{key}" for key, value in taken.items() if value != data.get(key)]:
        logging.getLogger("sparselight").warning(f"Taken from the model: {', '.join(changed)}")
    return data | taken
