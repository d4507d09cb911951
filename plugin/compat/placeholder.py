"""The stand-ins keep sites apart from features, in tensors of ours whose features are not used."""

import torch
from torch import Tensor

from sparselight.ops import SparseTensor


def placeholder(rows: Tensor) -> Tensor:
    """One channel of features for these rows, which takes no memory."""
    return rows.new_zeros((), dtype=torch.float32).expand(rows.shape[0], 1)


def rows_in_groups(groups: Tensor, count: int | None = None) -> SparseTensor:
    """A site for each row `i`, in the sample `groups[i]` of `count`.

    A global pool then merges each group's rows, and a broadcast copies to them.
    """
    coords = torch.stack([groups, torch.arange(len(groups), device=groups.device)], dim=1)
    return SparseTensor(placeholder(groups), coords, batch_size=count)
