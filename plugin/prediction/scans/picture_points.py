"""The points of a scan that a picture shows."""

import numpy as np

from sparselight.datamodules.core.grouped import number_rows, sum_by_row
from sparselight.datamodules.core.samples import Array

from ..objects.matching import Matching, Outcome
from .picture_axes import PLAIN_AXES, AxisNames

_MOST_SHOWN = 600_000


class ShownPoints:
    """An even random share of all the points that are added, however many those are.

    Attributes:
        points: `[n, 3]`. Points with two axes get a z of 0.
        predicted, truth: `[n]` classes. `truth` is -1 where there is none.
        axes: the name of each axis, with its unit.
        objects: for a model that finds objects, `[n, 3]`: each point's found and true object, and
            its `Outcome` or -1, which `compare_objects` fills in.
        outcomes: how many objects have each `Outcome`.
    """

    def __init__(self, axes: AxisNames = PLAIN_AXES) -> None:
        self.points, self.axes = np.zeros((0, 3)), axes
        self.predicted, self.truth = np.zeros((2, 0), np.int16)
        self.objects: Array | None = None
        self.outcomes = np.zeros(len(Outcome), np.int64)
        self._overlaps = np.zeros((0, 4)), np.zeros((0, 1))  # of all points, shown or not
        self._share = 1.0
        self._generator = np.random.default_rng(0)

    def add(
        self, points: Array, predicted: Array, truth: Array, objects: Array | None = None
    ) -> None:
        """Add those with a prediction. `objects` has the `[n, 2]` found and true object of each."""
        if objects is not None:
            keys = _overlap_keys(objects, predicted, truth)[predicted >= 0]
            parts = zip(self._overlaps, (keys, np.ones((len(keys), 1))), strict=True)
            self._overlaps = sum_by_row(*map(np.concatenate, parts))
            objects = np.pad(objects.astype(np.int64), ((0, 0), (0, 1)), constant_values=-1)
        self._add(points, predicted, truth, objects, 1)

    def compare_objects(self) -> None:
        """Find what became of each object, once all points of one scan have been added."""
        if self.objects is None:
            return
        keys, counts = self._overlaps[0].astype(np.int64), self._overlaps[1][:, 0]
        found, true, predicted, truth = keys.T
        outcomes, self.outcomes = Matching(true, found, counts, truth, predicted).outcomes()
        own = _overlap_keys(self.objects, self.predicted, self.truth)
        self.objects[:, 2] = outcomes[number_rows(np.vstack([keys, own]))[1][len(keys) :]]

    def _add(
        self, points: Array, predicted: Array, truth: Array, objects: Array | None, share: float
    ) -> None:
        """Add points that are this `share` of some larger set."""
        self._thin_to(min(share, self._share))
        is_kept = (predicted >= 0) & (self._generator.random(len(points)) < self._share / share)
        spatial = points[is_kept, :3]
        spatial = np.pad(spatial, ((0, 0), (0, 3 - spatial.shape[1])))
        self.points = np.concatenate([self.points, spatial])
        self.predicted = np.append(self.predicted, predicted[is_kept].astype(np.int16))
        self.truth = np.append(self.truth, truth[is_kept].astype(np.int16))
        if objects is not None:
            before = objects[:0] if self.objects is None else self.objects
            self.objects = np.concatenate([before, objects[is_kept]])
        while len(self.points) > _MOST_SHOWN:
            self._thin_to(0.75 * self._share)

    def join(self, other: "ShownPoints") -> None:
        """Add another scan's points. Units that differ are not shown."""
        if len(other.points):
            is_alike = len(self.points) == 0 or self.axes == other.axes
            self.axes = other.axes if is_alike else PLAIN_AXES
            self._add(other.points, other.predicted, other.truth, other.objects, other._share)

    def within(self, box: Array) -> "ShownPoints":
        """Those in a `[2, 2]` box of the least and the greatest x and y."""
        part, flat = ShownPoints(self.axes), self.points[:, :2]
        rows = ((flat >= box[0]) & (flat <= box[1])).all(axis=1)
        objects = None if self.objects is None else self.objects[rows]
        part._add(self.points[rows], self.predicted[rows], self.truth[rows], objects, 1)
        return part

    def _thin_to(self, share: float) -> None:
        if share < self._share:
            stay = self._generator.random(len(self.points)) < share / self._share
            self.points, self._share = self.points[stay], share
            self.predicted, self.truth = self.predicted[stay], self.truth[stay]
            self.objects = None if self.objects is None else self.objects[stay]


def _overlap_keys(objects: Array, predicted: Array, truth: Array) -> Array:
    return np.column_stack([objects[:, :2], predicted, truth])
