"""Joining the clusters of votes that lie too close for objects of their size.

A large object's votes scatter into several clusters, while small objects stand close together. No
one distance suits both. But each cluster tells its own size, by the lengths of its offsets.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from sparselight.datamodules.core.grouped import sums_by_number
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.encoders.gaps import close_gaps
from sparselight.ops import find_rows, voxelize

from .grouping import Clusters, Grouping

_LEAST_VARIANCE = 0.5  # in cells; a single point has none of its own
_AT_A_TIME = 20_000  # clusters that look for their neighbours


class Groups(NamedTuple):
    """Clusters that have been joined.

    Attributes:
        of_cluster: each cluster's group.
        counts: each group's votes.
        things: the column of the probabilities whose sum is the greatest.
        confidences: that class's mean probability, times the share of votes near the main peak.
    """

    of_cluster: Array
    counts: Array
    things: Array
    confidences: Array


def nearest_larger(clusters: Clusters, grouping: Grouping) -> tuple[Array, Array]:
    """Give each cluster the nearest one with more votes within `grouping.merge`, and its distance.

    It is the Mahalanobis distance under the mean of the two clusters' covariances. A cluster
    without such a neighbour gets itself.
    """
    counts, cell = clusters.counts, np.asarray(grouping.cell)
    centres = clusters.cells / counts[:, None]
    covariances = clusters.products / (counts[:, None, None] * np.outer(cell, cell))
    covariances += _LEAST_VARIANCE * np.eye(len(cell))
    reaches = grouping.merge * np.sqrt(np.trace(covariances, axis1=1, axis2=2))
    ranks = np.argsort(np.argsort(counts, kind="stable"))
    nearest, distances = np.arange(len(counts)), np.full(len(counts), float(grouping.merge))
    for pairs in _pairs_within(centres, reaches) if grouping.merge else ():
        small, large = np.where(ranks[pairs[0]] < ranks[pairs[1]], pairs, pairs[::-1])
        steps = centres[small] - centres[large]
        pooled = (covariances[small] + covariances[large]) / 2
        own = np.sqrt((steps * np.linalg.solve(pooled, steps[..., None])[..., 0]).sum(axis=1))
        np.minimum.at(distances, small, own)
        is_best = own == distances[small]
        nearest[small[is_best]] = large[is_best]
    return nearest, distances


def merged(clusters: Clusters, nearest: Array, distances: Array, merge: float) -> Groups:
    """Join each cluster to its `nearest_larger`, if that is nearer than `merge`."""
    roots = np.where(distances < merge, nearest, np.arange(len(nearest)))
    while (roots != roots[roots]).any():
        roots = roots[roots]
    mains, of_cluster = np.unique(roots, return_inverse=True)
    counts = np.bincount(of_cluster, clusters.counts)
    probabilities = sums_by_number(of_cluster, clusters.probabilities, len(mains))
    confidences = probabilities.max(axis=1) / counts * clusters.near[mains] / counts
    return Groups(of_cluster, counts.astype(np.int64), probabilities.argmax(axis=1), confidences)


def _pairs_within(points: Array, reaches: Array) -> Iterator[Array]:
    """Give `[2, n]` pairs of points that are within the longer of their reaches.

    Points of about the same reach look on a grid of that size, so few look far.
    """
    levels = np.ceil(np.log2(reaches))
    for level in np.unique(levels):
        members = np.flatnonzero(levels <= level)
        cells = close_gaps(np.floor(points[members] / 2**level), 1)
        near = torch.from_numpy(cells - cells.min(axis=0))
        grid, inverse = voxelize(near, torch.zeros(len(cells), 1), 1)
        sites = inverse.numpy()
        by_site, sizes = members[sites.argsort(kind="stable")], np.append(np.bincount(sites), 0)
        starts, looking = sizes.cumsum() - sizes, np.flatnonzero(levels[members] == level)
        shifts = torch.tensor([(0, *s) for s in itertools.product((-1, 0, 1), repeat=grid.dim)])
        for some in np.array_split(looking, len(looking) // _AT_A_TIME + 1):
            wanted = (grid.coords[sites[some], None] + shifts).flatten(0, 1)
            rows = find_rows(grid, wanted).numpy()
            counts = sizes[rows]
            places = np.arange(counts.sum()) + (starts[rows] - counts.cumsum() + counts).repeat(
                counts
            )
            one, other = members[some].repeat(len(shifts)).repeat(counts), by_site[places]
            lengths = np.linalg.norm(points[one] - points[other], axis=1)
            yield np.array([one, other])[:, (lengths <= reaches[one]) & (one != other)]
