"""A picture of some samples, each with its name and class."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sparselight.datamodules import Cloud, DataError, FileData, Sample
from sparselight.datamodules.core.samples import Array, targets_of
from sparselight.datamodules.core.targets import LABEL
from sparselight.datamodules.formats.remarks import collecting
from sparselight.datamodules.reading.frames import Frame
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.sources.items import Item

from ..prediction.scans.object_views import object_colours
from ..prediction.scans.picture_axes import PLAIN_AXES, AxisNames, axis_names, in_own_units
from ..utils.figures import add_class_legend, as_png, class_colours, height_colours
from ..utils.pictures import render
from ..utils.point_drawing import VIEW, near_middle
from .fields import read_unlabelled
from .scan_panel import draw_scan_panel
from .sections import name_under, printable

_MOST_DRAWN = 300_000  # points of one sample

Palette = Callable[[Any], Array]  # from labels to colours


class Panel(NamedTuple):
    title: str
    content: Sample | Array  # or an RGB image
    axes: AxisNames = PLAIN_AXES


def title_of(root: Path, item: Item) -> str:
    """The file, and which of its samples if it has several."""
    file = name_under(root, item.source.path)
    has_several = len(item.entry.keys) > 1
    return f"{file}: {printable(item.key)}" if has_several and item.key else file


def unlabelled_panel(
    data: FileData, root: Path, file: Path, cloud: Cloud | None, sample: Any
) -> Panel:
    """Make the panel of a sample as it was read, before any training."""
    name = name_under(root, file)
    if cloud is None or not isinstance(data, ScanData):
        return panel_of(data, name, sample)
    frame = Frame()
    with suppress(DataError):  # loading will name a CRS that cannot be understood
        frame = data.reader.frame_of(file, cloud)
    points = frame.points(sample.points)
    is_finite = np.isfinite(points).all(axis=1)
    label = sample.label[is_finite] if np.ndim(sample.label) else sample.label
    return Panel(name[-40:], Sample(points[is_finite], label), axis_names(frame))


def panel_of(data: FileData, name: str, sample: Any, item: Item | None = None) -> Panel:
    label = (targets_of(sample)).get(LABEL)
    title = name[-40:]
    if label is not None and not label.per_point and label.values >= 0:
        title += f"\n{printable(data.classes[int(label.values)])[:40]}"
    if isinstance(data, ScanData) and item is not None:
        points, axes = in_own_units(sample.points, data.scales, item.entry.facts)
        return Panel(title, replace(sample, points=points), axes)
    if isinstance(sample, Sample):
        return Panel(title, sample)
    image = render(data.batch_maker()([sample]).inputs)[0]
    return Panel(title, image.permute(1, 2, 0).numpy())


def draw_samples(panels: Sequence[Panel], classes: Sequence[str], data: FileData) -> bytes:
    """Make a PNG. Points have the colours of their classes if those differ, or else of heights."""
    palette = class_colours(classes, getattr(data, "label_map", None))
    panels = [Panel(title, _drawn_part(content), axes) for title, content, axes in panels]
    labels = [np.unique(p.content.label) for p in panels if _has_point_labels(p.content)]
    drawn = np.unique(np.concatenate([np.zeros(0, int), *labels]))
    by_class = palette.__getitem__ if len(drawn) > 1 else None
    figure = (_scan_figure if data.labels_points else _sample_figure)(panels, by_class)
    if by_class is not None:
        add_class_legend(figure, classes, palette, drawn.tolist())
    return as_png(figure)


def draw_objects(data: ScanData, root: Path, files: Sequence[Path], field: str) -> bytes:
    """Make a PNG of some scans in which each object of a field has its own colour."""
    panels = []
    for file in files:
        with suppress(DataError), collecting():  # all that was said when it was first read
            cloud, sample = read_unlabelled(data, file, field)
            title, scan, axes = unlabelled_panel(data, root, file, cloud, sample)
            panels.append(Panel(f"{title}: {printable(field)}", _drawn_part(scan), axes))
    return as_png(_scan_figure(panels or [Panel("", np.zeros(0))], object_colours))


def _has_point_labels(content: Any) -> TypeGuard[Sample]:
    return isinstance(content, Sample) and np.ndim(content.label) > 0


def _drawn_part(content: Sample | Array) -> Sample | Array:
    """Take a bounded number of a sample's points, without its strays."""
    if not isinstance(content, Sample) or content.strokes is not None or not len(content.points):
        return content
    rows = np.random.default_rng(0).permutation(len(content.points))[:_MOST_DRAWN]
    rows = rows[near_middle(content.points[rows, :3])]
    label = np.asarray(content.label)[rows] if np.ndim(content.label) else content.label
    return Sample(content.points[rows, :3], label)


def _colours(sample: Sample, palette: Palette | None) -> Array | None:
    return palette(sample.label) if palette is not None and _has_point_labels(sample) else None


def _scan_figure(panels: Sequence[Panel], palette: Palette | None) -> Figure:
    figure = Figure(figsize=(max(4.6 * len(panels), 7), 9), layout="constrained")
    columns = figure.subplots(2, len(panels), squeeze=False).T
    for (title, scan, names), (above, air) in zip(panels, columns, strict=True):
        above.set_title(title, fontsize=9, parse_math=False)
        air.set_axis_off()
        if isinstance(scan, Sample) and len(scan.points):
            draw_scan_panel(above, air, scan.points, _colours(scan, palette), names)
    return figure


def _sample_figure(panels: Sequence[Panel], palette: Palette | None) -> Figure:
    columns = math.ceil(math.sqrt(len(panels)))
    rows, side = math.ceil(len(panels) / columns), min(10 / columns, 6)
    figure = Figure(figsize=(side * columns + 2, side * rows), layout="constrained")
    for place, (title, content, _) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
        if not isinstance(content, Sample):
            axes.imshow(content)
        elif content.strokes is not None:
            _draw_strokes(axes, content.points, content.strokes)
        elif len(content.points):
            _draw_points(axes, content.points, _colours(content, palette), side)
    return figure


def _draw_strokes(axes: Axes, points: Array, strokes: Array) -> None:
    for stroke in np.unique(strokes):
        axes.plot(*points[strokes == stroke].T[:2], marker=".", markersize=3)
    axes.set_aspect("equal", "datalim")


def _draw_points(axes: Axes, points: Array, colours: Array | None, inches: float) -> None:
    colours = height_colours(points[:, -1]) if colours is None else colours
    points = points - np.median(points, axis=0)
    seen = points @ VIEW.T if points.shape[1] == 3 else np.pad(points, ((0, 0), (0, 2)))
    order = np.argsort(seen[:, 2])
    size = float(np.clip(4000 * inches**2 / len(points), 0.5, 25))
    axes.scatter(seen[order, 0], seen[order, 1], size, colours[order], linewidths=0)
    axes.set_aspect("equal", "datalim")
