"""Between a `RunConfig` and the YAML that Hydra reads."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from sparselight import configs

from ...utils.errors import ConfigError
from ...utils.keys import UnknownKeyError, suggesting
from ...utils.yaml_text import read_yaml
from ..config import KEYS, RunConfig, without_app_keys
from ..keys import keys_of
from ..upgrade import upgrade_config
from .limits import within_limits

NO_HEADER = "an experiment file needs this line before its first key: # @package _global_"


def resolve(config: DictConfig) -> RunConfig:
    with within_limits():
        try:
            given: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        except MissingMandatoryValue as error:
            raise ConfigError(f"{error.full_key} has no value; add {error.full_key}=...") from error
        except OmegaConfBaseException as error:
            raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    if "experiment" in given:
        raise ConfigError(NO_HEADER)

    # A key of the user's own serves the interpolations that name it, and nothing else.
    def is_interpolated(key: Any) -> bool:
        written = str(OmegaConf.to_container(config))
        return bool(re.search(rf"\$\{{[^}}]*\b{re.escape(str(key))}\b", written))

    with suggesting(lambda: keys_of(given)):
        checked = RunConfig.of(given)  # first, since a newer config may have keys that are new
    for key in given:
        if key not in KEYS and not is_interpolated(key):
            raise UnknownKeyError(str(key), [*KEYS, *keys_of(given)])
    return checked


def read_config(path: Path) -> RunConfig:
    """Read a run's saved config. Nothing is imported, and a resolver's call stays text."""
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise ConfigError(f"{path} is not a run's config")
    return resolve(_inert(upgrade_config(content)))


def without_resolvers(content: dict[str, Any]) -> dict[str, Any]:
    """Follow a config's references to its own keys, and leave other interpolations as text."""
    with within_limits():
        plain: Any = OmegaConf.to_container(_inert(content), resolve=True)
    return dict(plain)


def calls_resolver(text: str) -> bool:
    """Whether text has an interpolation that is more than a reference such as `${optimizer.lr}`."""
    return re.search(r"(?<!\\)(\\\\)*\$\{(?![\w.\[\]-]+\})", text) is not None


def _inert(content: dict[str, Any]) -> DictConfig:
    try:
        return DictConfig(_escaped(content, calls_resolver))
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def to_yaml(config: RunConfig) -> str:
    """A config that repeats the run."""
    return OmegaConf.to_yaml(_escaped(replace(config, resume=None).to_plain()))


def packaged(*choices: str) -> dict[str, Any]:
    """The packaged config with these files of its groups. A value that it lacks is `???`."""
    plain: Any = OmegaConf.to_container(configs.compose(*choices), resolve=True)
    return without_app_keys(plain)


def _escaped(value: Any, applies: Callable[[str], bool] = bool) -> Any:
    """Keep OmegaConf from interpolating the texts for which `applies` holds."""
    if isinstance(value, dict):
        return {key: _escaped(member, applies) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_escaped(member, applies) for member in value]
    is_chosen = isinstance(value, str) and applies(value)
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if is_chosen else value
