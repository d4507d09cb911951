"""Scoring a model on data that numbers the same classes in another order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from sparselight.datamodules import TargetBatch
from sparselight.datamodules.core.targets import LABEL

from ..utils.errors import ConfigError


def in_models_order(loader: Any, classes: Sequence[str] | None, models: Sequence[str]) -> Any:
    """Give a loader whose labels number the model's classes, matched by their names.

    Classes that are only numbered, on either side, are matched by their numbers.
    """
    if not classes or list(classes) == list(models[: len(classes)]):
        return loader
    if strangers := [name for name in classes if name not in models]:
        if len(classes) <= len(models) and (_are_numbers(classes) or _are_numbers(models)):
            return loader
        raise ConfigError(
            f"the data has the class {strangers[0]!r}, which is not among the model's "
            f"{', '.join(models)[:200]}"
        )
    return _Renumbered(loader, [models.index(name) for name in classes])


def _are_numbers(names: Sequence[str]) -> bool:
    return list(names) == [str(number) for number in range(len(names))]


@dataclass
class _Renumbered:
    loader: Any
    numbers: list[int]

    def __iter__(self) -> Iterator[TargetBatch]:
        numbers = torch.tensor([*self.numbers, -1])  # the last serves the label -1
        for given in self.loader:
            batch = TargetBatch.of(given)
            label = batch.targets[LABEL]
            if label.values.numel() and label.values.max() >= len(self.numbers):
                raise ConfigError(f"a label is not among the data's {len(self.numbers)} classes")
            renumbered = replace(label, values=numbers[label.values.long()])
            yield batch._replace(targets=batch.targets | {LABEL: renumbered})
