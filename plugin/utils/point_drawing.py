"""Drawing many points as an image: from above, or from the air."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

Array = NDArray[Any]

# Screen right, screen up and towards the viewer, looking down on a scene whose z is up.
VIEW = np.array([[0.87, -0.5, 0.0], [0.29, 0.5, 0.82], [-0.41, -0.71, 0.57]])

_MOST_PIXELS = 1400  # along the longer side of a view from above
_POINTS_PER_PIXEL = 2
_AERIAL_PIXELS = 420  # along the longer side of a view from the air


def near_middle(points: Array) -> Array:
    """A mask without the strays, which would shrink the rest to a dot."""
    reach = np.abs(points - np.median(points, axis=0)).max(axis=1)
    is_near: Array = reach <= 10 * np.quantile(reach, 0.99)
    return is_near


def draw_from_above(axes: Axes, points: Array, colours: Array) -> None:
    """Draw points at their own x and y. Of those on one pixel, the last shows."""
    low, sides = points[:, :2].min(axis=0), np.ptp(points[:, :2], axis=0)
    spacing = math.sqrt(_POINTS_PER_PIXEL * sides.prod() / len(points))
    pixel = max(spacing, sides.max() / _MOST_PIXELS) or 1.0
    column, row = ((points[:, :2] - low) / pixel).astype(int).T
    last = np.full((row.max() + 1, column.max() + 1), -1)
    np.maximum.at(last, (row, column), np.arange(len(points)))
    for axis in (0, 1):  # chance leaves single pixels empty
        before, after = np.roll(last, 1, axis), np.roll(last, -1, axis)
        last = np.where((last < 0) & (after >= 0), before, last)
    high = low + np.array(last.shape[::-1]) * pixel
    image = np.where(last[..., None] < 0, 1.0, colours[last])
    axes.imshow(image, origin="lower", extent=(low[0], high[0], low[1], high[1]))


def label_coordinates(axes: Axes, names: Sequence[str]) -> None:
    """Name both axes, and write their numbers in full, as a map does."""
    axes.set(xlabel=names[0], ylabel=names[1])
    axes.ticklabel_format(useOffset=False, scilimits=(-6, 9))
    axes.locator_params(nbins=5)


def draw_from_the_air(axes: Axes, points: Array, colours: Array) -> None:
    """Draw points at an angle, as squares that close into surfaces, with shadows."""
    seen = (points - points.mean(axis=0)) @ VIEW.T
    colours = (
        colours
        * np.interp(points[:, 2], np.quantile(points[:, 2], (0.01, 0.99)), (0.8, 1))[:, None]
    )
    order = np.argsort(seen[:, 2])  # the nearest is drawn last
    seen, colours = seen[order] - seen.min(axis=0), colours[order]
    seen *= _AERIAL_PIXELS / (seen[:, :2].max() or 1.0)
    side = int(np.clip(1.6 * math.sqrt(seen[:, :2].max(axis=0).prod() / len(seen)) + 1, 2, 12))
    column, row = seen[:, :2].astype(int).T
    last = np.full((row.max() + side, column.max() + side), -1)
    for up, right in np.ndindex(side, side):
        np.maximum.at(last, (row + up, column + right), np.arange(len(seen)))
    depth = np.pad(np.where(last < 0, 0, seen[last, 2]), 1)
    around = np.maximum.reduce(
        [depth[2:, 1:-1], depth[:-2, 1:-1], depth[1:-1, 2:], depth[1:-1, :-2]]
    )
    hidden = (around - depth[1:-1, 1:-1] - side).clip(0)  # how far behind its neighbours it lies
    shade = 0.55 + 0.45 * np.exp(-hidden / (3 * side))
    axes.imshow(
        np.where(last[..., None] < 0, 1.0, colours[last] * shade[..., None]), origin="lower"
    )
    axes.set_axis_off()
