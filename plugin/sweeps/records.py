"""A trial's `trial.json`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..utils.files import write_bytes
from .folder import RECORD
from .upgrade import upgrade_record

FORMAT_VERSION = 1


def read_record(folder: Path) -> dict[str, Any]:
    return upgrade_record(_stored(folder))


def write_record(folder: Path, varied: Mapping[str, str], status: str, **facts: Any) -> None:
    """`facts` are `monitor`, `error`, `seconds`, `start` and `without`. Earlier ones are kept."""
    record = {"format_version": FORMAT_VERSION, "varied": varied, "monitor": None, "seconds": 0.0}
    record |= _stored(folder) | {"status": status, "error": ""} | facts
    write_bytes(folder / RECORD, json.dumps(record, indent=2).encode(), overwrite=True)


def _stored(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
