"""A kind of data made again from what a model recorded of it, and what differs between two."""

import json
from collections.abc import Mapping
from typing import Any

from sparselight.utils.errors import ConfigError
from sparselight.utils.signatures import accepted, checked_arguments

from .core.errors import DataError
from .core.registries import ENCODERS, KINDS, TRANSFORMS
from .kinds.datasets import DatasetData
from .kinds.files import FileData
from .kinds.kind import DataKind
from .scans import ScanData
from .transforms.points import always_applies

Encoding = Mapping[str, Any]  # what `DataKind.encoding` gives

# These say where things are in the files, and may differ between data sets that one model reads.
READING_SETTINGS = frozenset(
    ("train", "val", "test", "columns", "group", "label", "label_map", "table", "key", "targets")
) | {
    "layout",
    "exclude",
    "published_splits",
    "text_encoding",
    "file_units",
    "crs",
    "vectors",
    "instance",
    "most_unclassified",
}
_NEVER_FROM_A_MODEL = ("path", "cache_dir")


def restore_data(
    encoding: Encoding | None,
    kind: Any = None,
    config: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    **recorded: Any,
) -> Any:
    """Data that is prepared as a model's training data was.

    Args:
        encoding: the model's. Its values are never taken for code to import.
        kind: the class, or its registered name. By default the model's.
        config: a user's data config. It says where the data is and how to read it, while the model
            says how to prepare it.
        overrides: settings that win over both. A key such as `encoder.size` reaches into a part.
        trust: let the model name entry points.
        recorded: more of the model's values, such as its classes.
    """
    encoding, config, overrides = encoding or {}, config or {}, overrides or {}
    if kind is None or isinstance(kind, str):
        name = kind or encoding.get("kind")
        kind = KINDS.get(name, may_import=trust or kind is not None) if name else DataKind
    if not (isinstance(kind, type) and issubclass(kind, DataKind)):
        return kind(**checked_arguments("data", kind, {**config, **overrides}))

    saved = dict(encoding.get("settings") or {}) if reads_alike(kind, encoding.get("kind")) else {}
    if encoding.get("lacking"):  # it is whole only in the user's config
        saved.pop("transforms", None)
        if not config and not {"encoder", "transforms"} & overrides.keys():
            raise ConfigError(
                f"the model does not say what it reads, since {', '.join(encoding['lacking'])} was "
                "not registered when it was trained; add data=NAME for its data config"
            )
    saved = accepted(kind, **saved | recorded)
    for key in ("encoder", "classes"):  # a model may have none of its own
        if saved.get(key) is None:
            saved.pop(key, None)
    for key in list(saved):
        is_configs = key in READING_SETTINGS and config.get(key) is not None
        holds_datasets = key in ("train", "val", "test") and issubclass(kind, DatasetData)
        if key in _NEVER_FROM_A_MODEL or is_configs or holds_datasets:
            del saved[key]

    plain = {key: value for key, value in overrides.items() if "." not in key}
    for key in overrides.keys() - plain.keys():
        saved = _with_value(saved, key, overrides[key])
    _build_parts(saved, trust)
    given = checked_arguments("data", kind, {**config, **plain})
    data = kind(**given | {key: value for key, value in saved.items() if key not in plain})
    if isinstance(data, FileData):
        data.require_path()
    if isinstance(data, ScanData) and encoding and reads_alike(kind, encoding.get("kind")):
        data.compare_with(encoding)
    return data


def reads_alike(kind: type, name: str | None) -> bool:
    """Whether what a model recorded of the kind `name` means the same to this class."""
    other = KINDS.entries.get(name or "")
    own = KINDS.entries.get(getattr(kind, "kind_name", None) or "")
    if other is None or own is None:
        return True
    return issubclass(own, other) or issubclass(other, own)


def input_differences(
    old: Encoding | None, new: Encoding | None, of_reading: bool = True
) -> list[str]:
    """Words for each setting in which two encodings differ. Random transforms do not count.

    Without `of_reading`, neither do the settings that say where things are in the files.
    """
    if not (old and new):
        return []
    before, after = (json.loads(json.dumps(dict(encoding["settings"]))) for encoding in (old, new))
    for settings in (before, after):
        settings["transforms"] = fixed_transforms(settings)
        settings.pop("table", None)  # it may move; its content is in the data's digest
        settings.pop("text_encoding", None)  # what it changes shows in the classes
        settings.pop("seen_categories", None)  # they decide what is scored, and not the input
    return [
        f"data.{key} was {json.dumps(before[key])} and is {json.dumps(after[key])}"
        for key in before
        if key in after and before[key] != after[key]
        if of_reading or key not in READING_SETTINGS
    ]


def fixed_transforms(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those of an encoding's transforms that shape the input in scoring too."""
    return [
        part
        for part in settings["transforms"]
        if part["type"] in TRANSFORMS.entries and always_applies(TRANSFORMS.build(part))
    ]


def _build_parts(saved: dict[str, Any], trust: bool) -> None:
    try:
        if "encoder" in saved:
            saved["encoder"] = ENCODERS.build(saved["encoder"], trust)
        if "transforms" in saved:
            saved["transforms"] = [TRANSFORMS.build(part, trust) for part in saved["transforms"]]
    except (LookupError, TypeError) as error:
        raise DataError(f"the model's encoding cannot be read: {error!r}") from error


def _with_value(saved: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    part, _, name = key.partition(".")
    if not isinstance(saved.get(part), Mapping) or "." in name:
        raise ConfigError(f"unknown key 'data.{key}'; set the whole of data.{part}")
    return saved | {part: {**saved[part], name: value}}
