"""The points of a scan that a picture shows."""

import numpy as np

from sparselight.datamodules.samples import Array

_MOST_SHOWN = 600_000


class ShownPoints:
    """An even random share of all the points that are added, however many those are.

    Attributes:
        points: `[n, 3]`. Points with two axes get a z of 0.
        predicted, truth: `[n]` classes. `truth` is -1 where there is none.
    """

    def __init__(self) -> None:
        self.points = np.zeros((0, 3))
        self.predicted, self.truth = np.zeros((2, 0), np.int16)
        self._share = 1.0
        self._generator = np.random.default_rng(0)

    def add(self, points: Array, predicted: Array, truth: Array) -> None:
        """Those without a prediction are left out."""
        is_kept = (predicted >= 0) & (self._generator.random(len(points)) < self._share)
        spatial = points[is_kept, :3]
        spatial = np.pad(spatial, ((0, 0), (0, 3 - spatial.shape[1])))
        self.points = np.concatenate([self.points, spatial])
        self.predicted = np.append(self.predicted, predicted[is_kept].astype(np.int16))
        self.truth = np.append(self.truth, truth[is_kept].astype(np.int16))
        while len(self.points) > _MOST_SHOWN:
            self._share *= 0.75
            stay = self._generator.random(len(self.points)) < 0.75
            self.points = self.points[stay]
            self.predicted, self.truth = self.predicted[stay], self.truth[stay]
