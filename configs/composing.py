"""Composing the packaged config, in which an experiment's settings stay with its own choices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

# The files of these groups have too little in common for one's settings to suit another.
_GROUPS = ("network", "task", "optimizer", "scheduler")
_GOES_WITH = {"task": ["monitor"]}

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
    """Take out an experiment's settings for a part, such as its network, that the user replaced.

    Args:
        config: is changed in place.
        choices: the file of each group, as Hydra has chosen them.
        overrides: those that made the config.
        compose: composes it again with other overrides.

    Returns:
        The keys that were taken out or put back.
    """
    chosen = {_key(text) for text in overrides} & {*_GROUPS, "callbacks"}
    if not (choices.get("experiment") and chosen):
        return []
    try:
        own = compose([text for text in overrides if _section(text) not in chosen])
    except ConfigCompositionException:  # it leaves the choice open, so its settings are for any
        return []
    groups = [g for g in _GROUPS if own.hydra.runtime.choices.get(g) != choices.get(g)]
    sections = [section for g in groups for section in (g, *_GOES_WITH.get(g, ()))]

    def is_kept(text: str) -> bool:
        chooses = _key(text) in choices and _key(text) != "experiment" and "={" not in text
        return chooses or _section(text) in sections

    dropped = []
    with read_write(config), open_dict(config):
        kept = [*filter(is_kept, overrides), *_without_experiment(overrides)]
        fresh = compose(kept) if sections else config
        for section in sections:
            before, after = _settings(config, section), _settings(fresh, section)
            dropped += [f"{section}.{key}" for key in before if before[key] != after.get(key, ...)]
            config[section] = fresh.get(section)
        # Settings for one of its callbacks that is no longer among the chosen ones.
        for name, node in _settings(config, "callbacks").items():
            if node and "_target_" not in node and name in _settings(own, "callbacks"):
                dropped.append(f"callbacks.{name}")
                del config.callbacks[name]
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
