"""Arranging a script's samples and sizes in the forms that the input layers take."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from sparselight.ops import per_axis

__all__ = [
    "InputLayerInput",
    "batch_location_tensors",
    "pad_with_batch_idx",
    "prepare_BLInput",
    "toLongTensor",
]


class InputLayerInput:
    """The pair that `InputLayer` takes, with a `cuda` method so that a training loop can move it.

    Args:
        coords: `[P, dimension + 1]` integers, with the sample index last.
        features: `[P, C]`.

    Attributes:
        x: the list `[coords, features]`, which indexing and `len` refer to.
    """

    def __init__(self, coords: Tensor, features: Tensor) -> None:
        self.x = [coords, features]

    def cuda(self) -> "InputLayerInput":
        """Move the features to the current GPU, and return this pair."""
        self.x[1] = self.x[1].cuda()
        return self

    def __getitem__(self, index: int) -> Tensor:
        return self.x[index]

    def __len__(self) -> int:
        return len(self.x)


def pad_with_batch_idx(x: Tensor, idx: int) -> Tensor:
    """Give a sample's coordinates a last column with its index.

    Args:
        x: `[P, dimension]`.
        idx: the sample's index in its batch.
    """
    return functional.pad(x, (0, 1), value=idx)


def batch_location_tensors(location_tensors: Iterable[Tensor]) -> Tensor:
    """Join the samples' coordinates into the `[P, dimension + 1]` that `InputLayer` takes.

    Args:
        location_tensors: `[P_i, dimension]` for each sample. An empty one keeps its index.

    >>> batch_location_tensors([torch.tensor([[7]]), torch.tensor([]), torch.tensor([[8]])])
    tensor([[7, 0],
            [8, 2]])
    """
    indexed = [pad_with_batch_idx(x, sample) for sample, x in enumerate(location_tensors)]
    # An empty sample may have any shape and type, as `torch.tensor([])` does.
    return torch.cat([x for x in indexed if x.dim() == 2 and len(x)] or indexed[:1])


def prepare_BLInput(batch: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    """Pad samples to the length of the longest, for `BLInputLayer`.

    Args:
        batch: for each of `B` samples, `[P_i, dimension]` coordinates and `[P_i, C]` features.

    Returns:
        `[B, L, dimension]` int64 coordinates that are padded with -1, and `[B, L, C]` features of
        the default type that are padded with 0. Both are on the CPU, and carry no gradient.

    >>> samples = [(torch.tensor(rows), torch.ones(len(rows), 1)) for rows in ([[4], [5]], [[6]])]
    >>> prepare_BLInput(samples)[0].tolist()
    [[[4], [5]], [[6], [-1]]]
    """
    if len(batch) == 0:
        raise ValueError("expected at least one sample")
    most_coords, most_features = max(batch, key=lambda sample: len(sample[0]))
    length, dimension, channels = len(most_coords), most_coords.shape[-1], most_features.shape[-1]
    all_coords = torch.full((len(batch), length, dimension), -1)
    all_features = torch.zeros(len(batch), length, channels)
    for sample, (coords, features) in enumerate(batch):
        count = len(coords)
        if count == len(features) == 0:
            continue
        if (coords.shape, features.shape) != ((count, dimension), (count, channels)):
            raise ValueError(
                f"sample {sample}: expected coords [P, {dimension}] and features [P, {channels}]; "
                f"got shapes {list(coords.shape)} and {list(features.shape)}"
            )
        all_coords[sample, :count] = coords.detach()
        all_features[sample, :count] = features.detach()
    return [all_coords, all_features]


def toLongTensor(dimension: int, x: Any) -> Tensor:
    """A size or an offset as a `[dimension]` tensor of int64.

    Args:
        dimension: the number of spatial axes.
        x: one integer, or one for each axis. A CPU tensor of int64 is returned itself.

    >>> toLongTensor(2, 5)
    tensor([5, 5])
    """
    if isinstance(x, Tensor) and x.type() == "torch.LongTensor":
        return x
    return torch.tensor(per_axis("x", x, dimension, least=torch.iinfo(torch.int64).min))
