"""Resolving the settings that say `auto` by the sizes of the training scans' objects."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.samples import Array
from ..encoders.grid import VoxelEncoder, is_auto
from ..sources.items import Item
from .boxes import Rectangle
from .choices import Crops, Given, Resolved, crops_in_an_epoch, rounded, voxel_size_of
from .merging import count_sites
from .objects import ScanObjects
from .scan import Scan

_VOXELS_ACROSS = (16, 14, 12, 10, 8)  # the median object; the first that the points fill is taken
_POINTS_PER_SITE = 3
_MOST_STRETCH = 2  # of a voxel's height over its width, for tall objects
_CROP_SITES = 6000
_CROP_WIDTHS = (2.5, 10)  # the least and the most, in widths of a large object
_MOST_POINTS_PER_SITE = 4  # more would cost time, and hardly change a site's features
_OBJECTS_PER_CROP = 10  # by which an epoch's length is found
_PROBED = 24  # objects


def resolve_by_objects(
    given: Given,
    items: Sequence[Item],
    objects: Sequence[ScanObjects],
    scan_of: Callable[[Item], Scan],
    batch_size: int,
) -> Resolved | None:
    """Find a value for each `auto`. None if no object of the `items` has a width."""
    if not any((own.highs > own.lows)[:, :2].any() for own in objects):
        return None
    extents = np.concatenate([own.highs - own.lows for own in objects])
    extents = extents[extents[:, :2].any(axis=1)]
    widths, found = extents[:, :2].mean(axis=1), dict[str, Any]()
    encoder, side, per_scan = given
    large = float(np.quantile(widths, 0.9))
    if isinstance(encoder, VoxelEncoder) and is_auto(encoder.voxel_size):
        width = float(np.median(widths))
        size = _find_voxel(_around_objects(items, objects, scan_of, width), extents, width)
        encoder, found["encoder.voxel_size"] = replace(encoder, voxel_size=size), size

    def sites_in(side: float) -> float:
        return _mean_sites(_around_objects(items, objects, scan_of, side), voxel_size_of(encoder))

    if isinstance(side, str):
        least, most = (large * count for count in _CROP_WIDTHS)
        filled = least * math.sqrt(_CROP_SITES / sites_in(least))
        side = found["crop_size"] = rounded(np.clip(filled, least, most))
    most_points = None
    if side and voxel_size_of(encoder) is not None:
        most_points = round(_MOST_POINTS_PER_SITE * max(sites_in(side), _CROP_SITES))
    if isinstance(per_scan, str):
        wanted = np.array([len(own.counts) for own in objects]) / _OBJECTS_PER_CROP
        counts = crops_in_an_epoch(wanted, batch_size)
        found["crops_per_scan"] = round(counts.mean())
    else:
        counts = np.full(len(items), per_scan)
    return Resolved(encoder, Crops(side, counts, True, most_points), found)


def _around_objects(
    items: Sequence[Item],
    objects: Sequence[ScanObjects],
    scan_of: Callable[[Item], Scan],
    side: float,
) -> list[Array]:
    """Read the points in a square around each of some objects."""
    places = np.repeat(np.arange(len(items)), [len(own.counts) for own in objects])
    centres, patches = np.concatenate([own.centres for own in objects]), []
    for row in np.unique(np.linspace(0, len(places) - 1, _PROBED).astype(int)):
        scan = scan_of(items[int(places[row])])
        patches.append(scan.positions(scan.rows_in(Rectangle.around(centres[row], side))))
    return patches


def _find_voxel(patches: Sequence[Array], extents: Array, width: float) -> list[float]:
    shape = np.ones(extents.shape[1])
    shape[2:] = np.clip(np.median(extents[:, 2:], axis=0) / width, 1, _MOST_STRETCH)
    points = np.mean(list(map(len, patches)))
    for across in _VOXELS_ACROSS:
        size = shape * width / across
        if points >= _POINTS_PER_SITE * _mean_sites(patches, size):
            break
    return [rounded(length) for length in size]


def _mean_sites(patches: Sequence[Array], voxel_size: Array | None) -> float:
    sites = [len(own) if voxel_size is None else count_sites(own, voxel_size) for own in patches]
    return max(float(np.mean(sites)), 1)
