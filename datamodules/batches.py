"""From a list of samples to a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparselight.ops import SparseTensor

from .encoders import Encoder
from .errors import DataError
from .samples import Points, Sample, as_classes
from .transforms import Transform


class Batch(NamedTuple):
    """The network's input, and each sample's class."""

    inputs: SparseTensor | Tensor
    targets: Tensor


class PointBatch(NamedTuple):
    """The network's input, each original point's class, and the row of its site."""

    inputs: SparseTensor
    targets: Tensor
    inverse: Tensor


@dataclass(frozen=True)
class Collate:
    """A DataLoader's `collate_fn` for `Sample`s: place them, transform them, and encode them."""

    encoder: Encoder
    transforms: Sequence[Transform] = ()

    def __call__(self, samples: Sequence[Sample]) -> Batch | PointBatch:
        if not isinstance(samples[0], Sample):
            raise DataError(f"an encoder takes Sample objects, got {type(samples[0]).__name__}")
        points = self.encoder.place(Points.of(samples))
        if self.transforms:
            # Torch's generator follows the seed, and differs between workers and epochs.
            generator = np.random.default_rng(int(torch.randint(2**62, ())))
            for transform in self.transforms:
                points = transform(points, generator)
        inputs, inverse = self.encoder.encode(points)
        if points.labels is None:
            return Batch(inputs, _classes([sample.label for sample in samples]))
        if inverse is None or not isinstance(inputs, SparseTensor):
            raise DataError(f"{type(self.encoder).__name__} cannot keep a label for each point")
        return PointBatch(inputs, torch.from_numpy(points.labels), inverse)


def collate(items: Sequence[tuple[SparseTensor, Any]]) -> Batch | PointBatch:
    """A DataLoader's `collate_fn` for `(SparseTensor of one sample, label)` items.

    A label is the sample's class, or a tensor with a class for each site.
    """
    for item in items:
        x = item[0] if isinstance(item, tuple | list) and len(item) == 2 else None
        if not isinstance(x, SparseTensor) or x.batch_size > 1:
            raise DataError(
                "expected (SparseTensor of one sample, label); a Sample needs an encoder"
            )
        if _form(x) != _form(items[0][0]):
            raise DataError(f"the samples differ in size or width: {items[0][0]} and {x}")
    tensors, labels = [x for x, _ in items], [torch.as_tensor(label) for _, label in items]
    coords = torch.cat([x.coords for x in tensors])
    coords[:, 0] = torch.repeat_interleave(torch.tensor([len(x.coords) for x in tensors]))
    features = torch.cat([x.features for x in tensors])
    inputs = SparseTensor(features, coords, tensors[0].spatial_size, len(items))
    if labels[0].dim() == 0:
        return Batch(inputs, _classes(torch.stack(labels)))
    if [len(label) for label in labels] != [len(x.coords) for x in tensors]:
        raise DataError("a sample's labels must have a class for each of its sites")
    return PointBatch(inputs, _classes(torch.cat(labels)), torch.arange(len(coords)))


def _classes(labels: Any) -> Tensor:
    if not isinstance(labels, Tensor):
        return torch.from_numpy(as_classes(labels))
    if labels.is_floating_point():
        as_classes(labels.detach().cpu().double())
    return labels.long()


def _form(x: SparseTensor) -> tuple[Any, ...]:
    return x.dim, x.spatial_size, x.features.shape[1]
