"""The samples of each split: their files, their classes and their density."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sparselight.datamodules import FileData, Sample
from sparselight.datamodules.batching.collating import BatchMaker
from sparselight.datamodules.core.objects import PLACE, TO_CENTRE
from sparselight.datamodules.core.samples import Array, targets_of
from sparselight.datamodules.core.targets import LABEL
from sparselight.datamodules.scans.sampler import ScanSamples
from sparselight.datamodules.sources.items import Item
from sparselight.datamodules.splits.splitting import Subset
from sparselight.ops import SparseTensor

T = TypeVar("T")

_MOST_PROBED = 1_000_000  # points


class SplitCounts(NamedTuple):
    files: list[Path]
    samples: int
    points: int
    labels: Array  # how many of each class, and last how many are ignored
    targets: dict[str, tuple[float, float]]  # the range of each real one


class Density(NamedTuple):
    """Medians over some samples."""

    points: float
    sites: float
    cells: int | None  # of a bounded grid
    points_per_area: float | None  # of scans, over the ground that they cover


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most so many, evenly from first to last."""
    rows = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[row] for row in rows]


def whole_samples(samples: Sequence[Any]) -> Sequence[Any]:
    """A split with each scan once, in place of its training crops."""
    return samples.whole() if isinstance(samples, ScanSamples) else samples


def items_of(data: FileData, samples: Sequence[Any]) -> Sequence[Item]:
    """Where each sample comes from. Empty if a user's `load` has made its own splits."""
    if isinstance(samples, ScanSamples):
        return samples.items
    rows = samples.rows if isinstance(samples, Subset) else ()
    return [data.index.items[row] for row in rows]


def count_split(data: FileData, samples: Sequence[Any]) -> SplitCounts:
    labels, points = np.zeros(len(data.classes) + 1, np.int64), 0
    ranges: dict[str, tuple[float, float]] = {}
    for sample in _each(samples):
        points += len(sample.points) if isinstance(sample, Sample) else 0
        for name, target in (targets_of(sample)).items():
            rows = target.as_rows()
            if name == LABEL:
                labels += np.bincount(rows % len(labels), minlength=len(labels))
            elif name not in (TO_CENTRE, PLACE) and len(known := rows[np.isfinite(rows)]):
                low, high = ranges.get(name, (np.inf, -np.inf))
                ranges[name] = min(low, known.min()), max(high, known.max())
    files = list(dict.fromkeys(item.source.path for item in items_of(data, samples)))
    return SplitCounts(files, len(samples), points, labels, ranges)


def density_of(make_batch: BatchMaker, samples: Sequence[Any]) -> Density | None:
    """None for dense images."""
    sites, points, cells = [], [], None
    for sample in samples:
        inputs = make_batch([sample]).inputs
        if not isinstance(inputs, SparseTensor):
            return None
        sites.append(len(inputs.coords))
        points.append(len(sample.points) if isinstance(sample, Sample) else sites[-1])
        cells = inputs.spatial_size and math.prod(inputs.spatial_size)
    areas = [covered_area(s.points) for s in samples if isinstance(s, Sample) and np.ndim(s.label)]
    per_area = sum(points) / sum(areas) if sum(areas) > 0 else None
    return Density(float(np.median(points)), float(np.median(sites)), cells or None, per_area)


def _each(samples: Sequence[Any]) -> Iterator[Any]:
    return (samples[row] for row in range(len(samples)))


def covered_area(points: Array) -> float:
    """In x and y. Coarse cells leave out the empty corners of a strip that lies askew."""
    if len(points) < 100 or points.shape[1] < 2:
        return 0
    flat = points[:: len(points) // _MOST_PROBED + 1, :2]
    low, high = np.quantile(flat, (0.001, 0.999), axis=0, method="nearest")  # without strays
    per_side = min(int(math.sqrt(len(flat) / 25)), 64)
    if (high <= low).any():
        return 0
    counts, _, _ = np.histogram2d(flat[:, 0], flat[:, 1], per_side, np.column_stack([low, high]))
    return float((counts > 0).mean() * np.prod(high - low))
