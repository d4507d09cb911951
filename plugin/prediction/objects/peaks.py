"""Finding the peaks at which votes gather, on a sparse grid."""

import numpy as np
import torch
from torch import Tensor

from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.encoders.gaps import close_gaps
from sparselight.ops import SparseTensor, max_pool, submanifold_conv, voxelize

_BELL = (1.0, 4.0, 6.0, 4.0, 1.0)  # a deviation of one cell; whole numbers add up exactly
_DOUBLINGS = 4  # a cell climbs up to 2**4 steps
_LINK = 2  # cells, the longest step

REACH = 2**_DOUBLINGS * _LINK + len(_BELL) // 2  # a vote further away does not change a cell's peak


@torch.inference_mode()
def find_peaks(cells: Array, counts: Array) -> Array:
    """Give the peak that each cell climbs to, as a row of `cells`.

    The votes are smoothed into a density. Each cell steps to the densest one that touches it, or
    from a local top to the densest within two cells. A result depends only on the cells within
    `REACH`, and not on their order, so it is the same in a tile as in the whole.

    Args:
        cells: `[n, D]` whole numbers, which may repeat.
        counts: `[n]`, the votes in each.

    >>> find_peaks(np.array([[0], [1], [3], [9]]), np.array([1, 5, 1, 1]))
    array([1, 1, 1, 3])
    """
    if len(cells) == 0:
        return np.zeros(0, np.int64)
    near = close_gaps(cells.astype(np.float64), 1)
    weights = torch.tensor(counts, dtype=torch.float64)[:, None]
    votes, sites = voxelize(torch.from_numpy(near - near.min(axis=0)), weights, 1, reduce="sum")
    # Ranks leave no ties. Of equally dense sites, the later one in sorted order is the higher.
    order = _smoothed(votes).features[:, 0].long().argsort(stable=True)
    ranks = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
    ranked = votes.with_features(ranks.double()[:, None])
    touching, linked = (_highest_within(ranked, radius) for radius in (1, _LINK))
    uphill = order[linked.where(touching == ranks, touching)]
    for _ in range(_DOUBLINGS):
        uphill = uphill[uphill]
    rows = np.empty(len(order), np.int64)
    rows[sites.numpy()] = np.arange(len(cells))
    return rows.take(uphill[sites].numpy())


def _smoothed(x: SparseTensor) -> SparseTensor:
    kernel = bell = torch.tensor(_BELL, dtype=torch.float64)
    for _ in range(x.dim - 1):
        kernel = kernel[..., None] * bell
    return submanifold_conv(x, kernel[None, None])


def _highest_within(x: SparseTensor, radius: int) -> Tensor:
    return max_pool(x, 2 * radius + 1, 1, radius, target=x).features[:, 0].long()
