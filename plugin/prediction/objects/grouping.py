"""The settings by which votes become objects, and the sums that are kept of votes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparselight.datamodules.core.samples import Array


@dataclass(frozen=True)
class Grouping:
    """How votes become objects.

    Attributes:
        cell: the sides of the cells in which votes are counted, in the data's units.
        merge: two clusters of votes are one object if their centres are nearer than so many
            standard deviations of their points.
        min_points: a group with fewer is no object.
    """

    cell: Sequence[float]
    merge: float = 3.25
    min_points: int = 1

    def cells_of(self, votes: Array) -> Array:
        return np.asarray(np.floor(votes / np.asarray(self.cell)))


def vote_weights(offsets: Array, probabilities: Array) -> Array:
    """Make a row for each vote, of the values that are summed by cell and then by cluster.

    They are a count of 1, the outer product of its offset, and its probability of each thing.
    """
    count, dim = offsets.shape
    products = (offsets[:, :, None] * offsets[:, None]).reshape(count, dim * dim)
    return np.hstack([np.ones((count, 1)), products, probabilities])


class Clusters(NamedTuple):
    """The sums over the votes that climb to each peak.

    Attributes:
        counts: their number.
        near: the number of those that lie close to the peak.
        cells: `[n, D]`, of their cells' coordinates.
        products: `[n, D, D]`, of the outer products of their offsets.
        probabilities: `[n, things]`.
    """

    counts: Array
    near: Array
    cells: Array
    products: Array
    probabilities: Array

    @staticmethod
    def of(near: Array, cells: Array, weights: Array) -> "Clusters":
        """Take apart the sums of `vote_weights`."""
        count, dim = cells.shape
        products, probabilities = np.hsplit(weights[:, 1:], [dim * dim])
        return Clusters(
            weights[:, 0], near, cells, products.reshape(count, dim, dim), probabilities
        )
