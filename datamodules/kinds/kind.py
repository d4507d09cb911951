"""The base of every kind of data: its samples, their preparation and their batches.

Nothing here needs Lightning, so a `Predictor` prepares its input with the code that training used.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader
from tqdm import tqdm

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import Size, whole_number
from sparselight.utils.containers import with_plain_arguments
from sparselight.utils.registry import Registry, users_arguments

from ..batching.balance import class_rarities
from ..batching.collating import BatchMaker, Collate, join_pairs
from ..batching.loading import Batches, BatchPlanner, Order
from ..batching.packing import Packer
from ..core.errors import DataError, note
from ..core.registries import ENCODERS, TRANSFORMS
from ..core.samples import Array, Sample, targets_of
from ..core.targets import LABEL, Target, as_classes
from ..encoders.grid import Encoder, is_auto
from ..encoders.size_feature import with_size_scale
from ..sources.parallel import unchanged
from ..splits.splitting import Splits, Subset, checked_fraction, fold_draw
from ..transforms.points import Transform, always_applies
from .inputs import Input, as_array, as_points, shape_of

_SCORING_WORKERS = 2  # at most, for `auto`: each may hold several large tiles


class DataKind:
    """A kind of data. A subclass defines `load`; one that reads files starts from `FileData`.

    Args:
        encoder: puts a `Sample`'s points on the grid. `{type: NAME, ...}` names a registered one.
        transforms: applied to training batches in order, and named like the encoder. Keys let a
            config change one of them.
        batch_size: samples in a batch, on each rank.
        max_sites: fill training batches up to this many sites instead.
        votes: test each sample this many times, through the training transforms, to vote.
        num_workers: processes that prepare batches; with 0 the training process does. `auto`
            chooses from the cores and the Trainer's device, and changes no result.
        val_fraction: the share of the training samples that validate, if the data names none.
        split_seed: decides that draw, so that it stays put when the run's seed changes.
        folds: cross-validate: divide the training and validation samples into so many parts.
        fold: the part that validates, from 0.
        balance: draw an epoch's samples so that each class comes equally often.

    >>> from sparselight.datamodules import VoxelEncoder
    >>> class Dots(DataKind):
    ...     def load(self):
    ...         samples = [Sample(np.eye(3) * n, label=n % 2) for n in range(6)]
    ...         return Splits(samples[:4], samples[4:], [], ["even", "odd"])
    >>> data = Dots(encoder=VoxelEncoder(), batch_size=4)
    >>> data.in_channels, next(iter(data.training_loader())).targets.shape
    (1, torch.Size([4]))
    """

    kind_name: ClassVar[str | None] = None  # `register_data` sets it
    # Whether its labels are for points. The model of a plain LightningModule does not say.
    labels_points: ClassVar[bool] = False
    # Whether `load` has taken `folds` into account.
    loads_folds: ClassVar[bool] = False
    # Whether its samples are the same in a forked process. A user's may hold state or open files.
    _forks_safely: ClassVar[bool] = False

    @with_plain_arguments
    def __init__(
        self,
        *,
        encoder: Encoder | Mapping[str, Any] | None = None,
        transforms: Mapping[str, Any] | Sequence[Any] | None = None,
        batch_size: int = 100,
        max_sites: int | None = None,
        votes: int = 1,
        num_workers: int | str = "auto",
        val_fraction: float = 0.1,
        split_seed: int = 0,
        folds: int | None = None,
        fold: int | None = None,
        balance: bool = False,
    ) -> None:
        super().__init__()
        self.encoder: Encoder | None = _built(ENCODERS, encoder)
        listed = transforms.values() if isinstance(transforms, Mapping) else transforms or ()
        self.transforms: list[Transform] = [
            _built(TRANSFORMS, entry) for entry in listed if entry is not None
        ]
        if wrong := [entry for entry in self.transforms if not callable(entry)]:
            raise DataError(f"a transform needs a _target_ or a type, got {wrong[0]!r}")
        self.batch_size = self.scoring_batch_size = whole_number("batch_size", batch_size)
        self.max_sites = max_sites and whole_number("max_sites", max_sites)
        self.votes = whole_number("votes", votes)
        self.num_workers = num_workers if is_auto(num_workers) else _checked_workers(num_workers)
        self.val_fraction = checked_fraction("val_fraction", val_fraction)
        self.split_seed = whole_number("split_seed", split_seed, least=0)
        self.folds, self.fold, self.balance = folds, fold, balance
        if folds is not None and fold is None:
            raise DataError(
                f"data.folds={folds} needs the one that validates, as in data.fold=0. "
                f"For all of them, add: -m 'data.fold=range({folds})'"
            )
        if fold is not None:
            if folds is None:
                raise DataError(f"data.fold={fold} needs their number, as in data.folds=5")
            whole_number("fold", fold, 0, whole_number("folds", folds, least=2) - 1)
        if balance and max_sites:
            raise DataError("data.balance draws batches of batch_size; leave out data.max_sites")

    # The samples.

    def load(self) -> Splits:
        """The samples of each split. It is called once."""
        raise NotImplementedError

    @cached_property
    def splits(self) -> Splits:
        """What `load` gives, with the chosen fold as the validation split."""
        splits = self.load()
        self.encoder = with_size_scale(self.encoder, splits.train)
        if self.folds is None or self.fold is None or self.loads_folds:
            return splits
        parts: Any = [splits.train, splits.val]
        pool: Any = ConcatDataset(parts)
        labels = [targets[LABEL] for targets in self.targets_in(pool)]
        classes = [-1 if label.per_point else label.values for label in labels]
        kept, drawn = fold_draw(as_classes(classes), self.folds, self.fold, self.split_seed)
        return splits._replace(train=Subset(pool, kept), val=Subset(pool, drawn))

    @property
    def classes(self) -> list[str]:
        """The names of the classes; empty if the data has none."""
        return self.splits.classes

    @cached_property
    def num_classes(self) -> int:
        """The number of classes."""
        return len(self.classes)

    def targets_in(self, samples: Sequence[Any]) -> Iterator[dict[str, Target]]:
        """Each sample's targets, with its label among them.

        Args:
            samples: one of the splits.
        """
        return (targets_of(samples[row]) for row in range(len(samples)))

    def check_classes(self) -> None:
        """Refuse training data of one class, and name the classes that a split lacks."""
        if not self.classes or not (trained := self._found_classes("train")):
            return
        if len(trained) == 1:
            (name,) = trained
            raise DataError(
                f"all of the training data has the class {name!r}, so there is nothing to learn; "
                + self._advice_on_one_class(name)
            )
        if absent := [name for name in self.classes if name not in trained]:
            listed = ", ".join(absent)[:200]
            note(f"The training split has none of these classes, so they are not learned: {listed}")
        validated = self._found_classes("val") if len(self.splits.val) else trained
        if absent := [name for name in self.classes if name in trained - validated]:
            note(
                "The validation split has none of these classes, so the best epoch is chosen "
                f"without them: {', '.join(absent)[:200]}"
            )

    def _found_classes(self, split: str) -> set[str]:
        """The classes that occur in a split. Reading stops once all have."""
        classes, found = self.classes, set[str]()
        for targets in self.targets_in(getattr(self.splits, split)):
            labels = np.unique(targets[LABEL].as_rows()).tolist()
            found.update(classes[label] for label in labels if 0 <= label < len(classes))
            if len(found) == len(classes):
                break
        return found

    def _advice_on_one_class(self, name: str) -> str:
        return "it needs samples of at least two classes"

    def content_digest(self) -> str | None:
        """Changes when the data does, so that a run is not resumed on other data. May be None."""
        return None

    # Their preparation.

    def batch_maker(self, augment: bool = False, vote: int | None = None) -> BatchMaker:
        """The function from a list of samples to their batch.

        Args:
            augment: apply the training transforms, and not only those that always apply.
            vote: as for `Collate`.
        """
        if self.encoder is None:
            return join_pairs
        transforms = [t for t in self.transforms if augment or always_applies(t)]
        return Collate(self.encoder, transforms, vote).on_grid

    def voting_makers(self, votes: int) -> list[BatchMaker]:
        """A batch maker for each vote. A single vote is the sample as it is.

        Args:
            votes: how many.
        """
        if whole_number("votes", votes) == 1:
            return [self.batch_maker()]
        if not self.transforms:
            note("The data has no transforms, so all of its votes are alike")
        return [self.batch_maker(True, vote) for vote in range(votes)]

    def encoding_settings(self) -> dict[str, Any]:
        """The arguments that decide the network's input, with those found from the data."""
        return {"encoder": self.encoder, "transforms": self.transforms, **users_arguments(self)}

    def split_settings(self) -> dict[str, Any]:
        """The arguments that decide which samples are in which split."""
        names = ("val_fraction", "split_seed", "folds", "fold")
        return {name: getattr(self, name) for name in names}

    def encoding(self) -> dict[str, Any]:
        """How to prepare more data alike, as plain values for a saved model. It has no paths.

        A part that is not registered is left out, since loading it would run code that a file
        names. If the input depends on such a part, the encoding does not claim to be whole.
        """
        settings = self.encoding_settings()
        unknown = [t for t in settings["transforms"] if TRANSFORMS.describe(t) is None]
        lacking = [transform for transform in unknown if always_applies(transform)]
        settings["transforms"] = list(
            filter(None, map(TRANSFORMS.describe, settings["transforms"]))
        )
        if encoder := settings.get("encoder"):
            settings["encoder"] = ENCODERS.describe(encoder)
            lacking += [] if settings["encoder"] else [encoder]
        return {
            "kind": None if lacking else vars(type(self)).get("kind_name"),
            "settings": settings,
            "split": self.split_settings(),
            "lacking": [type(part).__name__ for part in lacking],
        }

    # A model's input.

    def input_from_file(self, path: Path) -> Input:
        """The samples of a file, for prediction.

        Args:
            path: the file.
        """
        raise DataError(
            f"cannot read {path}: the model does not say what it reads; add data=KIND, or give "
            "arrays or Samples"
        )

    def input_from_points(self, points: Any, fields: Mapping[str, Any]) -> Input:
        """One sample from arrays in the data's own units, for prediction.

        Args:
            points: `[n, D]`.
            fields: `[n]` or `[n, C]` for each name. Here they are the features, in this order.
        """
        features = np.column_stack(list(map(as_array, fields.values()))) if fields else None
        return self.input_from_sample(Sample(as_points(points), features=features))

    def input_from_strokes(self, strokes: Sequence[Any]) -> Input:
        """One drawing, for prediction.

        Args:
            strokes: `[n, 2]` points for each stroke, with y upwards.
        """
        parts = [as_points(stroke) for stroke in strokes if len(stroke)] or [np.zeros((0, 2))]
        if wrong := [part.shape for part in parts if part.shape[1] != 2]:
            raise DataError(f"a stroke is [n, 2] points, got shape {list(wrong[0])}")
        points = np.concatenate(parts)
        numbers = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        finite = np.isfinite(points).all(axis=1)
        return self.input_from_sample(Sample(points[finite], strokes=numbers[finite]))

    def input_from_sample(self, sample: Any) -> Input:
        """One sample as a user made it, for prediction.

        Args:
            sample: a `Sample`, or an item of one of the splits.
        """
        return Input([sample])

    # Batches.

    @property
    def in_channels(self) -> int:
        """The width of the network's input."""
        return shape_of(self._example).in_channels

    @property
    def dim(self) -> int:
        """The number of spatial axes."""
        return shape_of(self._example).dim

    @property
    def spatial_size(self) -> Size | None:
        """The size of the grid, or None if it is unbounded."""
        return shape_of(self._example).spatial_size

    def training_loader(self, epoch: int = 0, counts_by_size: bool = False) -> DataLoader[Any]:
        """Shuffled and transformed batches of the training split.

        Args:
            epoch: the first one that the loader will serve.
            counts_by_size: for `max_sites`, take as many steps as an older checkpoint did.
        """
        samples = self.splits.train
        if len(samples) == 0:
            raise DataError("there are no training samples")
        packer = Packer(self._sites, self.max_sites, counts_by_size) if self.max_sites else None
        chances = self._chances if self.balance else None
        planner = BatchPlanner(len(samples), self.batch_size, True, packer, chances)
        planner.set_epoch(epoch)
        return self._loader(
            Batches(samples, self.batch_maker(augment=True)), planner, planner.batches
        )

    def scoring_loader(self, samples: Sequence[Any], votes: int = 1) -> DataLoader[Any]:
        """Batches in order.

        Args:
            samples: one of the splits.
            votes: above 1, a batch's inputs are a list of so many transformed copies.
        """
        planner = BatchPlanner(len(samples), self.scoring_batch_size, shuffle=False)
        return self._loader(Batches(samples, *self.voting_makers(votes)), planner, _SCORING_WORKERS)

    def prediction_loader(self, samples: Sequence[Any]) -> DataLoader[Any]:
        """Batches in order, in which each sample or point comes once.

        Args:
            samples: one of the splits.
        """
        return self.scoring_loader(samples, self.votes)

    @cached_property
    def _chances(self) -> Array:
        """Each training sample's chance of being drawn under `balance`."""
        labels = [targets[LABEL].as_rows() for targets in self.targets_in(self.splits.train)]
        rarities = class_rarities(labels, len(self.classes))
        weights = np.array([rarities[own].sum() for own in labels])
        chances: Array = weights / weights.sum()
        return chances

    def _loader(
        self, batches: Batches, planner: BatchPlanner, most_workers: int
    ) -> DataLoader[Any]:
        """Make a loader. With `auto` it has no workers until `suited_to` knows the device."""
        workers = 0 if isinstance(self.num_workers, str) else self.num_workers
        if is_auto(self.num_workers) and self._runs_only_our_code:
            batches.most_workers = most_workers
        return DataLoader(batches, None, sampler=planner, num_workers=workers, collate_fn=unchanged)

    @property
    def _runs_only_our_code(self) -> bool:
        """Whether a batch follows from its `Order` alone. Other code may draw from elsewhere."""
        parts = [part for part in (self, self.encoder, *self.transforms) if part is not None]
        are_ours = all(type(part).__module__.startswith("sparselight.") for part in parts)
        return self._forks_safely and are_ours

    def _alone(self, samples: Sequence[Any], row: int) -> Any:
        return Batches(samples, self.batch_maker())[Order([row], row, False)].inputs

    @cached_property
    def _example(self) -> Any:
        return self._alone(next(split for split in self.splits[:3] if len(split)), 0)

    @cached_property
    def _sites(self) -> Array:
        if not isinstance(self._example, SparseTensor):
            raise DataError("max_sites needs sparse data")
        rows = tqdm(range(len(self.splits.train)), "Counting sites", delay=1, leave=False)
        return np.array([len(self._alone(self.splits.train, row).coords) for row in rows])


def _checked_workers(count: Any) -> int:
    if isinstance(count, str):
        raise DataError(f"num_workers must be auto or a whole number, got {count!r}")
    return whole_number("num_workers", count, least=0)


def _built(registry: Registry, part: Any) -> Any:
    return registry.build(part) if isinstance(part, Mapping) and "type" in part else part
