"""From a user's command line to Hydra's, and from Hydra's complaints to short ones."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sparselight.configs.composing import drop_foreign_settings, own_hydra
from sparselight.configs.grammar import allow_any_text
from sparselight.configs.reading import PACKAGED

from ...utils.errors import ConfigError
from ...utils.imports import extra_advice
from ...utils.keys import unknown_key, unknown_option
from ...utils.project import FOLDER_FLAGS, config_folder
from ...utils.spelling import unknown
from ...utils.yaml_text import read_yaml
from ..folder import files
from ..keys import keys_of
from . import saved_config
from .headers import allow_text_above_headers
from .limits import within_limits
from .stored_trust import admit, says_trust
from .yaml_files import NO_HEADER

_PATH_KEYS = re.compile(
    r"\+*(resume|model|project|data\.(path|cache_dir|table)|hydra\.(run|sweep)\.dir)"
)
_OF_THE_SWEEP_EXTRA = (
    "hydra/sweeper/optuna",
    "hydra/launcher/joblib",
    "hydra/launcher/submitit_local",
    "hydra/launcher/submitit_slurm",
)
_OWN_DATA = "sparselight_data_file"
_VALUE_FLAGS = ("--cfg", "-c", "--package", "-p", "--info", "-i")
_FLAGS = (
    *_VALUE_FLAGS,
    *("-h", "--help", "--hydra-help", "--version", "--resolve", "-r", "--run", "-m", "--multirun"),
    *("-sc", "--shell-completion"),
)

# On import, since a launcher's process composes its config before it calls us.
allow_any_text()
allow_text_above_headers()


def quoted(text: str | Path) -> str:
    """As one value in Hydra's grammar, in which backslashes escape only before a quote."""
    escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + (m[2] and "\\'"), str(text))
    return f"'{escaped}'"


def as_override(value: Any) -> str:
    """A plain value as the right side of KEY=VALUE. Text stays text, and is never interpolated."""
    if isinstance(value, Mapping):
        pairs = (f"{_as_key(key)}:{as_override(one)}" for key, one in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_override, value))}]"
    if not isinstance(value, str | Path):
        return json.dumps(value)
    text = str(value)
    is_plain = re.fullmatch(r"(\.*/|[A-Za-z_])[A-Za-z0-9_./-]*|\.+", text)
    if is_plain and text.lower() not in ("null", "true", "false", "inf", "nan"):
        return text
    return quoted(re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + "\\${", text))


def _as_key(key: Any) -> str:
    """Write a mapping's key so that every command reads it back."""
    is_plain = re.fullmatch(r"\w([\w ./'-]*\w)?", str(key))
    return str(key) if is_plain else json.dumps(str(key), ensure_ascii=False)


@dataclass
class Command:
    """The user's folder is first on Hydra's search path, so their files hide packaged ones."""

    overrides: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    folder: str | None = None
    name: str = "train"

    @staticmethod
    def parse(arguments: Sequence[str], trust: bool = False) -> "Command":
        """Read a command line. With `trust`, a stored config that it names is the user's own."""
        command, words = Command(), iter(arguments)
        is_sweep = bool({"-m", "--multirun"} & set(arguments))
        project, file, resumes, strange = None, None, False, []
        for word in words:
            key, has_value, value = word.partition("=")
            if key in FOLDER_FLAGS:
                project = config_folder(value or next(words, ""))
            elif key in ("--config-name", "-cn"):
                command.name = value or next(words, "")
            elif word.startswith("-") and key not in _FLAGS:
                strange.append((key, value or next(words, "")))
            elif word.startswith("-"):
                command.flags += [word, *([next(words, "all")] if word in _VALUE_FLAGS else [])]
            elif not has_value and word.lower().endswith((".yaml", ".yml")):
                file = Path(os.path.abspath(word))
            elif key == "resume" and value != "null":
                run = Path(value.strip("'\"")).absolute()
                if not (run / files.CONFIG).is_file():
                    raise ConfigError(
                        f"resume: {run} is not a run folder: it has no {files.CONFIG}"
                    )
                file, resumes = run / files.CONFIG, True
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
        with command.explaining():
            command._start_from(file, project, resumes, trust or says_trust(command.overrides))
        if strange:
            raise ConfigError(unknown_option(*strange[0], command._known_keys()))
        return command

    @property
    def is_saved_config(self) -> bool:
        return self.name == saved_config.NAME

    @property
    def is_multirun(self) -> bool:
        return bool({"-m", "--multirun"} & set(self.flags))

    def _start_from(
        self, file: Path | None, project: str | None, resumes: bool, trust: bool
    ) -> None:
        """Set the primary config and the user's folder. A file without `defaults` is complete."""
        if file:
            self.folder, self.name = config_folder(str(file.parent)), file.name
        elif project:
            self.folder, file = project, Path(project, self.name.removesuffix(".yaml") + ".yaml")
            trust = True
        content = read_yaml(file) if file and file.is_file() else None
        if resumes and not isinstance(content, dict):
            raise ConfigError(f"{file} is not a run's config")
        if file and isinstance(content, dict):
            if not trust and (resumes or saved_config.is_stored(file, content)):
                # Hydra must not search the file's folder, whose other files passed no gate.
                content, self.folder = admit(content, file, self.overrides, project), None
            if "defaults" not in content:
                saved_config.register(content, self.overrides)
                self.name = saved_config.NAME
                self.overrides[:0] = saved_config.RUNTIME
                is_another = project is not None and project != self.folder
                own = project if is_another else content.get("project")
                if isinstance(own, str) and os.path.isdir(own):
                    self.folder = own
                if not is_another:
                    return
        if self.folder:
            self.overrides.insert(0, f"++project={quoted(self.folder)}")

    def argv(self, *more: str) -> list[str]:
        folders = (
            ["--config-path", self.folder, "--config-dir", str(PACKAGED)] if self.folder else []
        )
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
        with own_hydra():
            if self.folder:
                _search_first(self.folder)
            return hydra.compose(self.name, list(overrides), return_hydra_config=True)

    def data_config(self, name: str) -> dict[str, Any]:
        """A file of the `data` group by its name or its path, without the values that it lacks."""
        with self.explaining():
            if name.lower().endswith((".yaml", ".yml")):
                if not os.path.isfile(name):
                    raise ConfigError(f"data: {name} does not exist")
                if not isinstance(content := read_yaml(Path(name)), dict):
                    raise ConfigError(f"data: {name} is not a data config")
                ConfigStore.instance().store(_OWN_DATA, OmegaConf.create(content), group="data")
                name = _OWN_DATA
            node: Any = OmegaConf.to_container(
                self.compose([f"data={quoted(name)}"]).data, resolve=True
            )
        return {key: value for key, value in node.items() if value != "???"}

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            with within_limits():
                yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            if error.missing_cfg_file in _OF_THE_SWEEP_EXTRA:
                raise ConfigError(f"{group}={name} needs {extra_advice('sweep')}") from error
            raise ConfigError(
                unknown(f"{group or 'config'} choice", name, error.options or ())
            ) from error
        except OverrideParseException as error:
            advice = "write KEY=VALUE, and put 'quotes' inside \"quotes\" around special characters"
            raise ConfigError(f"cannot read {error.override!r}: {advice}") from error
        except yaml.YAMLError as error:
            raise ConfigError(" ".join(str(error).split())) from error
        except (HydraException, OmegaConfBaseException) as error:
            message = (
                str(error).strip().splitlines()[0]
                if str(error).strip()
                else str(error.__cause__).splitlines()[0]
            )
            if re.search(r"Could not override '\w+@experiment\.", message):
                raise ConfigError(NO_HEADER) from error
            if missing := re.match(r"Could not override '(.*?)'", message):
                message = self._unknown_key(missing[1])
            elif message.startswith("Ambiguous value"):
                message += "; add -m to sweep over the values, or put [brackets] around a list"
            raise ConfigError(message) from error
        except ValueError as error:
            if str(error).startswith("Only one of --run"):
                raise ConfigError("give only one of -m, --cfg and --info") from error
            if not str(error).startswith("Config group override must be"):
                raise
            raise ConfigError("a group takes the name of a file; ~GROUP leaves it out") from error

    def _unknown_key(self, key: str) -> str:
        if key == "data.path" and not self.is_multirun:
            return (
                "data.path needs a kind of data that reads files, such as data=scans; "
                "`sparselight inspect FOLDER` says which. To adapt a model of scans, add "
                "experiment=fine_tune"
            )
        known = self._known_keys()
        advice = f"+{key}=... would add it"
        if self.is_multirun:  # Hydra first composes the config without the swept choices
            advice = f"write ++{key}=... to add it, or if only the swept files have it"
        if key in known:  # its class takes it
            return f"the config has no {key!r} yet ({advice})"
        return f"{unknown_key(key, known)} ({advice})"

    def _known_keys(self) -> list[str]:
        groups = [path.name for path in PACKAGED.iterdir() if path.is_dir()]
        choices = [o for o in self.overrides if o.partition("=")[0] in groups and "," not in o]
        try:
            config = self.compose(choices)
            drop_foreign_settings(config, config.hydra.runtime.choices, choices, self.compose)
        except HydraException:
            return groups
        values: Any = OmegaConf.to_container(config)
        return [*groups, *keys_of(values)]


def _search_first(folder: str) -> None:
    """Hydra's public ways add a folder after the packaged one, where its files would be hidden."""
    loader: Any = GlobalHydra.instance().config_loader()
    loader.get_search_path().prepend("project", f"file://{folder}")
    loader.repository.initialize_sources(loader.get_search_path())
