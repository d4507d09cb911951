"""From a user's command line to Hydra's, and from Hydra's complaints to short ones."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sparselight import configs

from ..models.storage import load_model, read_model
from ..runs import folder as files
from ..runs.settings import Settings, flatten, resolve
from ..utils.errors import ConfigError
from ..utils.spelling import unknown

PACKAGED = str(Path(configs.__file__).parent)
_PATH_KEYS = re.compile(r"\+*(resume|model|project|data\.(path|cache_dir)|hydra\.(run|sweep)\.dir)")
_FOLDER_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")
_VALUE_FLAGS = ("--cfg", "-c", "--package", "-p", "--info", "-i")
# What train.yaml says about Hydra itself, for a saved config, which does not.
_SAVED_RUNTIME = [
    "hydra.run.dir=runs/${now:%Y-%m-%d_%H-%M-%S}",
    "hydra.sweep.dir=runs/${now:%Y-%m-%d_%H-%M-%S}",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
]


def quoted(text: str | Path) -> str:
    """As one value in Hydra's grammar, in which backslashes escape only before a quote."""
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + (m[2] and "\\'"), str(text))
    return f"'{escaped}'"


@dataclass
class Command:
    """The user's folder is first on Hydra's search path, so their files hide packaged ones."""

    overrides: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    folder: str | None = None
    name: str = "train"

    @staticmethod
    def parse(arguments: Sequence[str]) -> "Command":
        command, words = Command(), iter(arguments)
        is_sweep = bool({"-m", "--multirun"} & set(arguments))
        for word in words:
            key, has_value, value = word.partition("=")
            if key in _FOLDER_FLAGS:
                command.folder = os.path.abspath(value or next(words, ""))
            elif key in ("--config-name", "-cn"):
                command.name = value or next(words, "")
            elif word.startswith("-"):
                command.flags += [word, *([next(words, "all")] if word in _VALUE_FLAGS else [])]
            elif not has_value and word.endswith(".yaml"):
                command.folder, command.name = os.path.split(os.path.abspath(word))
            elif key == "resume" and value != "null":
                run = Path(value.strip("'\"")).absolute()
                if not (run / files.CONFIG).is_file():
                    raise ConfigError(
                        f"resume: {run} is not a run folder: it has no {files.CONFIG}"
                    )
                command.folder, command.name = str(run), files.CONFIG
                command.overrides += [f"resume={quoted(run)}", f"hydra.run.dir={quoted(run)}"]
            elif _PATH_KEYS.fullmatch(key) and value[:1] not in "'\"" and value != "null":
                several = is_sweep and not key.startswith("hydra") and not os.path.exists(value)
                command.overrides.append(
                    f"{key}={','.join(map(quoted, value.split(',') if several else [value]))}"
                )
            elif has_value and key.lstrip("+").startswith("trainer."):
                # Any argument of Lightning's Trainer may be set; its signature checks the name.
                command.overrides.append("++" + word.lstrip("+"))
            else:
                command.overrides.append(word)
        if command.folder and not os.path.isdir(command.folder):
            raise ConfigError(f"the config folder {command.folder} does not exist")
        if command.is_saved_config:
            command.overrides[:0] = _SAVED_RUNTIME
        elif command.folder:
            command.overrides.insert(0, f"++project={quoted(command.folder)}")
        return command

    @property
    def is_saved_config(self) -> bool:
        path = Path(self.folder or PACKAGED, self.name.removesuffix(".yaml") + ".yaml")
        if not (self.folder and path.is_file()):
            return False
        with self.explaining():
            content = OmegaConf.load(path)
        return isinstance(content, DictConfig) and "defaults" not in content

    def argv(self, *more: str) -> list[str]:
        folders = ["--config-path", self.folder, "--config-dir", PACKAGED] if self.folder else []
        return [
            "sparselight train",
            *folders,
            "--config-name",
            self.name,
            *self.flags,
            *self.overrides,
            *more,
        ]

    def fixed_overrides(self) -> list[str]:
        """Those that do not sweep."""
        with self.explaining():
            parsed = OverridesParser.create().parse_overrides(self.overrides)
        return [
            text
            for text, o in zip(self.overrides, parsed, strict=True)
            if not o.is_sweep_override()
        ]

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        GlobalHydra.instance().clear()
        with hydra.initialize_config_module("sparselight.configs", version_base="1.3"):
            if self.folder:
                loader: Any = GlobalHydra.instance().config_loader()
                loader.get_search_path().prepend("project", f"file://{self.folder}")
                loader.repository.initialize_sources(loader.get_search_path())
            return hydra.compose(self.name, list(overrides), return_hydra_config=True)

    def settings(self, config: DictConfig, runtime: Any) -> Settings:
        """Resolved, with the names of the chosen files, and the network of a starting model."""
        settings = resolve(config)
        chosen = {
            k: v
            for k, v in runtime.choices.items()
            if k in ("data", "network", "task", "optimizer", "scheduler", "experiment") and v
        }
        names_network = any(re.match(r"[+~]*network\b", override) for override in self.overrides)
        if settings["model"] and not (names_network or self.is_saved_config):
            saved = read_model(Path(settings["model"]))[1]["network"]
            if saved:
                settings["network"] = (
                    saved["spec"] if isinstance(saved["spec"], dict) else {"layers": saved["spec"]}
                )
                chosen["network"] = "from the model"
                if not settings["trust"]:
                    load_model(settings["model"])  # refuses a spec that would import code
        return settings | {"choices": settings["choices"] | chosen}

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            extra = (
                "; the sweep plugins are an extra: pip install '.[sweep]' in a clone"
                * group.startswith("hydra/")
            )
            raise ConfigError(
                unknown(f"{group or 'config'} choice", name, error.options or ()) + extra
            ) from error
        except OverrideParseException as error:
            advice = "write KEY=VALUE, and put 'quotes' inside \"quotes\" around special characters"
            raise ConfigError(f"cannot read {error.override!r}: {advice}") from error
        except yaml.YAMLError as error:
            raise ConfigError(" ".join(str(error).split())) from error
        except UnicodeError as error:
            raise ConfigError(
                f"a config file in {self.folder} is not UTF-8; save it as that"
            ) from error
        except (HydraException, OmegaConfBaseException) as error:
            message = (
                str(error).strip().splitlines()[0]
                if str(error).strip()
                else str(error.__cause__).splitlines()[0]
            )
            if missing := re.match(r"Could not override '(.*?)'", message):
                key = missing[1]
                message = f"{unknown('key', key, self._known_keys())} (+{key}=... would add it)"
            elif message.startswith("Ambiguous value"):
                message += "; add -m to sweep over the values, or put [brackets] around a list"
            raise ConfigError(message) from error

    def _known_keys(self) -> list[str]:
        groups = [path.name for path in Path(PACKAGED).iterdir() if path.is_dir()]
        choices = [o for o in self.overrides if o.partition("=")[0] in groups and "," not in o]
        try:
            values: Any = OmegaConf.to_container(self.compose(choices))
        except HydraException:
            return groups
        return [*groups, *(key for key, _ in flatten(values))]
