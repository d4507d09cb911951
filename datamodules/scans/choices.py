"""What the settings that say `auto` are, from the training scans."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.samples import Array
from ..formats.cloud import Cloud
from ..reading.features import find_field
from .boxes import Rectangle
from .scan import Scan

_POINTS_PER_SITE = 3  # a voxel is no finer than this allows, so that a sparser survey fills it too
_FLATNESS = 3  # a voxel's width over its height, which parts the ground from low plants
_SIDES = (1, 1.5, 2, 3, 4, 5, 6, 7, 8)  # times a power of ten
_WIDEST_METRES, _HIGHEST_METRES = 2.0, 0.5  # coarser voxels lose houses and bushes
_PATCH_POINTS, _PATCHES = 20_000, 8
_CROP_SITES = 8000
_MOST_WHOLE_POINTS = 500_000  # in a scan that trains without crops
_LEAST_STEPS, _MOST_STEPS = 30, 500  # in an epoch


class Crops(NamedTuple):
    side: float | None  # None for whole scans
    counts: Array  # in an epoch, from each scan


def find_features(cloud: Cloud) -> list[str]:
    """Those that lidar's own fields give and that vary. Colours only serve without returns."""

    def varying(*names: str) -> list[str]:
        fields = {name: find_field(cloud, [name]) for name in names}
        return [
            name
            for name, values in fields.items()
            if values is not None and values.dtype.kind in "biuf" and (values != values[:1]).any()
        ]

    returns = varying("several_returns", "last_return")
    return (returns or varying("red", "green", "blue")) + varying("intensity")


def patches_of(scans: Sequence[Scan]) -> list[Array]:
    """The points of a few places, each as dense as its scan."""
    filled, patches = [scan for scan in scans if len(scan)], []
    generator = np.random.default_rng(0)
    for place in np.linspace(0, len(filled), _PATCHES if filled else 0, endpoint=False):
        scan = filled[int(place)]
        centre = scan.marks[generator.integers(len(scan.marks))]
        side = math.sqrt(_PATCH_POINTS / scan.density) if scan.density else math.inf
        patches.append(scan.positions(scan.rows_in(Rectangle.around(centre, side))))
    return patches


def find_voxel(patches: Sequence[Array], metres: float | None) -> list[float]:
    """`metres` is the length of the data's unit, if that is known."""
    dim = patches[0].shape[1]
    shape = np.array([1, 1, 1 / _FLATNESS])[:dim]
    side = finest_side(patches, _POINTS_PER_SITE, _SIDES, shape) or 1.0
    size = side * shape
    if metres:
        limits = np.array([_WIDEST_METRES, _WIDEST_METRES, _HIGHEST_METRES])[:dim]
        size = np.minimum(size, limits / metres)
    return [_rounded(length) for length in size]


def finest_side(
    patches: Sequence[Array], points_per_site: float, steps: Sequence[float], shape: Array | int = 1
) -> float | None:
    """The least of `steps` times a power of ten at which a site holds so many points."""
    patches = [np.unique(patch, axis=0) for patch in patches]
    extent = max((float(np.ptp(p, axis=0).max()) for p in patches if len(p)), default=0)
    if extent == 0:
        return None
    largest = math.ceil(math.log10(extent))
    sides = [float(f"{n}e{power}") for power in range(largest - 5, largest + 1) for n in steps]
    place = bisect_left(sides, points_per_site, key=lambda s: _points_per_site(patches, s * shape))
    return sides[place] if place < len(sides) else None


def find_crops(
    scans: Sequence[tuple[int, float | None]],
    points_per_crop: float,
    side: float | str | None,
    per_scan: int | str,
    batch_size: int,
) -> Crops:
    """From each training scan's count and density. `side` and `per_scan` may be `auto`."""
    sizes = np.array([count for count, _ in scans])
    densities = [density for _, density in scans if density]
    density = float(np.median(densities)) if densities else None
    if isinstance(side, str):
        are_few = len(sizes) < _LEAST_STEPS * batch_size and np.median(sizes) > 2 * points_per_crop
        is_needed = are_few or sizes.max() > _MOST_WHOLE_POINTS
        side = _rounded(math.sqrt(points_per_crop / density)) if density and is_needed else None
    if not isinstance(per_scan, str):
        return Crops(side, np.full(len(sizes), per_scan))
    if sizes.sum() < points_per_crop:  # too little to learn from, however often it is seen
        return Crops(side, np.ones(len(sizes), int))
    # Enough to see each point about once, within the limits of an epoch.
    covers = np.maximum(sizes / (density * side**2), 1) if side and density else np.ones(len(sizes))
    steps = np.clip(covers.sum() / batch_size, _LEAST_STEPS, _MOST_STEPS)
    counts = np.rint(covers / covers.sum() * steps * batch_size)
    return Crops(side, np.maximum(counts, 1).astype(int))


def points_in_a_crop(patches: Sequence[Array], voxel_size: Array | None) -> float:
    """Its sites decide how long a step takes."""
    return _CROP_SITES * (1 if voxel_size is None else _points_per_site(patches, voxel_size))


def _points_per_site(patches: Sequence[Array], voxel_size: Array | float) -> float:
    sites = 0
    for patch in filter(len, patches):
        cells = np.floor((patch - patch.min(axis=0)) / voxel_size)
        changes = np.diff(cells[np.lexsort(cells.T)], axis=0).any(axis=1)
        sites += 1 + int(changes.sum())
    return max(sum(map(len, patches)) / max(sites, 1), 1)


def _rounded(length: float) -> float:
    return float(f"{length:.2g}")
