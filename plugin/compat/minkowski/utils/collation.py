"""From a list of samples to a batch."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...checks import FailedCheck, as_coordinates


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """Join the samples' coordinates, with each row's sample index in a new first column.

    Args:
        coords: a `[P, D]` array or tensor for each sample.
        dtype: the result's. For an integer type, the coordinates are rounded down.
        device: the result's; by default, the CPU.

    >>> batched_coordinates([torch.tensor([[-0.5]]), torch.tensor([[2.5]])]).tolist()
    [[0, -1], [1, 2]]
    """
    samples = [torch.as_tensor(sample) for sample in coords]
    if len({sample.shape[1:] for sample in samples}) != 1 or samples[0].dim() != 2:
        shapes = [list(sample.shape) for sample in samples]
        raise FailedCheck(f"expected a list of [points, D] with one D, got the shapes {shapes}")
    numbered = []
    for index, sample in enumerate(samples):
        if not dtype.is_floating_point:
            sample = as_coordinates(sample.floor() if sample.is_floating_point() else sample, dtype)
        numbered.append(pad(sample.to(device or "cpu", dtype), (1, 0), value=index))
    return torch.cat(numbered)


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """Join samples into coordinates, features and, if they are given, labels.

    Args:
        coords, dtype: as in `batched_coordinates`.
        feats: a `[P, C]` array or tensor for each sample.
        labels: one entry for each sample. Arrays and tensors are joined; others stay a list.
        device: that of the coordinates; by default, where they are.
    """
    batched = batched_coordinates(coords, dtype, device or torch.as_tensor(coords[0]).device)
    features = torch.cat([torch.as_tensor(sample) for sample in feats])
    if len(features) != len(batched):
        raise FailedCheck(f"got {len(features)} rows of features for {len(batched)} coordinates")
    if labels is None:
        return batched, features
    if isinstance(labels[0], np.ndarray | Tensor):
        return batched, features, torch.cat([torch.as_tensor(sample) for sample in labels])
    return batched, features, list(labels)


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    """`sparse_collate` as the `collate_fn` of a `DataLoader`.

    Args:
        data: for each sample, its coordinates, its features and perhaps its labels.
        dtype, device: as in `sparse_collate`.
    """
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """A `batch_sparse_collate` that can limit the size of a batch.

    Args:
        limit_numpoints: if it is positive, leave out the samples from the one that passes it on,
            with a warning.
        dtype, device: as in `sparse_collate`.
    """

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        totals = list(itertools.accumulate(len(sample[0]) for sample in list_data))
        limit = self.limit_numpoints if self.limit_numpoints > 0 else totals[-1]
        fitting = sum(total <= limit for total in totals)
        if fitting == 0:
            raise FailedCheck(
                f"the first sample has {totals[0]} points; limit_numpoints is {limit}"
            )
        if fitting < len(totals):
            logging.getLogger(__name__).warning(
                "only %d of %d samples fit limit_numpoints=%d", fitting, len(totals), limit
            )
        return batch_sparse_collate(list_data[:fitting], self.dtype, self.device)
