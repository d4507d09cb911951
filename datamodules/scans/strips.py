"""Validating on a strip of each training scan, where scans are too few to hold out whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ..core.samples import Array
from ..splits.record import Strip
from .boxes import EVERYWHERE, Rectangle
from .choices import Crops
from .few_labels import FewLabels
from .scan import Scan

# Gives the number of each row's class in a scan, or -1.
Labels = Callable[[Scan, Array], Array]
Regions = list[tuple[int, Rectangle]]  # of one split, each with the row of its scan

_MOST_PLACES = 16  # along an axis


def regions_of(scan: Scan, strip: Strip) -> tuple[Rectangle, list[Rectangle]]:
    """The strip, and the one or two regions beside it that train."""
    edges = np.zeros(2)
    if len(scan):
        edges = np.quantile(scan.positions(scan.probe)[:, strip.axis], (strip.start, strip.stop))
    low = edges[0] if strip.start > 0 else -np.inf
    high = edges[1] if strip.stop < 1 else np.inf

    def between(start: float, stop: float) -> Rectangle:
        box = Rectangle(EVERYWHERE.low.copy(), EVERYWHERE.high.copy())
        box.low[strip.axis], box.high[strip.axis] = start, stop
        return box

    beside = [between(a, b) for a, b in ((-np.inf, low), (high, np.inf)) if a < b]
    return between(low, high), beside


def choose_strips(
    scans: Sequence[Scan],
    few: Sequence[FewLabels | None],
    share: float,
    labels: Labels,
    classes: int,
) -> list[Strip]:
    """Choose a strip of each scan, such that training and validation both have every class.

    Strips lie at the high end of x. One moves only if that brings in a class. In a scan with
    `few` labels, a strip has its share of those, however wide that makes it.
    """
    usual = Strip.usual(share)
    probed = (_counts(scan, [scan.probe], [usual], labels, classes)[0] for scan in scans)
    if not any(few) and np.all(sum(probed, np.zeros((2, classes)))):
        return [usual] * len(scans)
    # The ends come first, since a strip in the middle has two edges with training.
    middle = np.linspace(0, 1 - share, min(int(2 / share), _MOST_PLACES))[1:-1].tolist()
    options = [usual, Strip(0, 0.0, share), Strip(1, 1 - share, 1.0), Strip(1, 0.0, share)]
    options += [Strip(axis, start, start + share) for axis in (0, 1) for start in middle]
    strips, counts = [], []
    for scan, own in zip(scans, few, strict=True):
        strips.append([_of_labels(scan, own, option) for option in options] if own else options)
        pieces = [own.marks] if own else scan.pieces()
        counts.append(_counts(scan, pieces, strips[-1], labels, classes))
    chosen = [0] * len(scans)

    def lacking(place: int, option: int) -> tuple[int, ...]:
        """How many classes training would lack, and how many validation."""
        choice = [*chosen[:place], option, *chosen[place + 1 :]]
        totals = np.sum([own[n] for own, n in zip(counts, choice, strict=True)], axis=0)
        return tuple((totals == 0).sum(axis=1).tolist())

    while True:
        _, option, place = min(
            (lacking(place, option), option, place)
            for place in range(len(scans))
            for option in range(len(options))
        )
        if lacking(place, option) >= lacking(place, chosen[place]):
            return [own[number] for own, number in zip(strips, chosen, strict=True)]
        chosen[place] = option


def _of_labels(scan: Scan, few: FewLabels, strip: Strip) -> Strip:
    """Turn a strip's shares of the labelled points into shares of all points."""
    labelled, probed = (scan.positions(rows)[:, strip.axis] for rows in (few.marks, scan.probe))
    edges = np.quantile(labelled, (strip.start, strip.stop))
    start, stop = (probed <= edges[:, None]).mean(axis=1).tolist()
    return Strip(strip.axis, start if strip.start > 0 else 0.0, stop if strip.stop < 1 else 1.0)


def _counts(
    scan: Scan, pieces: Iterable[Array], strips: Sequence[Strip], labels: Labels, classes: int
) -> Array:
    """`[strips, 2, classes]`: the points of each class outside and inside each strip."""
    boxes = [regions_of(scan, strip)[0] for strip in strips]
    counts = np.zeros((len(strips), 2, classes), np.int64)
    for rows in pieces:
        numbers = labels(scan, rows)
        points, numbers = scan.positions(rows)[numbers >= 0], numbers[numbers >= 0]
        for own, box in zip(counts, boxes, strict=True):
            slots = box.contains(points) * classes + numbers
            own += np.bincount(slots, minlength=2 * classes).reshape(2, classes)
    return counts


def regions_of_splits(
    rows: Sequence[Array], strips: Mapping[int, Strip], scan_at: Callable[[int], Scan]
) -> list[Regions]:
    """Pair the scans of training, validation and test with the regions that they have of them."""
    parts: list[Regions] = [[], [], []]
    for part, own in zip(parts, rows, strict=True):
        for row in own.tolist():
            if row not in strips:
                part.append((row, EVERYWHERE))
                continue
            inside, beside = regions_of(scan_at(row), strips[row])
            part += [(row, region) for region in beside]
            parts[1].append((row, inside))
    return parts


def crops_beside_strips(crops: Crops, rows: Array, strips: Mapping[int, Strip]) -> Crops:
    """Share each training scan's crops among its regions. A strip in its middle leaves it two."""
    counts = []
    for row, count in zip(rows.tolist(), crops.counts.tolist(), strict=True):
        strip = strips.get(row)
        shares = [1.0] if strip is None else [s for s in (strip.start, 1 - strip.stop) if s > 0]
        counts += [max(round(count * share / sum(shares)), 1) for share in shares]
    return crops._replace(counts=np.array(counts, int))
