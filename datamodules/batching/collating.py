"""From a list of samples to a batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from sparselight.ops import SparseTensor

from ..core.errors import DataError
from ..core.samples import Points, Sample, concatenate, targets_of
from ..core.targets import LABEL, Classes, Target, join_targets
from ..encoders.grid import Encoder
from ..transforms.points import Transform
from .batches import Batch, GridBatch, PointBatch, TargetBatch, for_task

BatchMaker = Callable[[Sequence[Any]], GridBatch]

_ROW = "original row"  # a target that tells whether a transform kept the points in their order


@dataclass(frozen=True)
class Collate:
    """A DataLoader's `collate_fn` that places, transforms and encodes a list of `Sample`.

    Samples with named targets give a `TargetBatch`; others a `Batch` or a `PointBatch`.

    Attributes:
        encoder: puts the points on the grid.
        transforms: applied in order, with new random draws for each sample.
        vote: makes the draws depend on this number alone, so that a sample's vote is the same in
            any batch.

    >>> from sparselight.datamodules import VoxelEncoder
    >>> inputs, targets = Collate(VoxelEncoder(1.0))([Sample(np.eye(3), label=4)])
    >>> inputs.coords.shape, targets
    (torch.Size([3, 4]), tensor([4]))
    """

    encoder: Encoder
    transforms: Sequence[Transform] = ()
    vote: int | None = None

    def __call__(self, samples: Sequence[Sample]) -> Batch | PointBatch | TargetBatch:
        return for_task([self.on_grid(samples)])

    def on_grid(self, samples: Sequence[Sample]) -> GridBatch:
        """The batch with all that is known of it, before it takes the form that a task receives.

        Args:
            samples: at least one.
        """
        if not isinstance(samples[0], Sample):
            raise DataError(f"an encoder takes Sample objects, got {type(samples[0]).__name__}")
        if self.vote is None:
            points = self._transformed(self.encoder.place(Points.of(samples)))
        else:
            points = concatenate([self._view_for_vote(sample) for sample in samples])
        inputs, inverse = self.encoder.encode(points)
        if not _has_point_targets(points.targets):
            inverse = None
        elif inverse is None or not isinstance(inputs, SparseTensor):
            raise DataError(f"{type(self.encoder).__name__} cannot keep a label for each point")
        return GridBatch(inputs, _as_tensors(points.targets), inverse, points.matrices)

    def _transformed(self, points: Points) -> Points:
        if not self.transforms:
            return points
        # Torch's generator follows the seed, and differs between workers and epochs.
        generator = np.random.default_rng(int(torch.randint(2**62, ())))
        for transform in self.transforms:
            points = _applied(transform, points, generator)
        return points

    def _view_for_vote(self, sample: Sample) -> Points:
        points = self.encoder.place(Points.of([sample]))
        generator = np.random.default_rng(self.vote)
        transforms = [t for t in self.transforms if getattr(t, "in_votes", True)]
        if not _has_point_targets(points.targets):
            for transform in transforms:
                points = _applied(transform, points, generator)
            return points
        # Each point needs a vote, so a transform that drops, adds or reorders points is left out.
        rows, targets = np.arange(len(points.sample)), points.targets
        points = replace(points, targets={**targets, _ROW: Classes(rows, per_point=True)})
        for transform in transforms:
            changed = _applied(transform, points, generator)
            if np.array_equal(changed.targets[_ROW].values, rows):
                points = changed
        return replace(points, targets={name: points.targets[name] for name in targets})


def collate(items: Sequence[tuple[SparseTensor, Any]]) -> Batch | PointBatch | TargetBatch:
    """A DataLoader's `collate_fn` for samples that are on the grid already.

    Args:
        items: `(SparseTensor of one sample, label)` pairs. A label is the sample's class, a tensor
            with a class for each site, or named targets as a `Sample` has them.

    >>> x = SparseTensor.from_dense(torch.ones(1, 1, 3))
    >>> collate([(x, 0), (x, 2)]).targets
    tensor([0, 2])
    >>> collate([(x, {"mass": 1.5})]).targets["mass"].values
    tensor([[1.5000]], dtype=torch.float64)
    """
    return for_task([join_pairs(items)])


def join_pairs(items: Sequence[tuple[SparseTensor, Any]]) -> GridBatch:
    """Join the pairs that `collate` takes."""
    for item in items:
        x = item[0] if isinstance(item, tuple | list) and len(item) == 2 else None
        if not isinstance(x, SparseTensor) or x.batch_size > 1:
            raise DataError(
                "expected (SparseTensor of one sample, label); a Sample needs an encoder"
            )
        if _form(x) != _form(items[0][0]):
            raise DataError(f"the samples differ in size or width: {items[0][0]} and {x}")
    tensors = [x for x, _ in items]
    lengths = [len(x.coords) for x in tensors]
    coords = torch.cat([x.coords for x in tensors])
    coords[:, 0] = torch.repeat_interleave(torch.tensor(lengths))
    features = torch.cat([x.features for x in tensors])
    inputs = SparseTensor(features, coords, tensors[0].spatial_size, len(items))
    targets = join_targets([targets_of(item) for item in items], lengths)
    inverse = torch.arange(len(coords)) if _has_point_targets(targets) else None
    return GridBatch(inputs, _as_tensors(targets), inverse)


def _applied(transform: Transform, points: Points, generator: np.random.Generator) -> Points:
    changed = transform(points, generator)
    for name, target in points.targets.items():
        rows = len(changed.sample) if target.per_point else changed.count
        if name not in changed.targets or len(changed.targets[name].values) != rows:
            what = "label" if name == LABEL else f"target {name!r}"
            raise DataError(
                f"the transform {transform!r} lost track of the {what}; make its result with "
                "points.transformed, points.moved, points.select or dataclasses.replace"
            )
    return changed


def _has_point_targets(targets: Mapping[str, Target]) -> bool:
    return any(target.per_point for target in targets.values())


def _as_tensors(targets: Mapping[str, Target]) -> dict[str, Target]:
    return {name: target.to("cpu") for name, target in targets.items()}


def _form(x: SparseTensor) -> tuple[Any, ...]:
    return x.dim, x.spatial_size, x.features.shape[1]
