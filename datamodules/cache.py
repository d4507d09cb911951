"""Parsed files on disk, from which single samples load without the rest."""

import hashlib
import json
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from .errors import note
from .samples import Array

_VERSION = 1  # raise it when a reader's results change


class Record(NamedTuple):
    """One sample as its file gives it. The records of a file have the same keys."""

    arrays: dict[str, Array]
    label: str | None = None
    split: str | None = None


class Parsed(NamedTuple):
    records: Sequence[Record]
    facts: dict[str, Any]  # what the index needs to know, such as the count of dropped points


class Entry(NamedTuple):
    """A parsed file in the cache."""

    location: str
    stamp: str
    labels: list[str | None]
    splits: list[str | None]
    facts: dict[str, Any]

    def arrays(self, row: int) -> dict[str, Array]:
        file, index = _open(self.location, self.stamp)
        arrays = {}
        for key, table in index.items():
            start, *shape = table[row].tolist()
            flat = file.get_slice(key)[start : start + max(math.prod(shape), 1)]
            arrays[key] = flat[: math.prod(shape)].reshape(shape)
        return arrays


def default_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "sparselight", "data")


def cached(
    folder: Path, files: Sequence[Path], settings: Any, parse: Callable[[], Parsed]
) -> Entry:
    """The entry of `files[0]`, parsed again if any of the files or the settings changed."""
    identity = repr((_VERSION, str(files[0].resolve()), settings))
    name = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32] + ".safetensors"
    stats = [path.stat() for path in files]
    stamp = repr([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
    if entry := _look_up(folder / name, stamp):
        return entry
    data = _serialise(parse(), stamp)
    try:
        location = _store(folder / name, data)
    except OSError:
        location = _store(Path(_spare_folder(folder).name, name), data)
    entry = _look_up(location, stamp)
    assert entry is not None
    return entry


def _look_up(location: Path, stamp: str) -> Entry | None:
    try:
        with safe_open(location, "numpy") as file:
            entry = Entry(str(location), **json.loads(file.metadata()["entry"]))
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        return None
    return entry if entry.stamp == stamp else None


def _serialise(parsed: Parsed, stamp: str) -> bytes:
    records, tensors = parsed.records, {}
    for key in records[0].arrays if records else ():
        arrays = [record.arrays[key] for record in records]
        starts = np.cumsum([0, *(array.size for array in arrays[:-1])])
        # One spare element, since an empty slice cannot be read.
        tensors[key] = np.concatenate([*(a.ravel() for a in arrays), np.zeros(1, arrays[0].dtype)])
        tensors[f"{key}.index"] = np.column_stack([starts, [array.shape for array in arrays]])
    labels, splits = [record.label for record in records], [record.split for record in records]
    entry = {"stamp": stamp, "labels": labels, "splits": splits, "facts": parsed.facts}
    return save(
        {k: np.ascontiguousarray(v) for k, v in tensors.items()}, {"entry": json.dumps(entry)}
    )


def _store(location: Path, data: bytes) -> Path:
    location.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=location.parent) as folder:
        Path(folder, "entry").write_bytes(data)
        Path(folder, "entry").replace(location)
    return location


@cache
def _spare_folder(wanted: Path) -> tempfile.TemporaryDirectory[str]:
    note(f"Cannot write to {wanted}, so parsed files last for this run only; set data.cache_dir")
    return tempfile.TemporaryDirectory(prefix="sparselight-")


@lru_cache(maxsize=512)
def _open(location: str, stamp: str) -> tuple[Any, dict[str, Array]]:
    file = safe_open(location, "numpy")
    keys = [key for key in file.offset_keys() if not key.endswith(".index")]
    return file, {key: file.get_tensor(f"{key}.index") for key in keys}
