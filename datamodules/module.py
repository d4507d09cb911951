"""The LightningDataModule behind every kind of data."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from sparselight.ops.geometry import Size, whole_number

from .batches import Batch, Collate
from .encoders import Encoder
from .errors import DataError
from .samples import Array, Sample
from .transforms import Transform


class Splits(NamedTuple):
    """Samples, which may load lazily, and the names of their classes. A split may be empty."""

    train: Sequence[Sample]
    val: Sequence[Sample]
    test: Sequence[Sample]
    classes: list[str]


class PointDataModule(LightningDataModule):
    """Batches of the samples that a subclass's `load` gives.

    Args:
        encoder: puts the points on the grid.
        transforms: applied to training batches in order. Names let a config change one of them.
        batch_size: samples in a batch.
        num_workers: processes that prepare batches; with 0 the training process does.
        val_fraction: the share of the training samples that validate, if the data names none.
        split_seed: decides that draw, so that it stays put when the run's seed changes.
    """

    def __init__(
        self,
        *,
        encoder: Encoder,
        transforms: Mapping[str, Transform | None] | Sequence[Transform] | None = None,
        batch_size: int = 100,
        num_workers: int = 0,
        val_fraction: float = 0.1,
        split_seed: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        listed = transforms.values() if isinstance(transforms, Mapping) else transforms or ()
        self.transforms = [transform for transform in listed if transform is not None]
        self.batch_size = whole_number("batch_size", batch_size)
        self.num_workers = whole_number("num_workers", num_workers, least=0)
        self.val_fraction = checked_fraction("val_fraction", val_fraction)
        self.split_seed = whole_number("split_seed", split_seed, least=0)

    def load(self) -> Splits:
        raise NotImplementedError

    @cached_property
    def splits(self) -> Splits:
        return self.load()

    @property
    def classes(self) -> list[str]:
        return self.splits.classes

    @property
    def in_channels(self) -> int:
        return self._example.inputs.features.shape[1]

    @property
    def dim(self) -> int:
        return self._example.inputs.dim

    @property
    def spatial_size(self) -> Size | None:
        return self._example.inputs.spatial_size

    def train_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.splits.train, self.transforms, shuffle=True)

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        return self._loader(self.splits.val) if self.splits.val else []

    def test_dataloader(self) -> DataLoader[Any] | list[Any]:
        return self._loader(self.splits.test) if self.splits.test else []

    @cached_property
    def _example(self) -> Batch:
        return Collate(self.encoder)([self.splits.train[0]])

    def _loader(
        self, samples: Any, transforms: Sequence[Transform] = (), shuffle: bool = False
    ) -> DataLoader[Any]:
        return DataLoader(
            samples,
            self.batch_size,
            shuffle,
            num_workers=self.num_workers,
            collate_fn=Collate(self.encoder, transforms),
        )


def checked_fraction(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value < 1:
        raise DataError(f"{name} must be at least 0 and below 1, got {value!r}")
    return value


def stratified_draw(labels: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """The rows that stay and the rows drawn: `fraction` of each class, but never all of one."""
    generator = np.random.default_rng(seed)
    drawn = np.zeros(len(labels), bool)
    order = generator.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    owed = 0.0  # rounding is carried over, so that many small classes still give their share
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        owed += fraction * len(rows)
        count = max(0, min(round(owed), len(rows) - 1))
        drawn[rows[:count]] = True
        owed = min(owed - count, 1.0)
    return np.flatnonzero(~drawn), np.flatnonzero(drawn)
