"""What a task may ask of its data before training, whoever wrote the datamodule."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from pytorch_lightning import LightningDataModule

from sparselight.datamodules import Target, TargetBatch
from sparselight.datamodules.lightning import kind_of


class DataView:
    """A datamodule's classes, first batch and targets. Asking leaves the random state as it was.

    Args:
        datamodule: one that has been set up.
    """

    def __init__(self, datamodule: LightningDataModule) -> None:
        self.datamodule = datamodule

    @property
    def classes(self) -> list[str] | None:
        """The names of the classes, from the datamodule's `classes` or `num_classes`."""
        data = self.datamodule
        classes = getattr(data, "classes", None) or getattr(data, "num_classes", None)
        if not classes:
            return None
        return [str(name) for name in (range(classes) if isinstance(classes, int) else classes)]

    @cached_property
    def example(self) -> Any:
        """A training batch, or None if there is none."""
        kind = kind_of(self.datamodule)
        with torch.random.fork_rng(devices=[]):
            loader = kind.training_loader() if kind else self.datamodule.train_dataloader()
            return next(iter(loader), None)

    def targets(self, split: str = "train") -> Iterator[dict[str, Target]]:
        """All of a split's targets, part by part, with their values as NumPy rows.

        Args:
            split: `train`, `val` or `test`.
        """
        parts = self._targets(split)
        while True:
            with torch.random.fork_rng(devices=[]):
                part = next(parts, None)
            if part is None:
                return
            yield part

    def _targets(self, split: str) -> Iterator[dict[str, Target]]:
        if kind := kind_of(self.datamodule):
            for targets in kind.targets_in(getattr(kind.splits, split)):
                yield {name: replace(t, values=t.as_rows()) for name, t in targets.items()}
            return
        loaders: Any = getattr(self.datamodule, f"{split}_dataloader")()
        for loader in loaders if isinstance(loaders, list | tuple) else [loaders]:
            for batch in loader:
                named = TargetBatch.of(batch).targets
                yield {name: replace(t, values=t.values.numpy()) for name, t in named.items()}
