"""Resolving the settings that say `auto`, from the training scans."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..encoders.grid import Encoder, VoxelEncoder, is_auto
from ..formats.cloud import Cloud
from ..reading.features import find_field
from ..sources.items import Item
from .boxes import Rectangle
from .scan import Scan

_POINTS_PER_SITE = 3  # a voxel is no finer than this allows, so that a sparser survey fills it too
_FLATNESS = 3  # a voxel's width over its height, which parts the ground from low plants
_SIDES = (1, 1.5, 2, 3, 4, 5, 6, 7, 8)  # times a power of ten
_WIDEST_METRES, _HIGHEST_METRES = 2.0, 0.5  # coarser voxels lose houses and bushes
_PATCH_POINTS, _PATCHES = 20_000, 8
_MAX_PATCHED = 8  # scans
_CROP_SITES = 8000
_MOST_WHOLE_POINTS = 500_000  # in a scan that trains without crops
_LEAST_STEPS, _MOST_STEPS = 30, 500  # in an epoch


class Crops(NamedTuple):
    side: float | None  # None for whole scans
    counts: Array  # in an epoch, from each scan
    on_objects: bool = False  # whether most lie around a labelled object
    most_points: int | None = None  # a crop with more is thinned


class Given(NamedTuple):
    """The settings of `ScanData` that may say `auto`, once its features are known."""

    encoder: Encoder | None
    crop_size: float | str | None
    crops_per_scan: int | str


class Resolved(NamedTuple):
    """Those settings with no `auto` left. `found` has what took its place, by the config's keys."""

    encoder: Encoder | None
    crops: Crops
    found: dict[str, Any]


def resolve(
    given: Given, items: Sequence[Item], scan_of: Callable[[Item], Scan], batch_size: int
) -> Resolved:
    """Find a value for each `auto` from the training scans, which are read only if there is one."""
    encoder, side, per_scan = given
    needs_voxel = isinstance(encoder, VoxelEncoder) and is_auto(encoder.voxel_size)
    needs_crops = bool(items) and (is_auto(side) or is_auto(per_scan))
    found: dict[str, Any] = {}
    patches = []
    if needs_voxel or needs_crops:
        probed = list(map(scan_of, items[:: len(items) // _MAX_PATCHED + 1]))
        if not (patches := _patches_of(probed)):
            raise DataError("there are no training samples")
    if needs_voxel:
        assert isinstance(encoder, VoxelEncoder)
        found["encoder.voxel_size"] = _find_voxel(patches, probed[0].scales.metres)
        encoder = replace(encoder, voxel_size=found["encoder.voxel_size"])
    if not needs_crops:
        counts = np.full(len(items), 1 if isinstance(per_scan, str) else per_scan)
        return Resolved(encoder, Crops(None if isinstance(side, str) else side, counts), found)
    sizes = [(len(scan), scan.density) for scan in map(scan_of, items)]
    in_a_crop = _points_in_a_crop(patches, voxel_size_of(encoder))
    crops = find_crops(sizes, in_a_crop, side, per_scan, batch_size)
    if is_auto(side) and crops.side:
        found["crop_size"] = crops.side
    if is_auto(per_scan) and crops.counts.max() > 1:
        found["crops_per_scan"] = round(crops.counts.mean())
    return Resolved(encoder, crops, found)


def voxel_size_of(encoder: Encoder | None) -> Array | None:
    return np.asarray(encoder.voxel_size) if isinstance(encoder, VoxelEncoder) else None


def find_features(cloud: Cloud, learnt: Sequence[str] = ()) -> list[str]:
    """Choose those of lidar's own fields that vary. Colours only serve without returns.

    A field that is `learnt` as a target is left out, since the network would only copy it.
    """
    targets = [find_field(cloud, [name]) for name in learnt]

    def varying(*names: str) -> list[str]:
        found = {name: find_field(cloud, [name]) for name in names}
        fields = {name: own for name, own in found.items() if not any(own is t for t in targets)}
        return [
            name
            for name, values in fields.items()
            if values is not None and values.dtype.kind in "biuf" and (values != values[:1]).any()
        ]

    returns = varying("several_returns", "last_return")
    return (returns or varying("red", "green", "blue")) + varying("intensity")


def _patches_of(scans: Sequence[Scan]) -> list[Array]:
    """Read the points of a few places, each as dense as its scan."""
    filled, patches = [scan for scan in scans if len(scan)], []
    generator = np.random.default_rng(0)
    for place in np.linspace(0, len(filled), _PATCHES if filled else 0, endpoint=False):
        scan = filled[int(place)]
        centre = scan.marks[generator.integers(len(scan.marks))]
        side = math.sqrt(_PATCH_POINTS / scan.density) if scan.density else math.inf
        patches.append(scan.positions(scan.rows_in(Rectangle.around(centre, side))))
    return patches


def _find_voxel(patches: Sequence[Array], metres: float | None) -> list[float]:
    """Choose a voxel for the patches' density. `metres` is the length of their unit, if known."""
    dim = patches[0].shape[1]
    shape = np.array([1, 1, 1 / _FLATNESS])[:dim]
    side = finest_side(patches, _POINTS_PER_SITE, _SIDES, shape) or 1.0
    size = side * shape
    if metres:
        limits = np.array([_WIDEST_METRES, _WIDEST_METRES, _HIGHEST_METRES])[:dim]
        size = np.minimum(size, limits / metres)
    return [rounded(length) for length in size]


def finest_side(
    patches: Sequence[Array], points_per_site: float, steps: Sequence[float], shape: Array | int = 1
) -> float | None:
    """Find the least of `steps` times a power of ten at which a site holds so many points."""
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
    """Settle `side` and `per_scan`, if they are `auto`, by each scan's count and density."""
    sizes = np.array([count for count, _ in scans])
    densities = [density for _, density in scans if density]
    density = float(np.median(densities)) if densities else None
    if isinstance(side, str):
        are_few = len(sizes) < _LEAST_STEPS * batch_size and np.median(sizes) > 2 * points_per_crop
        is_needed = are_few or sizes.max() > _MOST_WHOLE_POINTS
        side = rounded(math.sqrt(points_per_crop / density)) if density and is_needed else None
    if not isinstance(per_scan, str):
        return Crops(side, np.full(len(sizes), per_scan))
    if sizes.sum() < points_per_crop:  # too little to learn from, however often it is seen
        return Crops(side, np.ones(len(sizes), int))
    # Enough to see each point about once, within the limits of an epoch.
    covers = np.maximum(sizes / (density * side**2), 1) if side and density else np.ones(len(sizes))
    return Crops(side, crops_in_an_epoch(covers, batch_size))


def crops_in_an_epoch(wanted: Array, batch_size: int) -> Array:
    """Scale the crops that the scans want to the limits of an epoch. Each scan gets one."""
    steps = np.clip(wanted.sum() / batch_size, _LEAST_STEPS, _MOST_STEPS)
    counts: Array = np.maximum(np.rint(wanted / wanted.sum() * steps * batch_size), 1).astype(int)
    return counts


def _points_in_a_crop(patches: Sequence[Array], voxel_size: Array | None) -> float:
    """Give the points that fill a crop's sites, whose number decides how long a step takes."""
    return _CROP_SITES * (1 if voxel_size is None else _points_per_site(patches, voxel_size))


def _points_per_site(patches: Sequence[Array], voxel_size: Array | float) -> float:
    sites = 0
    for patch in filter(len, patches):
        cells = np.floor((patch - patch.min(axis=0)) / voxel_size)
        changes = np.diff(cells[np.lexsort(cells.T)], axis=0).any(axis=1)
        sites += 1 + int(changes.sum())
    return max(sum(map(len, patches)) / max(sites, 1), 1)


def rounded(length: float) -> float:
    return float(f"{length:.2g}")
