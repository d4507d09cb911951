"""A batch: the one form that this package works with, and the three that a task receives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparselight.ops import SparseTensor, prune

from ..core.errors import DataError
from ..core.samples import Array
from ..core.targets import LABEL, Classes, Target, Values, Vectors


class GridBatch(NamedTuple):
    """Samples on the grid.

    Attributes:
        inputs: the network's input.
        targets: in tensors, by name. The label is the target `label`.
        inverse: `[points]`, the row of each point's site, if a target is for each point.
        matrices: `[samples, D, D]`, which took vectors from the data's axes and units to voxels.
            None for samples that were on the grid already.
    """

    inputs: SparseTensor | Tensor
    targets: dict[str, Target]
    inverse: Tensor | None = None
    matrices: Array | None = None

    def emptied(self) -> "GridBatch":
        """The batch without sites, which synchronised batch norm would count, and targets."""
        inputs = self.inputs
        if isinstance(inputs, SparseTensor):
            inputs = prune(inputs, torch.zeros(len(inputs.coords), dtype=torch.bool))
        targets = {name: own.blanked(slice(None)).select([]) for name, own in self.targets.items()}
        inverse = None if self.inverse is None else self.inverse[:0]
        return GridBatch(inputs, targets, inverse, self.matrices)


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
        targets: each name's `Target`, in tensors. The samples' `label` is among them.
        inverse: `[points]`, the row of each point's site, if a target is for each point. For
            votes, a list with one for each.
    """

    inputs: Any
    targets: dict[str, Target]
    inverse: Any = None

    @staticmethod
    def of(batch: Any) -> "TargetBatch":
        """Any batch in this form. The targets of the other forms get the name `label`.

        Args:
            batch: one of the three kinds of batch, or a plain pair, which stands for a `Batch`.

        >>> TargetBatch.of(Batch(torch.zeros(2, 5), torch.tensor([1, 0]))).targets
        {'label': Classes(values=tensor([1, 0]), per_point=False)}
        """
        if isinstance(batch, TargetBatch):
            return batch
        inverse = None
        if isinstance(batch, PointBatch):
            inputs, labels, inverse = batch
        elif isinstance(batch, tuple | list) and len(batch) == 2:
            inputs, labels = batch
        else:
            raise DataError(
                "a task expects batches of (inputs, targets), or for a target at each point a "
                "sparselight.datamodules.PointBatch(inputs, targets, inverse)"
            )
        target: Target = Classes(labels, inverse is not None)
        if labels.is_floating_point():
            target = Values(labels[:, None] if labels.dim() == 1 else labels, target.per_point)
        return TargetBatch(inputs, {LABEL: target}, inverse)


def for_task(votes: Sequence[GridBatch]) -> Batch | PointBatch | TargetBatch:
    """Make the batch that a task receives, of one view of some samples or of several."""
    first, targets = votes[0], dict(votes[0].targets)
    inputs: Any = first.inputs
    inverse: Any = first.inverse
    if len(votes) > 1:
        inputs = [vote.inputs for vote in votes]
        inverse = None if inverse is None else [vote.inverse for vote in votes]
    if targets.keys() == {LABEL}:
        labels = targets[LABEL].values
        return Batch(inputs, labels) if inverse is None else PointBatch(inputs, labels, inverse)
    for name, target in targets.items():
        if isinstance(target, Vectors):
            targets[name] = replace(target, from_grid=matrices_from_grid(votes))
    return TargetBatch(inputs, targets, inverse)


def vectors_from_grid(targets: Mapping[str, Target]) -> Tensor | None:
    """The `from_grid` of a batch's `Vectors`; None if it has none."""
    return next((own.from_grid for own in targets.values() if isinstance(own, Vectors)), None)


def matrices_from_grid(votes: Sequence[GridBatch]) -> Tensor | None:
    """`[votes, samples, D, D]`, which take vectors in voxels to the data's axes and units."""
    matrices = [vote.matrices for vote in votes if vote.matrices is not None]
    return torch.from_numpy(np.linalg.pinv(np.stack(matrices))) if matrices else None
