"""What the callbacks that show things have in common."""

from collections.abc import Iterator, Mapping
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor

from sparselight.datamodules.scans import ScanData
from sparselight.ops import SparseTensor


def writers(trainer: Trainer) -> Iterator[Any]:
    if trainer.is_global_zero:
        yield from (log.experiment for log in trainer.loggers if isinstance(log, TensorBoardLogger))


def show(trainer: Trainer, tag: str, picture: Tensor) -> None:
    for writer in writers(trainer):
        writer.add_image(tag, picture, trainer.global_step)


def split_of(trainer: Trainer) -> str:
    return "train" if trainer.training else "test" if trainer.testing else "val"


def is_due(trainer: Trainer, every_n_epochs: int) -> bool:
    """Every so many epochs of a fit and at its last, and whenever a model is only scored."""
    done = trainer.current_epoch + 1
    is_periodic = done % every_n_epochs == 0 or done == trainer.max_epochs
    return not trainer.sanity_checking and (trainer.state.fn != "fit" or is_periodic)


def inputs_of(batch: Any) -> SparseTensor | Tensor | None:
    """The first tensor of a batch."""
    while isinstance(batch, list | tuple | dict) and batch:
        batch = next(iter(batch.values() if isinstance(batch, dict) else batch))
    return batch if isinstance(batch, SparseTensor | Tensor) else None


def has_logits(outputs: Any) -> bool:
    """Whether a step's result has `logits`, and `targets` that give one class for each row."""
    if not (isinstance(outputs, Mapping) and {"logits", "targets"} <= outputs.keys()):
        return False
    return bool(outputs["logits"].shape != outputs["targets"].shape)


def class_names(trainer: Trainer, module: LightningModule) -> list[str] | None:
    for holder in (module, getattr(trainer, "datamodule", None)):
        if isinstance(names := getattr(holder, "classes", None), list | tuple):
            return [str(name) for name in names]
    return None


def label_map_of(trainer: Trainer) -> Mapping[str, str] | None:
    """Give the class of each value in the label field, if the data are scans that have a map."""
    data = getattr(trainer, "datamodule", None)
    return data.label_map if isinstance(data, ScanData) and data.label_map else None
