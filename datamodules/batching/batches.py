"""From a list of samples to a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparselight.ops import SparseTensor

from ..core.errors import DataError
from ..core.samples import Points, Sample, concatenate, targets_of
from ..core.targets import LABEL, Classes, Target, Values, as_classes, join_targets
from ..encoders.grid import Encoder
from ..transforms.points import Transform

_ROW = "original row"  # a target that tells whether a transform kept the points in their order


class Batch(NamedTuple):
    """A batch with a class for each sample.

    Attributes:
        inputs: the network's input.
        targets: `[samples]` classes.
    """

    inputs: SparseTensor | Tensor
    targets: Tensor


class PointBatch(NamedTuple):
    """A batch with a class for each point.

    Attributes:
        inputs: the network's input.
        targets: `[points]` classes of the original points.
        inverse: `[points]`, the row of each point's site.
    """

    inputs: SparseTensor
    targets: Tensor
    inverse: Tensor


class TargetBatch(NamedTuple):
    """A batch of samples that have named targets.

    Attributes:
        inputs: the network's input. For votes, a list with one for each.
        targets: each name's `Classes` or `Values`, in tensors. The samples' `label` is among them.
        inverse: `[points]`, the row of each point's site, if a target is for each point. For
            votes, a list with one for each.
    """

    inputs: Any
    targets: dict[str, Target]
    inverse: Any = None

    @staticmethod
    def of(batch: Any, per_point: bool = False) -> "TargetBatch":
        """Any batch in this form. The targets of the other forms get the name `label`.

        Args:
            batch: one of the three kinds of batch, or a plain tuple.
            per_point: read a plain tuple as a `PointBatch`, and not as a `Batch`.

        >>> TargetBatch.of(Batch(torch.zeros(2, 5), torch.tensor([1, 0]))).targets
        {'label': Classes(values=tensor([1, 0]), per_point=False)}
        """
        if isinstance(batch, TargetBatch):
            return batch
        if not isinstance(batch, Batch | PointBatch):
            form = PointBatch if per_point else Batch
            try:
                batch = form(*batch)
            except TypeError:
                raise DataError(
                    f"this task expects batches of ({', '.join(form._fields)}); use "
                    "task=classification for a label a sample, task=segmentation for one a point"
                ) from None
        inverse = batch.inverse if isinstance(batch, PointBatch) else None
        labels, per_point = batch.targets, inverse is not None
        target: Target = Classes(labels, per_point)
        if labels.is_floating_point():
            target = Values(labels[:, None] if labels.dim() == 1 else labels, per_point)
        return TargetBatch(batch.inputs, {LABEL: target}, inverse)


@dataclass(frozen=True)
class Collate:
    """A DataLoader's `collate_fn` for `Sample`s: place them, transform them, and encode them.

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
        if not isinstance(samples[0], Sample):
            raise DataError(f"an encoder takes Sample objects, got {type(samples[0]).__name__}")
        if self.vote is None:
            points = self._transformed(self.encoder.place(Points.of(samples)))
        else:
            points = concatenate([self._view_for_vote(sample) for sample in samples])
        inputs, inverse = self.encoder.encode(points)
        if not _has_point_targets(points):
            inverse = None
        elif inverse is None or not isinstance(inputs, SparseTensor):
            raise DataError(f"{type(self.encoder).__name__} cannot keep a label for each point")
        if points.labels is None:
            label = Classes(_classes([sample.label for sample in samples]))
        else:
            label = Classes(torch.from_numpy(points.labels), per_point=True)
        return _batch(inputs, label, points.targets, inverse)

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
        if not _has_point_targets(points):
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

    if isinstance(items[0][1], Mapping):
        named = join_targets([targets_of(item) or {} for item in items], lengths)
        label = named.pop(LABEL).to("cpu")
    else:
        named, label = {}, _joined_labels([torch.as_tensor(label) for _, label in items], lengths)
    per_point = label.per_point or any(target.per_point for target in named.values())
    return _batch(inputs, label, named, torch.arange(len(coords)) if per_point else None)


def _joined_labels(labels: list[Tensor], lengths: list[int]) -> Classes:
    if labels[0].dim() == 0:
        return Classes(_classes(torch.stack(labels)))
    if [len(label) for label in labels] != lengths:
        raise DataError("a sample's labels must have a class for each of its sites")
    return Classes(_classes(torch.cat(labels)), per_point=True)


def _batch(
    inputs: Any, label: Target, named: Mapping[str, Target], inverse: Tensor | None
) -> Batch | PointBatch | TargetBatch:
    if named:
        tensors = {name: target.to("cpu") for name, target in named.items()}
        return TargetBatch(inputs, {LABEL: label} | tensors, inverse)
    if inverse is None:
        return Batch(inputs, label.values)
    return PointBatch(inputs, label.values, inverse)


def _applied(transform: Transform, points: Points, generator: np.random.Generator) -> Points:
    changed = transform(points, generator)
    for name, target in points.targets.items():
        rows = len(changed.sample) if target.per_point else changed.count
        if name not in changed.targets or len(changed.targets[name].values) != rows:
            raise DataError(
                f"the transform {transform!r} lost track of the target {name!r}; make its result "
                "with points.moved, points.select or dataclasses.replace"
            )
    return changed


def _has_point_targets(points: Points) -> bool:
    return points.labels is not None or any(t.per_point for t in points.targets.values())


def _classes(labels: Any) -> Tensor:
    if not isinstance(labels, Tensor):
        return torch.from_numpy(as_classes(labels))
    if labels.is_floating_point():
        as_classes(labels.detach().cpu().double())
    return labels.long()


def _form(x: SparseTensor) -> tuple[Any, ...]:
    return x.dim, x.spatial_size, x.features.shape[1]
