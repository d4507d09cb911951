"""A picture of some samples, each with its name and class."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sparselight.datamodules import FileData, Sample
from sparselight.datamodules.files import Item
from sparselight.datamodules.samples import Array, targets_of
from sparselight.datamodules.targets import LABEL

from ..prediction.scan_picture import near_middle
from ..utils.figures import add_legend, as_png, class_colours
from ..utils.pictures import render
from .sections import name_under, printable

_MOST_DRAWN = 150_000  # points of one sample
_MOST_IN_LEGEND = 30
# Screen right, screen up and towards the viewer, looking down on a scene whose z is up.
_VIEW = np.array([[0.87, -0.5, 0.0], [0.29, 0.5, 0.82], [-0.41, -0.71, 0.57]])


class Panel(NamedTuple):
    title: str
    content: Sample | Array  # or an RGB image


def title_of(root: Path, item: Item) -> str:
    """The file, and which of its samples if it has several."""
    file = name_under(root, item.source.path)
    has_several = len(item.entry.keys) > 1
    return f"{file}: {printable(item.key)}" if has_several and item.key else file


def panel_of(data: FileData, name: str, sample: Any) -> Panel:
    label = (targets_of(sample) or {}).get(LABEL)
    title = name[-40:]
    if label is not None and not label.per_point and label.values >= 0:
        title += f"\n{printable(data.classes[int(label.values)])[:40]}"
    if isinstance(sample, Sample):
        return Panel(title, sample)
    image = render(data.collate_fn(False)([sample]).inputs)[0]
    return Panel(title, image.permute(1, 2, 0).numpy())


def draw_samples(panels: Sequence[Panel], classes: Sequence[str]) -> bytes:
    """A PNG. Points have the colour of their class if each has one, and else of their height."""
    columns = math.ceil(math.sqrt(len(panels)))
    rows, side = math.ceil(len(panels) / columns), min(10 / columns, 6)
    figure = Figure(figsize=(side * columns + 2, side * rows), layout="constrained")
    drawn: set[int] = set()
    for place, (title, content) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
        if not isinstance(content, Sample):
            axes.imshow(content)
        elif content.strokes is not None:
            _draw_strokes(axes, content.points, content.strokes)
        elif len(content.points):
            drawn |= _draw_points(axes, content, side, class_colours(classes))
    if drawn:
        shown = sorted(drawn)[:_MOST_IN_LEGEND]
        patches = [Patch(color=colour) for colour in class_colours(classes)[shown]]
        names = [classes[label] if label >= 0 else "(ignored)" for label in shown]
        add_legend(figure, patches, names, loc="outside right upper")
    return as_png(figure)


def _draw_strokes(axes: Axes, points: Array, strokes: Array) -> None:
    for stroke in np.unique(strokes):
        axes.plot(*points[strokes == stroke].T[:2], marker=".", markersize=3)
    axes.set_aspect("equal", "datalim")


def _draw_points(axes: Axes, sample: Sample, inches: float, palette: Array) -> set[int]:
    """Gives the classes that were drawn."""
    rows = np.random.default_rng(0).permutation(len(sample.points))[:_MOST_DRAWN]
    points = sample.points[rows, :3] - np.median(sample.points[rows, :3], axis=0)
    is_near = near_middle(points)
    rows, points = rows[is_near], points[is_near]
    seen = points @ _VIEW.T if points.shape[1] == 3 else np.pad(points, ((0, 0), (0, 2)))
    order = np.argsort(seen[:, 2])
    labels = np.asarray(sample.label)[rows[order]] if np.ndim(sample.label) else None
    colours: Any = points[order, -1] if labels is None else palette[labels]
    size = float(np.clip(4000 * inches**2 / len(rows), 0.5, 25))
    axes.scatter(seen[order, 0], seen[order, 1], size, colours, linewidths=0)
    axes.set_aspect("equal", "datalim")
    return set() if labels is None else set(np.unique(labels).tolist())
