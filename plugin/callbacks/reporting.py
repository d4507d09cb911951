"""What the callbacks that show things have in common."""

import warnings
from collections.abc import Mapping
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from sparselight.datamodules.scans import ScanData
from sparselight.ops import SparseTensor

from ..models import description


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
    return description.class_names(module, getattr(trainer, "datamodule", None))


def note_lacking_outputs(callback: object, outputs: Any, wanted: str) -> None:
    """Warn of a step that returns no mapping. One with other keys is of another kind of task."""
    if not isinstance(outputs, Mapping):
        warnings.warn(
            f"{type(callback).__name__} has nothing to show: validation_step and test_step must "
            f'return {{"{wanted}": ..., "targets": ...}}',
            stacklevel=1,
        )


def label_map_of(trainer: Trainer) -> Mapping[str, str] | None:
    """Give the class of each value in the label field, if the data are scans that have a map."""
    data = getattr(trainer, "datamodule", None)
    return data.label_map if isinstance(data, ScanData) and data.label_map else None
