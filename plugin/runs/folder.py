"""The files of a run."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path

from ..utils.files import write_bytes

CONFIG = "config.yaml"
METRICS = "metrics.json"
MODEL = "model.safetensors"
CHECKPOINTS = "checkpoints"
LAST = f"{CHECKPOINTS}/last.ckpt"

_WRITTEN = (CONFIG, METRICS, MODEL, CHECKPOINTS, "confusion", "events.out.tfevents.*")


def read_metrics(folder: Path) -> dict[str, float]:
    return dict(json.loads((folder / METRICS).read_bytes()))


def write_metrics(path: Path, metrics: Mapping[str, float]) -> None:
    write_bytes(path, json.dumps(metrics, indent=2).encode())


def set_aside(folder: Path) -> dict[Path, Path]:
    """Move what a run would overwrite into `earlier-N`, and say where each file went."""
    found = [path for pattern in _WRITTEN for path in folder.glob(pattern)]
    if not found:
        return {}
    names = (folder / f"earlier-{number}" for number in itertools.count(1))
    earlier = next(path for path in names if not path.exists())
    earlier.mkdir()
    return {path: path.rename(earlier / path.name) for path in found}
