"""One scan in the picture of `inspect`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from sparselight.datamodules.core.samples import Array

from ..prediction.scans.picture_axes import AxisNames
from ..utils.figures import HEIGHTS
from ..utils.point_drawing import draw_from_above, draw_from_the_air, label_coordinates


def draw_scan_panel(
    above: Axes, air: Axes, points: Array, colours: Array | None, names: AxisNames
) -> None:
    """Draw a scan as a map and at an angle. Without `colours`, it is shaded by height."""
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    if colours is None:
        scale = ScalarMappable(Normalize(*np.quantile(points[:, 2], (0.01, 0.99))), HEIGHTS)
        colours = scale.to_rgba(points[:, 2])[:, :3]
        above.figure.colorbar(scale, ax=air, label=names[2], location="bottom", shrink=0.7)
    order = np.argsort(points[:, 2])  # the highest is drawn last
    draw_from_above(above, points[order], colours[order])
    label_coordinates(above, names)
    above.tick_params(labelsize=8)
    above.locator_params(axis="x", nbins=4)
    draw_from_the_air(air, points, colours)
