"""Between a `RunConfig` and the YAML that Hydra reads."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from sparselight import configs

from ...utils.errors import ConfigError
from ...utils.spelling import unknown
from ..config import KEYS, RunConfig

PACKAGED = Path(configs.__file__).parent
NO_HEADER = "an experiment file must start with the line: # @package _global_"


def resolve(config: DictConfig) -> RunConfig:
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

    if not isinstance(given.get("freeze"), list | None) and is_interpolated("freeze"):
        del given["freeze"]  # a user's own switch of this name
    checked = RunConfig.of(given)  # first, since a newer config may have keys that are new
    for key in given:
        if key not in KEYS and not is_interpolated(key):
            raise ConfigError(unknown("key", key, KEYS))
    return checked


def read_config(path: Path) -> RunConfig:
    """A run's saved config."""
    saved = OmegaConf.load(path)
    if not isinstance(saved, DictConfig):
        raise ConfigError(f"{path} is not a run's config")
    return resolve(saved)


def to_yaml(config: RunConfig) -> str:
    """A config that repeats the run."""
    return OmegaConf.to_yaml(_escaped(replace(config, resume=None).to_plain()))


def packaged(*choices: str) -> dict[str, Any]:
    """The packaged config with these files of its groups. A value that it lacks is `???`."""
    plain: Any = OmegaConf.to_container(configs.compose(*choices), resolve=True)
    return dict(plain)


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
