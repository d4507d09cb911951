"""Scoring a saved model on data that is prepared as its training's was."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from pytorch_lightning import Trainer
from torch import nn
from torch.utils.data import ConcatDataset

from sparselight import configs
from sparselight.datamodules import Scans
from sparselight.datamodules.encoding import KINDS, reader_of, restore_settings
from sparselight.datamodules.files import FileDataModule
from sparselight.datamodules.layout import SPLITS

from ..callbacks import Confusion
from ..models.storage import Description, ModelFileError, load_model, read_model
from ..tasks import Autoencoding, Classification, Segmentation
from ..tasks.task import Task
from ..utils.errors import ConfigError
from ..utils.ownership import claim
from ..utils.spelling import unknown
from . import folder as files
from .cluster import Cluster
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
    packaged: Any = OmegaConf.to_container(configs.compose(f"data={reader_of(kind)}").data)
    try:
        saved = (
            restore_settings(encoding)
            if reader_of(encoding["kind"] or kind) == reader_of(kind)
            else {}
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
    if output and files.is_run_config(output / files.CONFIG):
        raise ConfigError(f"{output} holds a run, whose metrics this would replace")
    with ExitStack() as held:
        folder = (output or Path(held.enter_context(tempfile.TemporaryDirectory()))).absolute()
        # Each task of a job that runs this scores everything, and they take turns to write.
        own = held.enter_context(claim(folder, files.SCORING, wait=True))
        written = [folder / files.METRICS, *files.confusion_tables(folder, "test")]
        own.check(written)
        network, description = load_model(path, trust=trust), read_model(path)[1]
        data, samples, which = _samples(description, kind, overrides, split)
        task = _saved_task(network, description, data)
        own.reserve(written)
        metrics = _score(task, data.scoring_loader(samples, data.votes), folder, device)
        files.write_metrics(folder / files.METRICS, metrics)
    return metrics, f"{which}: {len(samples):,} sample(s)"


def _samples(
    description: Description, kind: str | None, overrides: Mapping[str, Any], split: str | None
) -> tuple[FileDataModule, Sequence[Any], str]:
    data = saved_data(description, kind, overrides, val_fraction=0, test_fraction=0)
    drawn = (description["encoding"] or {}).get("split") or {}
    if drawn.get("fingerprint") == data.fingerprint:
        data = saved_data(description, kind, overrides, **drawn)

    parts: dict[str, Any] = dict(zip(SPLITS, data.splits, strict=False))
    split = split or ("test" if len(parts["test"]) else "all")
    samples: Any = ConcatDataset(list(parts.values())) if split == "all" else parts[split]
    if len(samples) == 0:
        raise ConfigError(f"the data has no {split} split; split=all scores all of it")
    which = "all of the data" if split == "all" else f"the {split} split"
    if not data.has_labels(samples):
        raise ConfigError(f"every label of {which} is ignored, so there is nothing to score")
    return data, samples, which


def _saved_task(network: nn.Module, description: Description, data: FileDataModule) -> Task:
    supervised = Segmentation if isinstance(data, Scans) else Classification
    kind = Autoencoding if description["task"] == Autoencoding.name else supervised
    settings = description["task_settings"]
    if settings is None and kind is Autoencoding:
        logging.getLogger("sparselight").warning(
            "The model does not say how its loss was weighted, so the default weights are used"
        )
    with checking("the model's task"):
        # A user's subclass may have saved settings of its own.
        known = kind(network).settings()
        taken = {key: value for key, value in (settings or {}).items() if key in known}
        return kind(network, classes=data.classes, **taken)


def _score(task: Task, loader: Any, folder: Path, device: str) -> dict[str, float]:
    place = torch.device(device)
    with Cluster().for_lightning() as environment:
        with checking("device"):
            trainer = Trainer(
                accelerator=place.type,
                devices=1 if place.index is None or place.type == "cpu" else [place.index],
                logger=False,
                callbacks=[Confusion(samples=0)],
                plugins=[environment],
                default_root_dir=folder,
                enable_checkpointing=False,
            )
        with checking("the model does not fit the data"):
            (metrics,) = trainer.test(task, loader, verbose=False)
    return dict(metrics)
