"""A datamodule's way of preparing input, as plain values that name no code and no path."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

from . import encoders, transforms
from .errors import DataError
from .files import FileDataModule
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
        split |= data.patterns | {"fingerprint": fingerprint(data)}
    return {"kind": kind, "settings": settings, "split": split}


def restore_settings(encoding: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(encoding["settings"])
    settings["transforms"] = [_restored(part) for part in settings["transforms"]]
    if settings.get("encoder"):
        settings["encoder"] = _restored(settings["encoder"])
    return settings


def fingerprint(data: FileDataModule) -> str:
    """Tells whether a folder holds the files that a model was trained on, wherever it now is."""
    sources = [] if data.path is None else data.files
    listing = repr([(path.name, path.stat().st_size) for path in sources])
    return hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16]


def _plain(part: Any) -> dict[str, Any] | None:
    name = type(part).__name__
    return {"type": name, **dataclasses.asdict(part)} if _PARTS.get(name) is type(part) else None


def _restored(part: Mapping[str, Any]) -> Any:
    if part["type"] not in _PARTS:
        raise DataError(f"the model's encoding has the unknown part {part['type']!r}")
    return _PARTS[part["type"]](**{key: value for key, value in part.items() if key != "type"})
