"""The stand-ins keep sites apart from features, in tensors of ours whose features are not used."""

import torch
from torch import Tensor


def placeholder(rows: Tensor) -> Tensor:
    """One channel of features for these rows, which takes no memory."""
    return rows.new_zeros((), dtype=torch.float32).expand(rows.shape[0], 1)
