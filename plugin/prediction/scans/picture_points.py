"""The points of a scan that a picture shows."""

import numpy as np

from sparselight.datamodules.core.samples import Array

from .picture_axes import PLAIN_AXES, AxisNames

_MOST_SHOWN = 600_000


class ShownPoints:
    """An even random share of all the points that are added, however many those are.

    Attributes:
        points: `[n, 3]`. Points with two axes get a z of 0.
        predicted, truth: `[n]` classes. `truth` is -1 where there is none.
        axes: the name of each axis, with its unit.
    """

    def __init__(self, axes: AxisNames = PLAIN_AXES) -> None:
        self.points, self.axes = np.zeros((0, 3)), axes
        self.predicted, self.truth = np.zeros((2, 0), np.int16)
        self._share = 1.0
        self._generator = np.random.default_rng(0)

    def add(self, points: Array, predicted: Array, truth: Array, share: float = 1) -> None:
        """Add those with a prediction. They are this `share` of some larger set of points."""
        self._thin_to(min(share, self._share))
        is_kept = (predicted >= 0) & (self._generator.random(len(points)) < self._share / share)
        spatial = points[is_kept, :3]
        spatial = np.pad(spatial, ((0, 0), (0, 3 - spatial.shape[1])))
        self.points = np.concatenate([self.points, spatial])
        self.predicted = np.append(self.predicted, predicted[is_kept].astype(np.int16))
        self.truth = np.append(self.truth, truth[is_kept].astype(np.int16))
        while len(self.points) > _MOST_SHOWN:
            self._thin_to(0.75 * self._share)

    def join(self, other: "ShownPoints") -> None:
        """Add another scan's points. Units that differ are not shown."""
        if len(other.points):
            is_alike = len(self.points) == 0 or self.axes == other.axes
            self.axes = other.axes if is_alike else PLAIN_AXES
            self.add(other.points, other.predicted, other.truth, other._share)

    def within(self, box: Array) -> "ShownPoints":
        """Those in a `[2, 2]` box of the least and the greatest x and y."""
        part, flat = ShownPoints(self.axes), self.points[:, :2]
        rows = ((flat >= box[0]) & (flat <= box[1])).all(axis=1)
        part.add(self.points[rows], self.predicted[rows], self.truth[rows])
        return part

    def _thin_to(self, share: float) -> None:
        if share < self._share:
            stay = self._generator.random(len(self.points)) < share / self._share
            self.points, self._share = self.points[stay], share
            self.predicted, self.truth = self.predicted[stay], self.truth[stay]
