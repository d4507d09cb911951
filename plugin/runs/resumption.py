"""Going on from a checkpoint, with the data and the network that it was made with."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule

from sparselight.datamodules.encoders import is_auto
from sparselight.datamodules.encoding import input_differences

from ..models import checkpoints
from ..tasks import DataView
from ..utils.errors import ConfigError
from . import folder as files
from .assemble import content_digest, encoding_of
from .config import RunConfig, value_at
from .hydra_adapter import read_config

_CHOOSE_THE_SAMPLES = (
    "path",
    "train",
    "val",
    "test",
    "val_fraction",
    "test_fraction",
    "split_seed",
    "folds",
    "fold",
    "table",
)


@dataclass(frozen=True)
class Resumption:
    """A run's last checkpoint.

    Attributes:
        path: of the checkpoint.
        note: what it says about its task and data.
        shapes: of its weights.
        earlier: the run's saved config.
    """

    path: Path
    note: dict[str, Any]
    shapes: dict[str, torch.Size]
    earlier: RunConfig

    @staticmethod
    def of(config: RunConfig) -> "Resumption | None":
        if not config.resume:
            return None
        path, saved = Path(config.resume, files.LAST), Path(config.resume, files.CONFIG)
        if not path.exists():
            if saved.exists():
                _warn("No epoch is saved yet; starting at the first")
            return None
        checkpoint = checkpoints.read_checkpoint(path)  # refuses a broken or newer file in a line
        earlier = read_config(saved) if saved.exists() else config
        note = checkpoint.get(checkpoints.KEY, {})
        return Resumption(path, note, _shapes(checkpoint["state_dict"]), earlier)

    def with_recorded_inputs(self, config: RunConfig) -> RunConfig:
        """What the run once found from its data is not looked for again."""
        recorded = (self.note.get("encoding") or {}).get("settings", {})
        data = config.data
        if is_auto(data.get("features")) and "features" in recorded:
            data = data | {"features": recorded["features"]}
        if is_auto(value_at(data, ["encoder", "voxel_size"])):
            size = value_at(recorded, ["encoder", "voxel_size"]) or "auto"
            data = data | {"encoder": data["encoder"] | {"voxel_size": size}}
        open_keys = [
            key for key in data if data[key] is None and self.earlier.data.get(key) is None
        ]
        if "data_digest" not in self.note and {"feature_mean", "feature_std"} & set(open_keys):
            # Runs of that age used neither of the two unless both were given.
            open_keys += ["feature_mean", "feature_std"]
        if (data.get("features") or None) != (recorded.get("features") or None):
            open_keys = []  # they would not fit, and `check_data` names the change
        pinned = {key: recorded[key] for key in open_keys if recorded.get(key) is not None}
        return replace(config, data=data | pinned, model=None)

    def check_data(self, config: RunConfig, data: LightningDataModule) -> None:
        before, now = self.note.get("classes"), DataView(data).classes
        if before and now and before != now:
            self._refuse(_class_change(before, now))
        encoding = encoding_of(data)
        if differences := input_differences(self.note.get("encoding"), encoding):
            self._refuse("; ".join(differences))

        if any(_choice(config, key) != _choice(self.earlier, key) for key in _CHOOSE_THE_SAMPLES):
            has_moved = _choice(config, "path") != _choice(self.earlier, "path")
            if not has_moved or self._files_differ(data, encoding):
                _warn(
                    "The run goes on with other data or splits, so it may be scored on samples "
                    "that it has trained on"
                )
        elif self._files_differ(data, encoding):
            self._refuse(f"files in {config.data.get('path')} were edited, added or removed")

    def check_task(self, config: RunConfig, task: LightningModule) -> None:
        shapes = _shapes(task.state_dict())
        if wrong := [k for k in shapes | self.shapes if shapes.get(k) != self.shapes.get(k)]:
            self._refuse(f"the network is another, first at {wrong[0]}")
        for part in ("optimizer", "scheduler"):
            before, now = getattr(self.earlier, part), getattr(config, part)
            if before and now and before.get("_target_") != now.get("_target_"):
                self._refuse(f"the {part} was {before['_target_']} and is {now['_target_']}")
        if config.recipe != self.earlier.recipe:
            self._refuse("freeze or recipe is another")
        if config.optimizer != self.earlier.optimizer:
            _warn("A resumed run keeps the checkpoint's optimizer settings; model= starts afresh")

    def _files_differ(self, data: LightningDataModule, encoding: Any) -> bool:
        if "data_digest" in self.note:
            return bool(self.note["data_digest"] != content_digest(data))
        before, now = (
            ((e or {}).get("split") or {}) for e in (self.note.get("encoding"), encoding)
        )
        return "fingerprint" in before and before["fingerprint"] != now.get("fingerprint")

    def _refuse(self, change: str) -> None:
        run = self.path.parent.parent
        raise ConfigError(
            f"cannot resume {run}: {change}. Put back what it was trained with, or start a new run "
            f"with model={run / files.MODEL}"
        )


def _choice(config: RunConfig, key: str) -> Any:
    value = config.data.get(key)
    return os.path.realpath(value) if key == "path" and isinstance(value, str) else value


def _shapes(state: dict[str, Any]) -> dict[str, torch.Size]:
    tensors = {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}
    return {
        checkpoints.uncompiled_name(key): tensor.shape
        for key, tensor in tensors.items()
        if not torch.nn.parameter.is_lazy(tensor)
    }


def _class_change(before: list[str], now: list[str]) -> str:
    changes = {"gone": set(before) - set(now), "new": set(now) - set(before)}
    parts = [
        f"{what}: {', '.join(map(repr, sorted(names)))[:200]}"
        for what, names in changes.items()
        if names
    ]
    return f"the classes have changed ({'; '.join(parts) or 'their order'})"


def _warn(message: str) -> None:
    logging.getLogger("sparselight").warning(message)
