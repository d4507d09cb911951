"""Composing the packaged config, in which an experiment's settings stay with its own choices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

# The files of these groups have too little in common for one's settings to suit another.
_GROUPS = ("network", "optimizer", "scheduler")

Compose = Callable[[Sequence[str]], DictConfig]  # from overrides to a config with its `hydra` node


@contextmanager
def own_hydra() -> Iterator[None]:
    """Start Hydra on the packaged files. It is a singleton, and the caller may be a Hydra app."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module(
            "sparselight.configs", job_name="train", version_base="1.3"
        ):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def drop_foreign_settings(
    config: DictConfig, choices: Mapping[str, Any], overrides: Sequence[str], compose: Compose
) -> list[str]:
    """Take out an experiment's settings for a network, optimizer or scheduler that is replaced.

    Args:
        config: is changed in place.
        choices: the file of each group, as Hydra has chosen them.
        overrides: those that made the config.
        compose: composes it again with other overrides.

    Returns:
        The keys that were taken out or put back.
    """
    if not choices.get("experiment") or not any(_key(text) in _GROUPS for text in overrides):
        return []
    try:
        own = compose([text for text in overrides if _section(text) not in _GROUPS])
    except ConfigCompositionException:  # it leaves the choice open, so its settings are for any
        return []
    replaced = [g for g in _GROUPS if own.hydra.runtime.choices.get(g) != choices.get(g)]
    if not replaced:
        return []

    def is_kept(text: str) -> bool:
        chooses = _key(text) in choices and _key(text) != "experiment" and "={" not in text
        return chooses or _section(text) in replaced

    fresh = compose([*filter(is_kept, overrides), *_without_experiment(overrides)])
    dropped = []
    for group in replaced:
        before, after = (_settings(whole, group) for whole in (config, fresh))
        dropped += [f"{group}.{key}" for key in before if before[key] != after.get(key, ...)]
        with read_write(config), open_dict(config):
            config[group] = fresh.get(group)
    return dropped


def _without_experiment(overrides: Sequence[str]) -> list[str]:
    """An empty list chooses no file. A group that the command line has added needs no such word."""
    is_added = any(text.startswith("+experiment=") for text in overrides)
    return [] if is_added else ["experiment=[]"]


def _settings(config: DictConfig, group: str) -> dict[str, Any]:
    section: Any = OmegaConf.to_container(config)
    return dict(section[group]) if isinstance(section.get(group), dict) else {}


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _section(override: str) -> str:
    return _key(override).replace("/", ".").partition(".")[0]
