"""A picture of a scan's truth, prediction and errors, from above and in section."""

from collections.abc import Sequence
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sparselight.datamodules.core.samples import Array

from ...utils.figures import IGNORED, MOST_IN_LEGEND, add_legend
from ...utils.point_drawing import draw_from_above, label_coordinates, near_middle
from ..objects.matching import Outcome
from .object_views import colours_of_objects, legend_of_objects
from .picture_points import ShownPoints

_RIGHT, _WRONG = (0.86, 0.88, 0.86), (0.85, 0.0, 0.55)
_UNKNOWN = (1.0, 0.95, 0.75)  # among the errors, where grey means right
_INCHES = 18  # across
_SECTION_SHARE, _SECTION_POINTS = 0.05, 2500  # the wider of the two counts


class View(NamedTuple):
    name: str
    colours: Array  # [points, 3], from 0 to 1


def views_of(shown: ShownPoints, palette: Array) -> list[View]:
    """Only the prediction, if no point has a truth."""
    if shown.objects is not None:
        return list(starmap(View, colours_of_objects(shown, palette).items()))
    prediction = View("Prediction", palette[shown.predicted])
    if not (shown.truth >= 0).any():
        return [prediction]
    outcome = np.where(shown.truth < 0, 2, shown.truth != shown.predicted)
    errors = View("Errors", np.array([_RIGHT, _WRONG, _UNKNOWN])[outcome])
    return [View("Truth", palette[shown.truth]), prediction, errors]


def draw_scan(shown: ShownPoints, classes: Sequence[str], palette: Array, title: str) -> Figure:
    """The scan's longer side lies across the picture. `palette` is from `class_colours`."""
    if len(shown.points) == 0:
        figure = Figure(figsize=(6, 1))
        figure.suptitle(f"{title}: no points", parse_math=False)
        return figure
    rows = np.flatnonzero(near_middle(shown.points))
    rows = rows[np.argsort(shown.points[rows, 2], kind="stable")]  # the highest is drawn last
    points, names = shown.points[rows], list(shown.axes)
    sides = np.maximum(np.ptp(points, axis=0), 1e-9)
    if is_turned := sides[1] > 1.5 * sides[0]:
        points, sides, names = (
            points[:, [1, 0, 2]],
            sides[[1, 0, 2]],
            [names[1], names[0], names[2]],
        )
    views = views_of(shown, palette)
    is_wrong = (shown.truth[rows] >= 0) & (shown.truth[rows] != shown.predicted[rows])
    in_object = np.zeros(len(rows), bool)
    if shown.objects is not None:
        is_wrong = shown.objects[rows, 2] > Outcome.FOUND
        in_object |= (shown.objects[rows, :2] > 0).any(axis=1)
    in_section = _section(points[:, 1])
    figure, pairs = _layout(len(views), sides)
    for (name, colours), (above, section) in zip(views, pairs, strict=True):
        # An error shows even under a tree, and an object even under the table that a camera sees.
        order = np.argsort(in_object + 2 * is_wrong * (name == "Errors"), kind="stable")
        draw_from_above(above, points[order], colours[rows][order])
        for edge in (points[in_section, 1].min(), points[in_section, 1].max()):
            above.axhline(edge, color="black", linewidth=0.7, linestyle="--")
        if is_turned:  # a quarter turn, which unlike a swap is no mirror image
            above.invert_yaxis()
        _draw_section(section, points[in_section], colours[rows][in_section], is_turned)
        section.set(title=f"{name}, between the dashed lines", xlim=above.get_xlim())
        above.set(title=f"{name}, from above")
        label_coordinates(above, names)
        label_coordinates(section, names[::2])
    if shown.objects is not None:
        true = shown.outcomes[: Outcome.SPURIOUS].sum()
        title += f": {shown.outcomes[Outcome.FOUND]:,} of {true:,} objects found" * bool(true)
    elif known := int((shown.truth[rows] >= 0).sum()):
        title += f": {is_wrong.sum() / known:.1%} of the points with a class are wrong"
    figure.suptitle(title, fontsize=15, parse_math=False)
    _add_legend(figure, shown, classes, palette, has_truth=len(views) > 1)
    return figure


def _layout(count: int, sides: Array) -> tuple[Figure, list[Any]]:
    """For each view, its axes from above and in section: in a column, or for a strip a row."""
    flatness = sides[1] / sides[0]
    if flatness < 0.5 and count > 1:
        figure = Figure(figsize=(_INCHES, count * 3.4 + 1), layout="constrained")
        return figure, list(figure.subplots(count, 2))
    side = _INCHES / count if count > 1 else _INCHES * 2 / 3
    heights = [side * max(flatness, 0.2), side * 0.4 if count > 1 else side * 0.25]
    figure = Figure(figsize=(side * count, sum(heights) + 1.4), layout="constrained")
    return figure, list(figure.subplots(2, count, squeeze=False, height_ratios=heights).T)


def _section(across: Array) -> Array:
    """A mask of the points in a band along the middle."""
    share = min(max(_SECTION_SHARE, _SECTION_POINTS / len(across)), 1)
    low, high = np.quantile(across, (0.5 - share / 2, 0.5 + share / 2), method="nearest")
    is_inside: Array = (across >= low) & (across <= high)
    return is_inside


def _draw_section(axes: Axes, points: Array, colours: Array, is_turned: bool) -> None:
    order = np.argsort(
        points[:, 1] if is_turned else -points[:, 1]
    )  # seen from the picture's lower edge
    size = float(np.clip(20_000 / len(points), 1, 12))
    axes.scatter(points[order, 0], points[order, 2], size, colours[order], linewidths=0)


def _add_legend(
    figure: Figure, shown: ShownPoints, classes: Sequence[str], palette: Array, has_truth: bool
) -> None:
    present = np.union1d(shown.predicted, shown.truth[shown.truth >= 0])[:MOST_IN_LEGEND]
    entries: list[tuple[str, Any]] = [(classes[number], palette[number]) for number in present]
    if has_truth:
        entries += [("(right)", _RIGHT), ("(wrong)", _WRONG)]
    if has_truth and (shown.truth < 0).any():
        entries += [("(no class)", IGNORED), ("(not scored)", _UNKNOWN)]
    if shown.objects is not None:
        entries = legend_of_objects(shown, classes, palette)
    patches = [Patch(facecolor=colour, edgecolor="grey") for _, colour in entries]
    names = [name for name, _ in entries]
    add_legend(figure, patches, names, loc="outside lower center", ncols=8, fontsize=13)
