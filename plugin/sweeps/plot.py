"""`results.png`: the ranking, and the metric against each setting that varied."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from .groups import NAME, Group
from .identity import short

_MOST_PLOTTED = 40
_MOST_PANELS = 6


def plot_results(groups: Sequence[Group], metric: str) -> bytes:
    """A dot is a group's mean and a bar its deviation. The small marks are its runs."""
    scored = [group for group in groups if group.values(metric)]
    top = scored[:_MOST_PLOTTED]
    keys = [key for key in groups[0].labels if key != NAME][:_MOST_PANELS]
    heights = [1.2 + 0.25 * len(top), 3] if keys else [1.6 + 0.25 * len(top)]
    figure = Figure(figsize=(max(8, 3 * len(keys)), sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]

    ranking = parts[0].subplots()
    means, deviations = _statistics(top, metric)
    ranking.errorbar(means, range(len(top)), xerr=deviations, fmt="o")
    for row, group in enumerate(top):
        values = group.values(metric)
        if len(values) > 1:
            ranking.plot(values, [row] * len(values), "|", color="grey")
    names = [", ".join(map(short, g.labels.values()))[:50] or g.runs[0].name[:50] for g in top]
    ranking.set_yticks(range(len(top)), names, parse_math=False)
    ranking.set_ylim(max(len(top), 1) - 0.5, -0.5)
    ranking.grid(axis="y", alpha=0.3)
    finished, total = sum(g.finished for g in groups), sum(g.expected for g in groups)
    ranking.set_title(f"{finished} of {total} runs finished; in the order of the table")
    ranking.set_xlabel(metric, parse_math=False)

    panels = parts[1].subplots(1, len(keys), sharey=True, squeeze=False)[0] if keys else []
    for axes, key in zip(panels, keys, strict=True):
        having = [group for group in scored if group.labels[key]]
        places = _places(axes, [group.labels[key] for group in having])
        means, deviations = _statistics(having, metric)
        axes.errorbar(places, means, yerr=deviations, fmt="o")
        axes.set_xlabel(key, parse_math=False)
        panels[0].set_ylabel(metric, parse_math=False)
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=110)
    return buffer.getvalue()


def _statistics(groups: Sequence[Group], metric: str) -> tuple[list[Any], list[float]]:
    return [g.mean(metric) for g in groups], [g.deviation(metric) or 0.0 for g in groups]


def _places(axes: Any, values: Sequence[str]) -> list[float]:
    """Numbers stand where they are, on a log scale if they span a decade. Texts get a tick each."""
    try:
        places = [float(value) for value in values]
    except ValueError:
        names = sorted(set(values))
        axes.set_xticks(range(len(names)), [name[:20] for name in names], parse_math=False)
        axes.set_xlim(-0.5, len(names) - 0.5)
        return [names.index(value) for value in values]
    if places and 0 < 10 * min(places) <= max(places):
        axes.set_xscale("log")
    return places
