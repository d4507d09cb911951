"""One unit of length and one range of colours, for scans whose files differ in them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .errors import DataError
from .features import is_colour
from .formats.remarks import report
from .formats.units import METRES_IN, metres_in, unit_name
from .samples import Array

Facts = Mapping[str, Any]  # of one file, with what `stated_scales` gives


class Scales(NamedTuple):
    """What every file is converted to. With None, a file stays as it is."""

    metres: float | None  # in one unit of length
    colour_max: float | None  # the value of full brightness

    @staticmethod
    def given(units: str | float | None, colour_max: float | None) -> "Scales":
        metres = metres_in(units) if isinstance(units, str) else units
        if units is not None and not _is_positive(metres):
            known = ", ".join(METRES_IN)
            raise DataError(f"data.units must be {known} or a length in metres, got {units!r}")
        if colour_max is not None and not _is_positive(colour_max):
            raise DataError(f"data.colour_max must be a number such as 255, got {colour_max!r}")
        return Scales(metres, colour_max)

    @property
    def units(self) -> str | float | None:
        """As `data.units` takes it."""
        name = self.metres and unit_name(self.metres)
        return name if name in METRES_IN else self.metres

    def completed(self, files: Sequence[Facts]) -> "Scales":
        """Where nothing is given: what the files share, or else metres and the finest colours."""
        lengths = {facts["metres"][0] for facts in files if facts["metres"]}
        metres = 1.0 if len(lengths) > 1 else next(iter(lengths), None)
        colour_max = max(filter(None, (facts["colour_max"] for facts in files)), default=None)
        return Scales(self.metres or metres, self.colour_max or colour_max)

    def points(self, points: Array, facts: Facts) -> Array:
        factors = self._length_factors(facts)
        return points if factors is None else points * factors[: points.shape[1]]

    def features(self, matrix: Array, names: Sequence[str], facts: Facts) -> Array:
        factor = self._colour_factor(facts)
        if factor is None:
            return matrix
        scaled: Array = matrix * np.array([factor if is_colour(name) else 1 for name in names])
        return scaled

    def remarks(self, facts: Facts) -> list[str]:
        """Which units were taken for a file, and what is converted."""
        stated = " and ".join(dict.fromkeys(map(unit_name, facts["metres"] or ())))
        if not stated:
            words = "the file states no unit, so lengths are taken as they are"
        elif self._length_factors(facts) is not None:
            words = f"lengths are converted from {stated} to {self.units}"
        elif stated == "metre":
            words = "lengths are in metres"
        elif self.metres is None:
            words = f"lengths in {stated} are taken as they are; data.units=metre converts them"
        else:
            words = f"lengths, the voxel's too, are in {stated}; data.units=metre converts them"
        remarks = [words]
        if self._colour_factor(facts) is not None:
            ranges = f"0-{facts['colour_max']:g} to 0-{self.colour_max:g}"
            remarks.append(f"colours are converted from {ranges}")
        return remarks

    def report(self, files: Iterable[tuple[Path, Facts]]) -> None:
        report((path, [(words, 0) for words in self.remarks(facts)]) for path, facts in files)

    def _length_factors(self, facts: Facts) -> Array | None:
        if self.metres is None or not facts["metres"]:
            return None
        factors = [metres / self.metres for metres in facts["metres"]]
        return None if all(math.isclose(factor, 1) for factor in factors) else np.array(factors)

    def _colour_factor(self, facts: Facts) -> float | None:
        if self.colour_max is None or facts["colour_max"] in (None, self.colour_max):
            return None
        return float(self.colour_max / facts["colour_max"])


def stated_scales(
    metres: Sequence[float] | None, features: Array, names: Sequence[str]
) -> dict[str, Any]:
    """A file's units, and the range of its colours if they are features."""
    colours = [features[:, index] for index, name in enumerate(names) if is_colour(name)]
    return {"metres": metres, "colour_max": _colour_max(colours)}


def _colour_max(channels: Sequence[Array]) -> float | None:
    """No format says: LAS asks for 16 bits, but many writers put 8 into them."""
    if any((channel < 0).any() for channel in channels):
        return None
    brightest = max((np.nanmax(channel, initial=0) for channel in channels), default=0)
    return next((top for top in (1, 255, 65535) if 0 < brightest <= top), None)


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < np.inf
