"""Image files, and how values of more than eight bits become bytes."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION, SAMPLEFORMAT

from ..core.samples import Array
from .arrays import read_idx
from .guards import broken
from .remarks import passed_over

Range = tuple[float, float]  # the values of black and of white

DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm", ".pbm")  # the others hold only bytes


class Pixels(NamedTuple):
    """`[images, height, width, channels]` values as they are stored, and how opaque each is."""

    values: Array
    opacity: Array | None = None  # from 0 to 1, with one channel

    @property
    def depth(self) -> str | None:
        """The kind of values beyond eight bits: `integer` or `float`, or None for bytes."""
        if self.values.dtype == np.uint8:
            return None
        return "float" if self.values.dtype.kind == "f" else "integer"

    def extremes(self) -> Range:
        """Return the lowest and the highest finite value, with 0 among them."""
        finite = self.values[np.isfinite(self.values)]
        return float(finite.min(initial=0)), float(finite.max(initial=0))

    def as_bytes(self, shown: Range | None = None) -> Array:
        """Scale the range `shown` to bytes, and blend transparency onto white or black."""
        colour = self.values if shown is None else _scaled(self.values, *shown)
        if self.opacity is None:
            return colour
        colour = colour.astype(np.float32)
        is_dark_ink = (colour * self.opacity).sum() < 128 * 3 * self.opacity.sum()
        paper = 255 if is_dark_ink else 0
        return np.asarray((colour * self.opacity + paper * (1 - self.opacity)).round(), np.uint8)


def read_pixels(path: Path) -> Pixels:
    if "ubyte" in path.name.lower():
        stack = read_idx(path)
        if stack.ndim != 3 or stack.dtype != np.uint8:
            cause = f"expected images of bytes, got {stack.dtype} of shape {list(stack.shape)}"
            raise broken(path, cause)
        # EMNIST is stored on its side.
        stack = stack.transpose(0, 2, 1) if "emnist" in path.name.lower() else stack
        return Pixels(stack[..., None])
    with _open(path) as opened:
        has_deep_colour = _has_deep_colour(opened)
        is_unsigned = opened.format == "TIFF" and _tags(opened).get(SAMPLEFORMAT, (1,))[0] == 1
        image = ImageOps.exif_transpose(opened)
        passed_over(path, getattr(opened, "n_frames", 1) - 1, "frame(s) after an image's first")
        if image.mode == "I" and is_unsigned:  # Pillow takes 32 bits for signed
            return Pixels(np.asarray(image).view(np.uint32)[None, ..., None])
        if image.mode.startswith(("I", "F")):  # `convert` would clip these modes
            return Pixels(np.asarray(image)[None, ..., None])
        values = np.asarray(image.convert("RGBA"))[None]
    colour, opacity = values[..., :3], values[..., 3:] / np.float32(255)
    if has_deep_colour:
        colour = colour.astype(np.uint16) << 8 | _low_bytes(path)
    return Pixels(colour, opacity)


def is_deep(path: Path) -> bool:
    """Whether an image has more than eight bits in a channel. Only its header is read."""
    with _open(path) as image:
        return image.mode.startswith(("I", "F")) or _has_deep_colour(image)


def range_in_use(depth: str, extremes: Iterable[Range]) -> Range:
    """Choose black and white for some images: white is the top of the bits in use, or 1.

    >>> range_in_use("integer", [(0, 3000), (0, 70)]), range_in_use("float", [(0, 0.9)])
    ((0, 4095), (0, 1))
    """
    lows, highs = zip(*extremes, strict=True)
    high = max(highs)
    # A value such as -9999 beside fractions marks missing data, and is clipped to black.
    low = min((low for low in lows if high == 0 or low >= -16 * high), default=0)
    if depth == "integer" or high > 127:
        return low, 2 ** max(round(high), 1).bit_length() - 1
    return low, 1 if 0.5 <= high <= 1 or high == low else high


def _open(path: Path) -> Image.Image:
    """Open an image, or refuse a TIFF of a form that Pillow does not know or would scramble."""
    advice = (
        "save it with grey 32-bit floats, or with whole numbers of 8 or 16 bits, pixel by pixel"
    )
    try:
        image = Image.open(path)
    except UnidentifiedImageError:
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise
        raise broken(path, f"it is no TIFF of a form that is read; {advice}") from None
    bits = _tags(image).get(BITSPERSAMPLE, ())
    if _tags(image).get(PLANAR_CONFIGURATION) == 2 and len(bits) > 1 and max(bits) > 8:
        image.close()
        raise broken(path, f"its 16-bit colours lie in separate planes; {advice}")
    return image


def _tags(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _scaled(values: Array, black: float, white: float) -> Array:
    levels = np.nan_to_num(values.astype(np.float64) - black).clip(0, white - black)
    # For a wide range, floor division keeps exactly the upper eight bits of whole numbers.
    if white - black >= 255:
        return np.asarray(levels * 256 // (white - black + 1), np.uint8)
    return np.asarray((levels * 255 / (white - black)).round(), np.uint8)


def _raw_mode(image: Image.Image) -> str:
    """Return Pillow's raw mode, such as `RGB;16B`, for an image that is not loaded yet."""
    arguments = image.tile[0].args if getattr(image, "tile", None) else None  # type: ignore[attr-defined]
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _has_deep_colour(image: Image.Image) -> bool:
    return re.fullmatch(r"RGB[AX]?;16[BLN]", _raw_mode(image)) is not None


def _low_bytes(path: Path) -> Array:
    """Read the low bytes of 16-bit colours.

    Pillow keeps only the high byte, so it is told the opposite byte order.
    """
    with Image.open(path) as image:
        mode = _raw_mode(image)
        is_big = mode[-1] == "B" or (mode[-1] == "N" and not np.little_endian)
        swapped = mode[:-1] + ("L" if is_big else "B")
        image.tile = [
            tile._replace(
                args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
            )
            for tile in image.tile
        ]
        return np.asarray(ImageOps.exif_transpose(image))[None, ..., :3]
