"""One unit of length and one range of colours, for scans whose files differ in them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..formats.cloud import field_key
from ..formats.remarks import report
from ..formats.units import length_of, unit_name, unit_setting
from .features import is_colour
from .frames import Frame

Facts = Mapping[str, Any]  # of one file, with what `stated_scales` gives


class Scales(NamedTuple):
    """What every file is converted to."""

    metres: float | None  # in one unit of length; None, where no training file stated one, is 1
    colour_max: float | None  # the value of full brightness; with None, colours stay as they are

    @staticmethod
    def given(units: str | float | None, colour_max: float | None) -> "Scales":
        metres = None if units is None else length_of("data.units", units)
        if colour_max is not None and not _is_positive(colour_max):
            raise DataError(f"data.colour_max must be a number such as 255, got {colour_max!r}")
        return Scales(metres, colour_max)

    @property
    def units(self) -> str | float | None:
        """As `data.units` takes it."""
        return self.metres and unit_setting(self.metres)

    def completed(self, files: Sequence[Facts], setting: str | None = None) -> "Scales":
        """Where nothing is given: metres if any file states its unit, and the finest colours.

        Args:
            setting: the one to advise for files that state no unit, if not `data.file_units`.
        """
        lengths = {facts["metres"] and facts["metres"][0] for facts in files}
        if self.metres is None and None in lengths and (others := lengths - {None, 1}):
            raise DataError(
                f"some files are in {unit_name(min(others))}, and others state no unit. Say what "
                f"those are in, as with {setting or 'data.file_units'}={unit_name(min(others))}"
            )
        metres = 1.0 if lengths - {None} else None
        colour_max = max(filter(None, (facts["colour_max"] for facts in files)), default=None)
        return Scales(self.metres or metres, self.colour_max or colour_max)

    def points(self, points: Array, facts: Facts) -> Array:
        """From the units of a file's frame to those of the data."""
        factors = self._length_factors(facts)
        return points if factors is None else points * factors[: points.shape[1]]

    def written(self, points: Array, facts: Facts) -> Array:
        """The coordinates that a file has for these positions."""
        factors = self._length_factors(facts)
        framed = points if factors is None else points / factors[: points.shape[1]]
        return Frame.from_json(facts["frame"]).written(framed)

    def lengths(self, matrix: Array, names: Sequence[str], facts: Facts) -> Array:
        """Convert the features x, y and z, as `points` does the positions."""
        factors = self._length_factors(facts)
        if factors is None:
            return matrix
        of_axis = dict(zip("xyz", factors, strict=True))
        columns = [of_axis.get(field_key(name), 1) for name in names]
        return matrix * np.array(columns) if any(factor != 1 for factor in columns) else matrix

    def features(self, matrix: Array, names: Sequence[str], facts: Facts) -> Array:
        """Convert the lengths and the colours among some features."""
        matrix, factor = self.lengths(matrix, names, facts), self._colour_factor(facts)
        if factor is None:
            return matrix
        scaled: Array = matrix * np.array([factor if is_colour(name) else 1 for name in names])
        return scaled

    def remarks(self, facts: Facts) -> list[str]:
        """Which units were taken for a file, and what is converted."""
        stated = " and ".join(dict.fromkeys(map(unit_name, facts["metres"] or ())))
        frame = Frame.from_json(facts["frame"])
        if not stated:
            words = "the file states no unit, so lengths are taken as they are"
        elif frame.is_curved:
            words = "coordinates are projected to a local, upright frame"
        elif self._length_factors(facts) is not None:
            words = f"lengths are converted from {stated} to {self._unit}"
        elif stated == "metre":
            words = "lengths are in metres"
        else:
            words = f"lengths, the voxel's too, are in {stated}"
        words += "; z is a depth, and is reversed" if frame.signs[2] < 0 else ""
        remarks = [words]
        if self._colour_factor(facts) is not None:
            ranges = f"0-{facts['colour_max']:g} to 0-{self.colour_max:g}"
            remarks.append(f"colours are converted from {ranges}")
        return remarks

    def report(self, files: Iterable[tuple[Path, Facts]]) -> None:
        report((path, [(words, 0) for words in self.remarks(facts)]) for path, facts in files)

    @property
    def _unit(self) -> str:
        return unit_name(self.metres or 1)

    def _length_factors(self, facts: Facts) -> Array | None:
        if not facts["metres"]:
            return None
        factors = [metres / (self.metres or 1) for metres in facts["metres"]]
        return None if all(math.isclose(factor, 1) for factor in factors) else np.array(factors)

    def _colour_factor(self, facts: Facts) -> float | None:
        if self.colour_max is None or facts["colour_max"] in (None, self.colour_max):
            return None
        return float(self.colour_max / facts["colour_max"])


def stated_scales(frame: Frame, features: Array, names: Sequence[str]) -> dict[str, Any]:
    """A file's frame with its units, and the range of its colours if they are features."""
    colours = [features[:, index] for index, name in enumerate(names) if is_colour(name)]
    return {"frame": asdict(frame), "metres": frame.metres, "colour_max": _colour_max(colours)}


def _colour_max(channels: Sequence[Array]) -> float | None:
    """No format says: LAS asks for 16 bits, but many writers put 8 into them."""
    if any((channel < 0).any() for channel in channels):
        return None
    brightest = max((np.nanmax(channel, initial=0) for channel in channels), default=0)
    return next((top for top in (1, 255, 65535) if 0 < brightest <= top), None)


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < np.inf
