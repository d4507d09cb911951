"""What a model's training scans were like, and how far another scan is from that."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import DataError, note
from ..formats.guards import broken
from ..reading.features import is_of_returns
from .scan import Scan
from .sensors import is_ranked

_FEWEST_POINTS = 100  # say anything about a field
_FEWEST_FOR_DENSITY = 20
_RELIEF_CELLS, _COLUMN_POINTS = 12, 32
_ALL_RELIEFS, _RELIEF_STEP = 64, 50  # so many training scans are measured, and then one in so many

# How many times beyond training a scan is unlike it, and then far outside it.
_SPARSER, _FAR_SPARSER, _FAR_THINNER = 3, 8, 3  # the last is against the most thinned sample
_DENSER, _FAR_DENSER = 3, 25
_TALLER = 2
_NARROWER, _FAR_NARROWER = 8, 32
_FAR_WIDTHS = 4  # of a field's range, beyond its ends

_FEET_IN_A_METRE = 3.28
_OTHER_UNIT = 2.4  # lengths that are this many times off are likelier in another unit


class Range(NamedTuple):
    """Of a field in the training scans. A scan's own is from its 1st to its 99th percentile."""

    low: float
    high: float
    least_width: float  # in any one scan


class Difference(NamedTuple):
    """One way in which a scan is unlike the training scans."""

    topic: str
    words: str
    remedy: str | None = None  # if it is so far outside that the results would be wrong
    is_allowed_for: bool = False


def profile_of(scans: Iterable[Scan]) -> dict[str, Any]:
    """Give the range of each numeric feature, of the density and of the relief, as plain values."""
    fields: dict[str, list[tuple[float, float]]] = {}
    spans: dict[str, list[float]] = {"density": [], "relief": []}
    for number, scan in enumerate(scans):
        for name, own in _ranges(scan).items():
            fields.setdefault(name, []).append(own)
        spans["density"] += filter(None, [scan.density])
        if number < _ALL_RELIEFS or number % _RELIEF_STEP == 0:
            spans["relief"] += filter(None, [_relief(scan)])
    ranges = {}
    for name, listed in fields.items():
        lows, highs = np.array(listed).T
        ranges[name] = [float(lows.min()), float(highs.max()), float((highs - lows).min())]
    return {"fields": ranges} | {key: [min(v), max(v)] if v else None for key, v in spans.items()}


class Drift:
    """Compares scans with the profile in a model's encoding.

    Attributes:
        refuses: raise an error for a scan that is far outside, in place of a warning.
    """

    def __init__(self, encoding: Mapping[str, Any]) -> None:
        try:
            settings = encoding.get("settings") or {}
            self.profile = encoding.get("profile") or _estimated(settings)
            fields = self.profile["fields"]
            self._ranges = {name: Range(*map(float, values)) for name, values in fields.items()}
            self._densities = _span(self.profile["density"])
            self._reliefs = _span(self.profile.get("relief"))
            least = self._densities[0] if self._densities else 0
            self._thinnest = _thinned(least, settings.get("transforms") or ())
            self._unit, self._file_units = settings.get("units"), settings.get("file_units")
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(f"the model's encoding cannot be read: {error!r}") from error
        self.refuses = False
        self._said: set[tuple[Path | None, str]] = set()

    def check(self, path: Path, scan: Scan) -> None:
        """Name each unlike file once. What the model allows for is said for the first file only."""
        differences = [*self._in_size(scan), *self._in_fields(scan)]
        far = [difference for difference in differences if difference.remedy]
        if far and self.refuses:
            found = "; ".join(difference.words for difference in far)
            raise broken(
                path,
                f"{found}. Its classes could not be trusted. "
                f"{far[0].remedy}, or add allow_unlike=true to deliver it all the same",
            )
        for topic, words, remedy, is_allowed_for in differences:
            if (key := (None if is_allowed_for else path, topic)) not in self._said:
                self._said.add(key)
                outlook = (
                    "The model allows for that" if is_allowed_for else "The results may be poor"
                )
                note(f"Warning: in {path}, {words}. {outlook}{f'. {remedy}' if remedy else ''}")

    def _in_fields(self, scan: Scan) -> Iterator[Difference]:
        for name, (low, high) in _ranges(scan).items():
            if (trained := self._ranges.get(name)) is None:
                continue
            beyond, width = max(trained.low - low, high - trained.high), trained.high - trained.low
            if beyond <= width and high - low >= trained.least_width / _NARROWER:
                continue
            now = f"always {low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
            words = f"{name} is {now}, but in training it was {_from_to(trained[:2], 4)}"
            # Open ground has no second returns, and most other fields may be even in one place.
            is_flat = is_ranked(name) and high - low < trained.least_width / _FAR_NARROWER
            is_far = is_flat or (beyond > _FAR_WIDTHS * width and not is_of_returns(name))
            if scan.any_sensor and (is_ranked(name) or is_of_returns(name)):
                yield Difference(name, words, is_allowed_for=True)
            else:
                cure = "with data.any_sensor=true" if is_ranked(name) else f"without {name}"
                yield Difference(name, words, f"Train a model {cure}" if is_far else None)

    def _in_size(self, scan: Scan) -> Iterator[Difference]:
        density = _density(scan)
        if not (self._densities and density):
            return
        relief = _relief(scan) if self._reliefs else None
        unit_remedy = self._unit_remedy(scan, density, relief)
        remedy = unit_remedy or "Fine-tune the model on such scans, with train model=PATH"
        (least, most), thinnest = self._densities, self._thinnest
        is_far = not (
            min(least / _FAR_SPARSER, thinnest / _FAR_THINNER) <= density <= most * _FAR_DENSER
        )
        if (
            is_far
            or unit_remedy
            or not min(least / _SPARSER, thinnest) <= density <= most * _DENSER
        ):
            words = f"the density is {density:.3g} points a square unit, but in training it was "
            words += _from_to(self._densities, 3)
            words += f", and thinned to {thinnest:.3g}" if density < thinnest < least else ""
            if not (unit_remedy and least <= density <= most):
                yield Difference("density", words, remedy if is_far or unit_remedy else None)
        if relief and self._reliefs and relief > self._reliefs[1] * _TALLER:
            words = f"things are up to {relief:.3g} units high, but in training they were up to "
            yield Difference("relief", f"{words}{self._reliefs[1]:.3g}", unit_remedy)

    def _unit_remedy(self, scan: Scan, density: float, relief: float | None) -> str | None:
        """Say how to state a unit, if one is unknown and feet for metres would explain the scan.

        In feet, points lie farther apart and things are higher. A sparse survey in metres can look
        the same, so only a relief that would be too low for training rules feet out.
        """
        assert self._densities is not None
        (least, most), is_stated = self._densities, scan.facts["metres"] is not None
        larger, is_too_low, is_too_high = math.sqrt(max(least / density, 1)), False, True
        if relief and self._reliefs:
            larger *= max(relief / self._reliefs[1], 1)
            is_too_low = relief / _FEET_IN_A_METRE < self._reliefs[0] / _TALLER
            is_too_high = relief * _FEET_IN_A_METRE > self._reliefs[1] * _TALLER
        is_metric = self._unit in (None, "metre")
        if is_metric and not is_stated and larger > _OTHER_UNIT and not is_too_low:
            return "It states no unit and may be in feet: give data.file_units=foot (or metre)"
        if math.sqrt(density / most) <= _OTHER_UNIT or is_too_high:
            return None
        if self._unit is None:
            return "If the model's scans were in feet, give data.units=foot data.file_units=metre"
        has_models_unit = self._file_units and not scan.facts["frame"]["crs"]
        if (has_models_unit and scan.facts["metres"][0] != 1) if is_stated else not is_metric:
            return "It states no unit and may be in metres: give data.file_units=metre (or foot)"
        return None


def _ranges(scan: Scan) -> dict[str, tuple[float, float]]:
    """Give each numeric feature's 1st and 99th percentile, without its missing values."""
    if len(scan) < _FEWEST_POINTS or not scan.names:
        return {}
    ranges = {}
    for name, column in zip(scan.names, scan.measured(scan.probe).T, strict=True):
        if name not in scan.facts["texts"] and len(known := column[np.isfinite(column)]):
            low, high = np.quantile(known, (0.01, 0.99), method="nearest").tolist()
            ranges[name] = low, high
    return ranges


def _density(scan: Scan) -> float | None:
    """A scan with too few points for its cells to tell is measured by its bounds."""
    if not _FEWEST_FOR_DENSITY <= len(scan) < _FEWEST_POINTS:
        return scan.density
    low, high = scan.bounds
    area = math.prod((high - low)[:2].tolist())
    return len(scan) / area if 0 < area < math.inf else None


def _relief(scan: Scan) -> float | None:
    """Measure how high the tall things are, such as trees and walls, whatever the density.

    It is the 98th percentile of the heights of columns that hold a few dozen points each.
    """
    density = scan.density
    if not density or scan.lows.shape[1] < 3:
        return None
    heights = []
    for cell in np.unique(np.linspace(0, len(scan.counts) - 1, _RELIEF_CELLS).astype(int)):
        points = scan.positions(scan.cell_rows([cell]))
        squares = np.floor(points[:, :2] / math.sqrt(_COLUMN_POINTS / density))
        _, columns, counts = np.unique(squares @ [1, 1j], return_inverse=True, return_counts=True)
        z, is_filled = points[np.lexsort((points[:, 2], columns)), 2], counts >= _COLUMN_POINTS / 4
        ends, counts = counts.cumsum()[is_filled], counts[is_filled]
        noise = counts // 8  # points at each end
        heights += (z[ends - 1 - noise] - z[ends - counts + noise]).tolist()
    return float(np.quantile(heights, 0.98)) if heights else None


def _thinned(density: float, transforms: Iterable[Mapping[str, Any]]) -> float:
    """Give the lowest density that `Thin` and `Density` left of a training sample."""
    for part in (part for part in transforms if part.get("probability", 1)):
        if part["type"] == "Thin":
            density *= float(part.get("least", 1))
        elif part["type"] == "Density":
            density = min(density, float(part["least"]))
    return density


def _span(values: Any) -> tuple[float, float] | None:
    return (float(values[0]), float(values[1])) if values and min(values) > 0 else None


def _from_to(span: tuple[float, ...], digits: int) -> str:
    return f"from {span[0]:.{digits}g} to {span[1]:.{digits}g}"


def _estimated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An older model has only each feature's mean and deviation, which is 1 for a constant."""
    columns = (settings.get(key) or () for key in ("features", "feature_mean", "feature_std"))
    fields = {
        name: [mean - 2 * std, mean + 2 * std, 0 if std == 1 else 2 * std]
        for name, mean, std in zip(*columns, strict=False)
    }
    return {"fields": fields, "density": None}
