"""Scoring a saved model on data that is prepared as its training's was."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from pytorch_lightning import Trainer
from torch.utils.data import ConcatDataset

from sparselight import configs
from sparselight.datamodules import Scans
from sparselight.datamodules.encoding import KINDS, fingerprint, restore_settings
from sparselight.datamodules.files import FileDataModule
from sparselight.datamodules.layout import SPLITS

from ..callbacks import Confusion
from ..models.storage import Description, ModelFileError, load_model, read_model
from ..tasks import Autoencoding, Classification, Segmentation
from ..utils.errors import ConfigError
from ..utils.spelling import unknown
from . import folder as files
from .instantiate import checking, prepare

_NEVER_FROM_A_FILE = {"_target_", "path", "cache_dir"}


def saved_data(
    description: Description, kind: str | None, overrides: Mapping[str, Any], **split: Any
) -> FileDataModule:
    """The kind's packaged config, then what the model says, then the user's overrides."""
    encoding = description["encoding"] or {"kind": None, "settings": {"transforms": []}}
    kind = kind or encoding["kind"]
    if kind is None:
        raise ConfigError("the model does not say what it reads; add data=KIND")
    if kind not in KINDS:
        raise ConfigError(unknown("kind of data", kind, KINDS))
    packaged: Any = OmegaConf.to_container(configs.compose(f"data={_reader(kind)}").data)
    try:
        saved = (
            restore_settings(encoding) if _reader(encoding["kind"] or kind) == _reader(kind) else {}
        )
    except (LookupError, TypeError) as error:
        raise ModelFileError(f"the model's encoding cannot be read: {error!r}") from error
    if saved.get("encoder") is None:
        saved.pop("encoder", None)
    saved |= split | {"classes": description["classes"]}
    # These go in as values: a `_target_` among them would run code that the file names.
    values = {k: v for k, v in saved.items() if k in packaged.keys() - _NEVER_FROM_A_FILE}
    node = packaged | {"_target_": f"sparselight.datamodules.{KINDS[kind].__name__}", "path": None}
    make = prepare("data", node | dict(overrides))
    with checking("data"):
        data: FileDataModule = make(**{k: v for k, v in values.items() if k not in overrides})
    return data


def evaluate(
    path: Path,
    kind: str | None,
    overrides: Mapping[str, Any],
    split: str | None,
    output: Path | None,
    device: str,
    trust: bool,
) -> tuple[dict[str, float], str]:
    """The metrics, under `test/` whichever split it is, and words for what was scored."""
    if split not in (None, *SPLITS, "all"):
        raise ConfigError(unknown("split", split, (*SPLITS, "all")))
    if output and (output / files.CONFIG).exists():
        raise ConfigError(f"{output} holds a run, whose metrics this would replace")
    network, description = load_model(path, trust=trust), read_model(path)[1]
    data = saved_data(description, kind, overrides, val_fraction=0, test_fraction=0)
    drawn = (description["encoding"] or {}).get("split") or {}
    if drawn.get("fingerprint") == fingerprint(data):
        data = saved_data(description, kind, overrides, **drawn)

    parts: dict[str, Any] = dict(zip(SPLITS, data.splits, strict=False))
    split = split or ("test" if len(parts["test"]) else "all")
    samples: Any = ConcatDataset(list(parts.values())) if split == "all" else parts[split]
    if len(samples) == 0:
        raise ConfigError(f"the data has no {split} split; split=all scores all of it")
    supervised = Segmentation if isinstance(data, Scans) else Classification
    kind_of_task = Autoencoding if description["task"] == Autoencoding.name else supervised
    place = torch.device(device)
    with (
        tempfile.TemporaryDirectory() as unwanted,
        checking("the model does not fit the data"),
    ):
        trainer = Trainer(
            accelerator=place.type,
            devices=1 if place.index is None or place.type == "cpu" else [place.index],
            logger=False,
            callbacks=[Confusion(samples=0)],
            default_root_dir=output or unwanted,
            enable_checkpointing=False,
        )
        task = kind_of_task(network, classes=data.classes)
        (metrics,) = trainer.test(task, data.scoring_loader(samples, data.votes), verbose=False)
    which = "all of the data" if split == "all" else f"the {split} split"
    return dict(metrics), f"{which}: {len(samples):,} sample(s)"


def _reader(kind: str) -> str:
    return "strokes" if kind == "pendigits" else kind
