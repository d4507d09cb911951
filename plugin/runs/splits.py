"""Which splits a datamodule has, and whether there is anything to learn or score in them."""

from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from pytorch_lightning.utilities.model_helpers import is_overridden

from sparselight.datamodules import DataError
from sparselight.datamodules.module import PointDataModule

from ..tasks import Autoencoding, Classification, Segmentation
from ..tasks.task import IGNORED
from .instantiate import checking

_CONSEQUENCES = {
    "train": "training split is ignored, so there is nothing to learn from",
    "val": "validation split is ignored, so no epoch could be told from another",
    "test": "test split is ignored, so there is nothing to score; test=false leaves it out",
}
# A user's own step may have no use for labels.
_STEPS_THAT_NEED_LABELS = [task.step for task in (Autoencoding, Classification, Segmentation)]


def has_split(data: LightningDataModule, split: str) -> bool:
    name = f"{split}_dataloader"
    if not is_overridden(name, data):
        return False
    with checking("data"):
        if split == "test":
            data.setup("test")
        loader = getattr(data, name)()
    return loader is not None and loader != []


def check_labels(task: LightningModule, data: LightningDataModule, splits: list[str]) -> None:
    if getattr(type(task), "step", None) not in _STEPS_THAT_NEED_LABELS:
        return
    for split in splits:
        with checking("data"), torch.random.fork_rng(devices=[]):
            is_empty = has_split(data, split) and not _has_labels(data, split)
        if is_empty:
            raise DataError(f"every label of the {_CONSEQUENCES[split]}")


def _has_labels(data: LightningDataModule, split: str) -> bool:
    if isinstance(data, PointDataModule):
        return data.has_labels(getattr(data.splits, split))
    loaders: Any = getattr(data, f"{split}_dataloader")()
    loaders = loaders if isinstance(loaders, list | tuple) else [loaders]
    return any((batch[1] != IGNORED).any() for loader in loaders for batch in loader)
