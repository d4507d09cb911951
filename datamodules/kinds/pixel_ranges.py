"""Which values are black and white in images of more than eight bits.

One range holds for a whole data set and for its model, so that a dark image stays dark.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..formats.guards import broken, reading
from ..formats.pixels import DEEP_SUFFIXES, Pixels, Range, is_deep, range_in_use, read_pixels
from ..formats.remarks import collecting
from ..sources import cache

Ranges = dict[str, Range]  # for each depth

FULL = "full"
_FULL_RANGES: Ranges = {"integer": (0, 65_535), "float": (0, 255)}
_USUAL_RANGES: Ranges = {"integer": (0, 65_535), "float": (0, 1)}
_ADVICE = "name the values of black and white, as in data.pixel_range=[0,4095]"


def checked_ranges(given: Any) -> Ranges | str | None:
    """Return the setting `pixel_range` with a range for each depth that it speaks of."""
    if given is None or given == FULL:
        return given and FULL
    ranges = dict(given) if isinstance(given, Mapping) else dict.fromkeys(_USUAL_RANGES, given)
    for depth, ends in ranges.items():
        is_pair = isinstance(ends, Sequence) and len(ends) == 2
        is_pair = is_pair and all(isinstance(end, int | float) for end in ends)
        if depth not in _USUAL_RANGES or not (is_pair and 0 < ends[1] - ends[0] < np.inf):
            raise DataError(f"data.pixel_range gives black and white, as [0,4095]; got {given!r}")
    return {depth: (black, white) for depth, (black, white) in ranges.items()}


def found_ranges(files: Sequence[Path], cache_dir: Path) -> Ranges | None:
    """Find the ranges that some images use, or None if all hold bytes. The cache keeps them."""
    files = [file for file in files if file.suffix.lower() in DEEP_SUFFIXES]
    if not files:
        return None

    def survey() -> cache.Parsed:
        extremes: dict[str, list[Range]] = {}
        for file in files:
            with reading(file), collecting():  # parsing makes the same remarks
                if is_deep(file):
                    pixels = read_pixels(file)
                    extremes.setdefault(str(pixels.depth), []).append(pixels.extremes())
        return cache.Parsed([], {key: range_in_use(key, found) for key, found in extremes.items()})

    with reading(files[0]):
        found = cache.cached(cache_dir, files, "pixel ranges", survey).facts
    return {depth: (black, white) for depth, (black, white) in found.items()} or None


def scaled_to_bytes(path: Path, pixels: Pixels, ranges: Ranges | str | None) -> Array:
    """Scale an image by the range for its depth, or refuse one that is plainly on another scale."""
    if pixels.depth is None:
        return pixels.as_bytes()
    if isinstance(ranges, str):
        return pixels.as_bytes(_FULL_RANGES[pixels.depth])
    known = (ranges or {}).get(pixels.depth)
    black, white = known or _USUAL_RANGES[pixels.depth]
    low, high = pixels.extremes()
    far_above = np.count_nonzero(pixels.values > white + (white - black))
    is_clipped = 2 * far_above > np.count_nonzero(pixels.values > black)
    if is_clipped or (known is None and 0 < high < white / 4):
        cause = (
            f"its values reach from {low:g} to {high:g}, where {black:g} to {white:g} is expected"
        )
        raise broken(path, f"{cause}; {_ADVICE}")
    return pixels.as_bytes((black, white))
