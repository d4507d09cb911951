"""Which splits a run has, and whether there is anything to learn or score in them."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden

from sparselight.datamodules import Classes, DataError, FileData
from sparselight.datamodules.lightning import kind_of
from sparselight.datamodules.sources.splitter import Splitter
from sparselight.datamodules.splits.division import for_training
from sparselight.datamodules.stored_splits import recorded_splits
from sparselight.ops import SparseTensor

from ..callbacks.reporting import inputs_of
from ..models.storage import read_model
from ..tasks import DataView, InstanceSegmentation, Supervised, Task
from ..utils.errors import checking
from .config import RunConfig

_CONSEQUENCES = {
    "train": "training split is ignored, so there is nothing to learn from",
    "val": "validation split is ignored, so no epoch could be told from another",
    "test": "test split is ignored, so there is nothing to score; test=false leaves it out",
}


def keep_models_splits(config: RunConfig, data: LightningDataModule) -> None:
    """Have a run that starts from a model hold out nothing that the model has trained on."""
    kind = kind_of(data)
    if config.model and isinstance(kind, FileData):
        description = read_model(Path(config.model))[1]
        if record := recorded_splits(kind, description["encoding"], description["classes"]):
            kind.splitter = Splitter(partial(for_training, record), record)


def has_split(data: LightningDataModule, split: str) -> bool:
    name = f"{split}_dataloader"
    if not is_overridden(name, data):
        return False
    with checking("data"), torch.random.fork_rng(devices=[]):
        if split == "test":
            data.setup("test")
        loader = getattr(data, name)()
    return loader is not None and loader != []


def check_labels(task: LightningModule, data: LightningDataModule, splits: list[str]) -> None:
    for split in splits:
        with checking("data"):
            is_empty = has_split(data, split) and not has_targets(task, data, split)
        if is_empty:
            raise DataError(f"every label of the {_CONSEQUENCES[split]}")
    if isinstance(task, InstanceSegmentation):  # which has objects to learn, even in one class
        if (kind := kind_of(data)) and len(kind.classes) > 1:
            with checking("data"):
                kind.check_classes()
    elif isinstance(task, Supervised) and _has_our_step(task):
        with checking("data"):
            _check_targets_vary(task, data)


def check_inputs(data: LightningDataModule) -> None:
    """Refuse training data without a site. It stops at the first batch that has one."""
    if (kind := kind_of(data)) is None:
        return
    with checking("data"), torch.random.fork_rng(devices=[]):
        inputs = map(inputs_of, kind.training_loader())
        has_sites = any(not isinstance(x, SparseTensor) or len(x.coords) for x in inputs)
    if not has_sites:
        raise DataError(
            "no training sample has a site, so there is nothing to learn from; "
            "`sparselight inspect` shows what is read"
        )


def _check_targets_vary(task: Supervised, data: LightningDataModule) -> None:
    """Refuse one class, or one value of every target. It stops at the second that it meets."""
    low = high = np.array(np.nan)
    for part in DataView(data).targets("train"):
        target = task.target_in(part)
        if isinstance(target, Classes) and (kind := kind_of(data)) and kind.classes:
            kind.check_classes()
            return
        values = np.where(target.known(), target.values, np.nan).astype(np.float64)
        low = np.fmin(low, np.fmin.reduce(values, initial=np.nan))
        high = np.fmax(high, np.fmax.reduce(values, initial=np.nan))
        if np.any(low < high):
            return
    value = ", ".join(f"{number:g}" for number in np.ravel(low))
    raise DataError(f"every training target is {value}, so there is nothing to learn")


def _has_our_step(task: Task) -> bool:
    return type(task).step.__module__.startswith("sparselight.")


def has_targets(task: LightningModule, data: LightningDataModule, split: str) -> bool:
    """It stops at the first target that counts. A user's own step may have no use for any."""
    if not (isinstance(task, Task) and _has_our_step(task)):
        return True
    parts = DataView(data).targets(split)
    return any(map(task.learns_from, parts))
