"""The LightningDataModule behind every kind of data."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from sparselight.ops import SparseTensor
from sparselight.ops.geometry import Size, whole_number

from .batches import Collate, collate
from .encoders import Encoder
from .errors import DataError
from .loading import Batches, BatchPlanner, Order, unchanged
from .samples import Array, Sample
from .transforms import Transform


class Splits(NamedTuple):
    """Samples, which may load lazily, and the names of their classes. A split may be empty."""

    train: Sequence[Any]
    val: Sequence[Any]
    test: Sequence[Any]
    classes: list[str]


class PointDataModule(LightningDataModule):
    """Batches of the samples that a subclass's `load` gives.

    Args:
        encoder: puts a `Sample`'s points on the grid.
        transforms: applied to training batches in order. Names let a config change one of them.
        batch_size: samples in a batch, on each rank.
        max_sites: fill training batches up to this many sites instead.
        votes: test each sample this many times, through the training transforms, to vote.
        num_workers: processes that prepare batches; with 0 the training process does.
        val_fraction: the share of the training samples that validate, if the data names none.
        split_seed: decides that draw, so that it stays put when the run's seed changes.
    """

    def __init__(
        self,
        *,
        encoder: Encoder | None = None,
        transforms: Mapping[str, Any] | Sequence[Any] | None = None,
        batch_size: int = 100,
        max_sites: int | None = None,
        votes: int = 1,
        num_workers: int = 0,
        val_fraction: float = 0.1,
        split_seed: int = 0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        listed = transforms.values() if isinstance(transforms, Mapping) else transforms or ()
        self.transforms: list[Transform] = [entry for entry in listed if entry is not None]
        if wrong := [entry for entry in self.transforms if not callable(entry)]:
            raise DataError(f"a transform needs a _target_, got {wrong[0]!r}")
        self.batch_size = self.scoring_batch_size = whole_number("batch_size", batch_size)
        self.max_sites = max_sites and whole_number("max_sites", max_sites)
        self.votes = whole_number("votes", votes)
        self.num_workers = whole_number("num_workers", num_workers, least=0)
        self.val_fraction = checked_fraction("val_fraction", val_fraction)
        self.split_seed = whole_number("split_seed", split_seed, least=0)
        self._resumed_epoch = 0

    def load(self) -> Splits:
        raise NotImplementedError

    def collate_fn(self, augment: bool) -> Callable[[list[Any]], Any]:
        if self.encoder is None:
            return collate
        return Collate(self.encoder, self.transforms if augment else ())

    def has_labels(self, samples: Sequence[Any]) -> bool:
        """Whether a split has anything to learn from or to score. It stops at the first label."""
        return any(is_labelled(samples[row]) for row in range(len(samples)))

    def encoding_settings(self) -> dict[str, Any]:
        """The arguments that decide the network's input, with those found from the data."""
        return {"encoder": self.encoder, "transforms": self.transforms}

    def encoding(self) -> dict[str, Any]:
        """How to prepare more data alike, as plain values for a saved model. It has no paths."""
        from .encoding import describe_encoding

        return describe_encoding(self)

    @cached_property
    def splits(self) -> Splits:
        return self.load()

    @property
    def classes(self) -> list[str]:
        return self.splits.classes

    @property
    def in_channels(self) -> int:
        return describe(self._example).in_channels

    @property
    def dim(self) -> int:
        return describe(self._example).dim

    @property
    def spatial_size(self) -> Size | None:
        return describe(self._example).spatial_size

    def train_dataloader(self) -> DataLoader[Any]:
        samples = self.splits.train
        if len(samples) == 0:
            raise DataError("there are no training samples")
        budget = (self._sites, self.max_sites) if self.max_sites else (None, 0)
        planner = BatchPlanner(len(samples), self.batch_size, True, *budget)
        # Workers start on the first batches before Lightning says which epoch it resumes.
        planner.set_epoch(max(self._resumed_epoch, self.state_dict()["epoch"]))
        self._resumed_epoch = 0
        return self._loader(Batches(samples, self.collate_fn(True)), planner)

    def val_dataloader(self) -> DataLoader[Any] | list[Any]:
        return self.scoring_loader(self.splits.val) if len(self.splits.val) else []

    def test_dataloader(self) -> DataLoader[Any] | list[Any]:
        return self.scoring_loader(self.splits.test, self.votes) if len(self.splits.test) else []

    def scoring_loader(self, samples: Sequence[Any], votes: int = 1) -> DataLoader[Any]:
        planner = BatchPlanner(len(samples), self.scoring_batch_size, shuffle=False)
        return self._loader(Batches(samples, self.collate_fn(votes > 1), votes), planner)

    def state_dict(self) -> dict[str, Any]:
        progress: Any = self.trainer and self.trainer.fit_loop.epoch_progress.current
        return {"epoch": progress.processed if progress else 0}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._resumed_epoch = state_dict["epoch"]

    def _loader(self, batches: Batches, planner: BatchPlanner) -> DataLoader[Any]:
        return DataLoader(
            batches, None, sampler=planner, num_workers=self.num_workers, collate_fn=unchanged
        )

    def _alone(self, samples: Sequence[Any], row: int) -> Any:
        return Batches(samples, self.collate_fn(False))[Order([row], row, False)].inputs

    @cached_property
    def _example(self) -> Any:
        return self._alone(next(split for split in self.splits[:3] if len(split)), 0)

    @cached_property
    def _sites(self) -> Array:
        if not isinstance(self._example, SparseTensor):
            raise DataError("max_sites needs sparse data")
        rows = tqdm(range(len(self.splits.train)), "Counting sites", delay=1, leave=False)
        return np.array([len(self._alone(self.splits.train, row).coords) for row in rows])


class InputShape(NamedTuple):
    in_channels: int
    dim: int
    spatial_size: Size | None


def describe(inputs: SparseTensor | Tensor) -> InputShape:
    if isinstance(inputs, SparseTensor):
        return InputShape(inputs.features.shape[1], inputs.dim, inputs.spatial_size)
    return InputShape(inputs.shape[1], max(inputs.dim() - 2, 1), tuple(inputs.shape[2:]) or None)


def is_labelled(item: Any) -> bool:
    """Of a `Sample` or an `(inputs, label)` pair. Anything else is for its collate to judge."""
    if isinstance(item, tuple | list) and len(item) == 2:
        return bool(np.any(np.asarray(item[1]) != -1))
    return not isinstance(item, Sample) or bool(np.any(np.asarray(item.label) != -1))


class Subset(Sequence[Any]):
    def __init__(self, samples: Any, rows: Array) -> None:
        self.samples, self.rows = samples, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.samples[int(self.rows[index])]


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
