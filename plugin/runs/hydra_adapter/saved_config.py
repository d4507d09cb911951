"""A run's saved config as the start of another command.

It is one resolved file, so the groups and links that it was composed from are put back.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from sparselight.configs.reading import PACKAGED

from ...utils.errors import ConfigError
from ...utils.yaml_text import read_yaml
from ..config import value_at
from ..folder import files
from ..upgrade import upgrade_config

NAME = "sparselight_saved_config"

_GROUPS = ("data", "network", "task", "optimizer", "scheduler", "callbacks", "logger", "trainer")
# The interpolations of the packaged files. Without the first, a new optimizer.lr would do nothing.
_LINKS = {
    "scheduler.max_lr": "optimizer.lr",
    "callbacks.best.monitor": "monitor.metric",
    "callbacks.best.mode": "monitor.mode",
    "callbacks.early_stopping.monitor": "monitor.metric",
    "callbacks.early_stopping.mode": "monitor.mode",
}
_WRITTEN_BESIDE = {
    files.CONFIG: (files.CHECKPOINTS, files.METRICS, files.PROVENANCE, files.MODEL),
    "best.yaml": ("results.csv",),
}
# What train.yaml says about Hydra itself.
RUNTIME = [
    "hydra.run.dir=runs/${now:%Y-%m-%d_%H-%M-%S}",
    "hydra.sweep.dir=runs/${now:%Y-%m-%d_%H-%M-%S}",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
]


def is_stored(file: Path, content: dict[str, Any]) -> bool:
    """Whether a config file is one that a run or a sweep wrote, or passes for one.

    A user's own has `defaults`, has no `choices` filled in, and does not lie there under that name.
    """
    neighbours = _WRITTEN_BESIDE.get(file.name, ())
    in_place = any(os.path.lexists(file.parent / name) for name in neighbours)
    return "defaults" not in content or bool(content.get("choices")) or in_place


def register(saved: dict[str, Any], overrides: Sequence[str]) -> None:
    """Give Hydra the config under `NAME`, with the groups that the overrides choose left open."""
    chosen = [
        key for key, _, value in (o.partition("=") for o in overrides) if _chooses(key, value)
    ]
    if "experiment" in chosen:
        raise ConfigError("a saved config is a whole experiment; give it or experiment=, not both")
    content: Any = OmegaConf.to_container(OmegaConf.create(upgrade_config(saved)))
    main = read_yaml(PACKAGED / "train.yaml")
    # An override must find these in any config.
    for key in ("freeze", "recipe", "trust"):
        content.setdefault(key, main[key])
    for key, source in _LINKS.items():
        *parents, name = key.split(".")
        holder = value_at(content, parents)
        value = value_at(content, source.split("."))
        is_plain = value is not None and re.fullmatch(r"[\w/.+-]+", str(value))
        if isinstance(holder, dict) and is_plain and holder.get(name) == value:
            # If the source is gone from a new group, the saved value holds.
            holder[name] = f"${{oc.select:{source},{value!r}}}"
    for group in chosen:
        content.pop(group, None)
    if "task" in chosen:  # as in train.yaml; most tasks bring their own
        content["monitor"] = {"metric": "val/loss", "mode": "min"}
    defaults = ["_self_", *({group: None} for group in dict.fromkeys(chosen))]
    ConfigStore.instance().store(NAME, OmegaConf.create({"defaults": defaults, **content}))


def _chooses(key: str, value: str) -> bool:
    """Whether an override names a group's file, and is not a value for the section."""
    is_value = value == "null" or value.startswith("{") or (value[:1] == "[" and key != "callbacks")
    return key in (*_GROUPS, "sweep", "experiment") and not is_value
