"""Going on from a checkpoint, with the data and the network that it was made with."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch
from pytorch_lightning import LightningDataModule, LightningModule

from sparselight.datamodules import FileData
from sparselight.datamodules.encoders.grid import is_auto
from sparselight.datamodules.encoders.size_feature import with_recorded_size_scale
from sparselight.datamodules.encoding import input_differences
from sparselight.datamodules.lightning import kind_of
from sparselight.datamodules.reading.frames import first_turned
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.sources.folder_structure import SPLITS
from sparselight.datamodules.sources.splitter import Splitter
from sparselight.datamodules.splits.division import for_training
from sparselight.datamodules.splits.record import SplitRecord
from sparselight.datamodules.stored_splits import DRAWN_BY, divided_as_then, is_without_record

from ..models import checkpoints
from ..models.description import encoding_of
from ..models.state_keys import uncompiled_name
from ..tasks import DataView
from ..utils.errors import ConfigError, warn
from .config import RunConfig, flatten, value_at
from .folder import files
from .hydra_adapter import read_config
from .parts import content_digest

_CHOOSE_THE_SPLITS = (*SPLITS, *DRAWN_BY, "table", "together")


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
                warn("No epoch is saved yet; starting at the first")
            return None
        checkpoint = checkpoints.read_checkpoint(path)  # refuses a broken or newer file in a line
        earlier = read_config(saved) if saved.exists() else config
        note = checkpoint.get(checkpoints.KEY, {})
        return Resumption(path, note, _shapes(checkpoint["state_dict"]), earlier)

    def with_recorded_inputs(self, config: RunConfig) -> RunConfig:
        """What the run once found from its data is not looked for again."""
        recorded, data = self._recorded_settings, config.data
        if is_auto(data.get("features")) and "features" in recorded:
            data = data | {"features": recorded["features"]}
        if is_auto(value_at(data, ["encoder", "voxel_size"])):
            size = value_at(recorded, ["encoder", "voxel_size"]) or "auto"
            data = data | {"encoder": data["encoder"] | {"voxel_size": size}}
        open_keys = [
            key for key in data if data[key] is None and self.earlier.data.get(key) is None
        ]
        # A setting that is newer than the run's config has the value that its upgrade gave.
        open_keys += {"pixel_range"} & (recorded.keys() - data.keys())
        if (data.get("features") or None) != (recorded.get("features") or None):
            open_keys = []  # they would not fit, and `check_data` names the change
        pinned = {key: recorded[key] for key in open_keys if recorded.get(key) is not None}
        return replace(config, data=data | pinned, model=None)

    def keep_splits(self, config: RunConfig, data: LightningDataModule) -> None:
        """Have data that is not yet loaded follow the checkpoint's record of its splits."""
        kind, encoding, classes = kind_of(data), self.note.get("encoding"), self.note.get("classes")
        if not isinstance(kind, FileData):
            return
        if isinstance(kind, ScanData) and "0" in (classes or ()) and not kind.label_map:
            kind.given_classes = kind.given_classes or classes  # or LAS's code 0 would be no label
        record = None
        if is_without_record(encoding):
            then = divided_as_then(kind, encoding, classes)
            digest = then and then.content_digest()
            if then is None or self.note.get("data_digest", digest) != digest:
                self._refuse(_other_files(config))
            record = then.splitter.record
        elif encoding and encoding.get("samples"):
            record = SplitRecord.from_plain(encoding["samples"])
        if record:
            rule = partial(for_training, record, is_same_run=not self._has_other_splits(config))
            kind.splitter = Splitter(rule, record, keep_files=not self._has_other_splits(config))

    def check_data(self, config: RunConfig, data: LightningDataModule) -> None:
        before, now = self.note.get("classes"), DataView(data).classes
        if before and now and before != now:
            self._refuse(_class_change(before, now))
        if kind := kind_of(data):
            kind.encoder = with_recorded_size_scale(kind.encoder, self.note.get("encoding"))
        encoding = encoding_of(data)
        if differences := input_differences(self.note.get("encoding"), encoding):
            self._refuse("; ".join(differences))

        if _sources_of(config) != _sources_of(self.earlier):
            self._refuse("data.sources differs in more than paths and weights")

        lacks_crs = "crs" not in self._recorded_settings
        if isinstance(kind, ScanData) and lacks_crs and first_turned(kind.index.facts):
            self._refuse("it has learned coordinates as they are written; add data.crs=false")

        has_record = isinstance(kind, FileData) and kind.splitter.record is not None
        has_moved = _real_path(config) != _real_path(self.earlier)
        if self._has_other_splits(config) and not has_record:
            self._refuse("other splits could score it on samples that it has trained on")
        is_users_choice = has_record and (has_moved or self._has_other_splits(config))
        if self._files_differ(data) and not is_users_choice:
            self._refuse(_other_files(config))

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
            warn("A resumed run keeps the checkpoint's optimizer settings; model= starts afresh")

    @property
    def _recorded_settings(self) -> dict[str, Any]:
        return dict((self.note.get("encoding") or {}).get("settings") or {})

    def _has_other_splits(self, config: RunConfig) -> bool:
        return any(config.data.get(key) != self.earlier.data.get(key) for key in _CHOOSE_THE_SPLITS)

    def _files_differ(self, data: LightningDataModule) -> bool:
        """Those of a run without a record have been compared already, as that run listed them."""
        if is_without_record(self.note.get("encoding")) or "data_digest" not in self.note:
            return False
        return bool(self.note["data_digest"] != content_digest(data))

    def _refuse(self, change: str) -> NoReturn:
        run = self.path.parent.parent
        raise ConfigError(
            f"cannot resume {run}: {change}. Put back what it was trained with, or start a new run "
            f"with model={run / files.MODEL}"
        )


def _real_path(config: RunConfig) -> Any:
    path = config.data.get("path")
    return os.path.realpath(path) if isinstance(path, str) else path


def _sources_of(config: RunConfig) -> dict[str, Any]:
    """Give the settings of a mix's sources that decide their labels and splits."""
    sources = config.data.get("sources")
    settings = flatten(sources if isinstance(sources, dict) else {})
    may_change = (".path", ".weight", ".cache_dir")
    return {key: value for key, value in settings if not key.endswith(may_change)}


def _other_files(config: RunConfig) -> str:
    return f"files in {config.data.get('path') or 'data.sources'} were edited, added or removed"


def _shapes(state: dict[str, Any]) -> dict[str, torch.Size]:
    tensors = {key: value for key, value in state.items() if isinstance(value, torch.Tensor)}
    return {
        uncompiled_name(key): tensor.shape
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
