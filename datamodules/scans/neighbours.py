"""Which files of a survey adjoin, and which of those come from one sensor."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ..core.samples import Array
from .outlines import Outline
from .sensors import Histogram

_MOST_OVERLAP = 0.5  # of the smaller file's area; beyond that, two files show the same place
_SEAM_VOXELS = 4  # the width of the strips that are compared on the two sides of a seam
_FEWEST_ON_A_SEAM = 8
_MOST_DISTANCE = 0.35  # between one sensor's distributions on the two sides of a seam
_CHANCE = 1.63  # the Kolmogorov-Smirnov test's critical value at 1%


def find_pairs(footprints: Array, margin: float) -> Array:
    """List the `[n, 2]` pairs among `[files, 2, 2]` footprints that lie beside each other.

    A sweep along the better axis compares each file only with those in its own row or column.
    """
    sweeps = []
    for lows, highs in footprints.T:
        order = np.argsort(lows, kind="stable")
        sweeps.append((order, np.searchsorted(lows[order], highs[order] + margin)))
    order, ends = min(sweeps, key=lambda sweep: int(sweep[1].sum()))
    lows, highs = footprints[order, 0], footprints[order, 1]
    areas, pairs = (highs - lows).prod(axis=1), [np.zeros((0, 2), np.int64)]
    for own, end in enumerate(ends):
        later = slice(own + 1, end)
        shared = np.minimum(highs[later], highs[own]) - np.maximum(lows[later], lows[own])
        is_near = shared.min(axis=1) > -margin  # below 0 is a gap
        most = _MOST_OVERLAP * np.minimum(areas[later], areas[own])
        others = order[later][is_near & (shared.clip(0).prod(axis=1) <= most)]
        pairs.append(np.column_stack([np.full(len(others), order[own]), others]))
    return np.concatenate(pairs)


def components(count: int, pairs: Array) -> Array:
    """Give each of `count` things the least number among those that the pairs connect it to."""
    roots = np.arange(count)
    while len(pairs := pairs[roots[pairs[:, 0]] != roots[pairs[:, 1]]]):
        ends = roots[pairs]
        np.minimum.at(roots, ends.max(axis=1), ends.min(axis=1))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


def sensor_groups(outlines: Sequence[Outline], pairs: Array, field: int, voxel: float) -> Array:
    """Number the files, so that those in which a field has the same scale share a number.

    Whole files may differ as a town does from a wood. But both sides of a seam show the same
    things, so a jump there means another sensor. The clearest seams are joined first, and two
    groups are then judged by their whole border, so that no single seam decides.
    """
    width = _SEAM_VOXELS * voxel

    @cache
    def seam(one: int, other: int) -> tuple[float, float]:
        return _jump(outlines[one], outlines[other], field, width)

    boxes = np.array([outline.footprint for outline in outlines])[pairs]
    shared = boxes[:, :, 1].min(axis=1) - boxes[:, :, 0].max(axis=1)
    touching = pairs[(shared.min(axis=1) > -width) & (shared.max(axis=1) > width)]
    groups = np.arange(len(outlines))
    for seams, limit in [(touching, 0.5), (touching, 0.75), (touching, 1), (pairs, 1)]:
        while len(joins := _best_joins(groups, seams, seam, limit)):
            groups = components(len(groups), joins)[groups]
    return groups


def _best_joins(
    groups: Array, pairs: Array, seam: Callable[[int, int], tuple[float, float]], limit: float
) -> Array:
    """Pair each group with the larger one that is most like it, if their mean jump is in limit."""
    sizes = np.bincount(groups)
    borders: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(2))
    for pair in pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]].tolist():
        jump, weight = seam(*pair)
        smaller, larger = sorted(groups[pair], key=lambda group: (sizes[group], group))
        borders[smaller, larger] += (jump * weight, weight)
    best: dict[int, int] = {}
    for jump, (smaller, larger) in sorted((a / b, key) for key, (a, b) in borders.items()):
        if jump < limit:
            best.setdefault(smaller, larger)
    return np.array(list(best.items()), np.int64).reshape(-1, 2)


def _jump(one: Outline, other: Outline, field: int, width: float) -> tuple[float, float]:
    """Measure a field's change across a seam, where 1 is too much, and the measure's weight."""
    strips, gap = [], 0.0
    for own, far in ((one, other), (other, one)):
        if len(own.edge) == 0:
            return 0, 1e-9
        places = own.edge[:, :2]
        distances = np.hypot(*(places - places.clip(*far.footprint)).T)
        nearest = np.sort(distances)[:_FEWEST_ON_A_SEAM]
        strips.append(own.edge[distances <= max(nearest[-1], nearest[0] + width), 2 + field])
        gap = max(gap, float(nearest[-1]))
    on_seam = Histogram.of(strips[0]).distance(Histogram.of(strips[1]))
    # Where the whole files are alike, it does no harm to rank them together.
    distance = min(on_seam, one.histograms[field].distance(other.histograms[field]))
    points = 1 / sum(1 / len(strip) for strip in strips)
    most = min(max(_MOST_DISTANCE, _CHANCE / math.sqrt(points)), 0.9)
    return distance / most, points / (1 + gap / width) ** 2
