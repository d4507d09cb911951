"""Comparing found objects with true ones, by the points that they share."""

from enum import IntEnum

import numpy as np

from sparselight.datamodules.core.grouped import number_rows, sum_by_row
from sparselight.datamodules.core.samples import Array

NONE, UNLABELLED = 0, -1  # in place of an object's number

_PIECE = 0.2  # the share of an object that makes a piece of it


class Outcome(IntEnum):
    """What became of a true object. `SPURIOUS` is for a found one that stands for none."""

    FOUND, MISSED, SPLIT, MERGED, SPURIOUS = range(5)


class Matching:
    """Pairs the true and the found objects whose IoU is above 0.5, which no object can have twice.

    Points that are not labelled count in no union. A found object that mostly lies on them counts
    neither as right nor as wrong. These are the rules of panoptic quality.

    Args:
        true, found: the numbers of each row's objects, or `NONE`. `true` may be `UNLABELLED`.
        counts: the points that each row stands for.
        true_classes, found_classes: of each row's objects. Only those of one class can match.

    Attributes:
        true, found: `[n, 2]`, the class and the number of each object, in sorted order.
        ious: for each true object, the best of any found one.
        is_wrong: for each found object, whether it counts as a false positive.

    >>> rows = np.array([[7, 1, 6], [7, 2, 2], [0, 2, 5]])  # true, found, points
    >>> matching = Matching(*rows.T)
    >>> matching.ious, matching.is_wrong
    (array([0.75]), array([False,  True]))
    """

    def __init__(
        self,
        true: Array,
        found: Array,
        counts: Array,
        true_classes: Array | int = 0,
        found_classes: Array | int = 0,
    ) -> None:
        self.true, of_true = _objects(true, true_classes)
        self.found, of_found = _objects(found, found_classes)
        self._of_true, self._of_found = of_true, of_found

        def points(objects: Array, places: Array, weights: Array) -> Array:
            return np.bincount(places + 1, weights, len(objects) + 1)[1:]

        self._true_sizes = points(self.true, of_true, counts)
        self._found_sizes = points(self.found, of_found, counts * (true != UNLABELLED))
        unlabelled = points(self.found, of_found, counts * (true == UNLABELLED))
        rows = np.flatnonzero((of_true >= 0) & (of_found >= 0))
        pairs, shared = sum_by_row(np.column_stack([of_true, of_found])[rows], counts[rows, None])
        self._pairs, self._shared = pairs.T, shared[:, 0]
        one, other = self._pairs
        ious = self._shared / (self._true_sizes[one] + self._found_sizes[other] - self._shared)
        ious *= self.true[one, 0] == self.found[other, 0]
        self.ious = np.zeros(len(self.true))
        np.maximum.at(self.ious, one, ious)
        self.is_wrong = unlabelled <= self._found_sizes
        self.is_wrong[other[ious > 0.5]] = False

    @property
    def is_found(self) -> Array:
        """For each true object, whether it has a match."""
        return self.ious > 0.5

    def outcomes(self) -> tuple[Array, Array]:
        """Give each row's `Outcome`, or -1, and the number of objects with each outcome.

        A true object without a match is merged if most of it lies in a found object that has most
        of another too. It is split if two found objects each have a fifth of it, and are mostly
        made of it. A wrong object is spurious if most of it lies on no true one.
        """
        (one, other), outcomes = self._pairs, np.full(len(self.true), Outcome.MISSED)
        share = self._shared / self._true_sizes[one]
        is_piece = (share >= _PIECE) & (2 * self._shared > self._found_sizes[other])
        outcomes[np.bincount(one, is_piece, len(outcomes)) > 1] = Outcome.SPLIT
        is_within = share > 0.5
        outcomes[one[is_within & (np.bincount(other, is_within)[other] > 1)]] = Outcome.MERGED
        outcomes[self.is_found] = Outcome.FOUND
        is_spurious = 2 * np.bincount(other, self._shared, len(self.found)) < self._found_sizes
        is_spurious &= self.is_wrong
        of_found = np.append(np.where(is_spurious, Outcome.SPURIOUS, -1), -1)[self._of_found]
        of_rows = np.where(self._of_true < 0, of_found, np.append(outcomes, -1)[self._of_true])
        counts = np.bincount(outcomes, minlength=len(Outcome))
        counts[Outcome.SPURIOUS] = is_spurious.sum()
        return of_rows, counts


def true_objects(labels: Array, numbers: Array, things: Array) -> Array:
    """Give each point's true object from its class and its number in the data.

    A class that is not among the `things` has no objects, whatever its points' numbers. A point of
    one that is, but without a number, is not labelled.
    """
    of_things = np.where(numbers > 0, numbers, UNLABELLED)
    others = np.where(labels < 0, UNLABELLED, NONE)
    return np.where(np.isin(labels, things), of_things, others).astype(np.int64)


def _objects(numbers: Array, classes: Array | int) -> tuple[Array, Array]:
    """List the objects' classes and numbers, and give each row's place in the list, or -1."""
    rows = np.flatnonzero(numbers > NONE)
    keys = np.column_stack([np.broadcast_to(classes, len(numbers))[rows], numbers[rows]])
    firsts, places = number_rows(keys)
    of_row = np.full(len(numbers), -1)
    of_row[rows] = places
    return keys[firsts], of_row
