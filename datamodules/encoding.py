"""A datamodule's way of preparing input, as plain values that name no code and no path."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from . import encoders, transforms
from .errors import DataError
from .files import FileDataModule
from .image_transforms import CenterCrop, RandomCrop, ValueTransform
from .images import Images
from .module import PointDataModule
from .pendigits import Pendigits
from .scans import Scans
from .shapes import Shapes
from .strokes import Strokes

KINDS: dict[str, type[FileDataModule]] = {
    "pendigits": Pendigits,
    "strokes": Strokes,
    "images": Images,
    "shapes": Shapes,
    "scans": Scans,
}
_PARTS = {name: getattr(transforms, name) for name in transforms.__all__} | {
    part.__name__: part
    for part in (encoders.StrokeEncoder, encoders.ShapeEncoder, encoders.VoxelEncoder)
}


def describe_encoding(data: PointDataModule) -> dict[str, Any]:
    """A user's own encoder or transform is left out, since loading it would run their code."""
    kind = next((name for name, cls in KINDS.items() if type(data) is cls), None)
    settings = data.encoding_settings()
    settings["transforms"] = [part for part in map(_plain, settings["transforms"]) if part]
    if "encoder" in settings:
        settings["encoder"] = _plain(settings["encoder"])
        kind = kind if settings["encoder"] else None
    split = None
    if isinstance(data, FileDataModule) and kind:
        split = {
            name: getattr(data, name) for name in ("val_fraction", "test_fraction", "split_seed")
        }
        split |= data.patterns | {"fingerprint": data.fingerprint}
    return {"kind": kind, "settings": settings, "split": split}


def reader_of(kind: str) -> str:
    """Kinds with one reader prepare their input alike."""
    return "strokes" if kind == "pendigits" else kind


def input_differences(old: Mapping[str, Any] | None, new: Mapping[str, Any] | None) -> list[str]:
    """Words for each setting in which two encodings differ. Random transforms do not count."""
    if not (old and new):
        return []
    before, after = (json.loads(json.dumps(dict(encoding["settings"]))) for encoding in (old, new))
    for settings in (before, after):
        settings["transforms"] = [part for part in settings["transforms"] if always_applies(part)]
    return [
        f"data.{key} was {json.dumps(before[key])} and is {json.dumps(after[key])}"
        for key in before
        if key in after and before[key] != after[key]
    ]


def always_applies(part: Mapping[str, Any]) -> bool:
    """Whether a saved transform shapes the input in scoring too."""
    kinds = (ValueTransform, CenterCrop, RandomCrop)
    return issubclass(_PARTS.get(part["type"], object), kinds)


def as_config(part: Mapping[str, Any]) -> dict[str, Any]:
    """A saved encoder or transform as a config node. Only our own types can be named."""
    name = type(_restored(part)).__name__
    module = "sparselight.datamodules" + ".transforms" * (name in transforms.__all__)
    return {"_target_": f"{module}.{name}"} | {k: v for k, v in part.items() if k != "type"}


def restore_settings(encoding: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(encoding["settings"])
    settings["transforms"] = [_restored(part) for part in settings["transforms"]]
    if settings.get("encoder"):
        settings["encoder"] = _restored(settings["encoder"])
    return settings


def _plain(part: Any) -> dict[str, Any] | None:
    name = type(part).__name__
    return {"type": name, **dataclasses.asdict(part)} if _PARTS.get(name) is type(part) else None


def _restored(part: Mapping[str, Any]) -> Any:
    if part["type"] not in _PARTS:
        raise DataError(f"the model's encoding has the unknown part {part['type']!r}")
    return _PARTS[part["type"]](**{key: value for key, value in part.items() if key != "type"})
