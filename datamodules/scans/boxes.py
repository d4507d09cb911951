"""Rectangles on the ground, by which a scan is cropped and tiled."""

from typing import NamedTuple

import numpy as np

from ..core.samples import Array


class Rectangle(NamedTuple):
    """The x and y above `low` and up to `high`. So boxes that share an edge share no point."""

    low: Array
    high: Array

    @staticmethod
    def around(centre: Array, side: float) -> "Rectangle":
        return Rectangle(centre[:2] - side / 2, centre[:2] + side / 2)

    @staticmethod
    def holding(low: Array, high: Array) -> "Rectangle":
        """Make the least box that has these two positions in it."""
        return Rectangle(np.nextafter(low[:2], -np.inf), high[:2])

    def grown(self, margin: float | Array) -> "Rectangle":
        return Rectangle(self.low - margin, self.high + margin)

    def within(self, other: "Rectangle") -> "Rectangle":
        return Rectangle(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def contains(self, points: Array) -> Array:
        return self.meets(points, points)

    def meets(self, lows: Array, highs: Array) -> Array:
        """For each of some closed boxes, whether it has a place in this one."""
        along_x = (highs[:, 0] > self.low[0]) & (lows[:, 0] <= self.high[0])
        meets: Array = along_x & (highs[:, 1] > self.low[1]) & (lows[:, 1] <= self.high[1])
        return meets


EVERYWHERE = Rectangle(np.full(2, -np.inf), np.full(2, np.inf))
