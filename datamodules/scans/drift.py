"""What a model's training scans were like, and a warning when other scans are far from that."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, note
from ..features import is_of_returns
from .scan import Scan
from .sensors import is_ranked

_FEWEST_POINTS = 100  # say anything about a scan
_DENSITY_FACTOR = 3
_NARROWER = 8  # times


class Range(NamedTuple):
    """Of a field in the training scans. A scan's own is from its 1st to its 99th percentile."""

    low: float
    high: float
    least_width: float  # in any one scan


def profile_of(scans: Iterable[Scan]) -> dict[str, Any]:
    """The range of each numeric feature, and the least and greatest density, as plain values."""
    fields: dict[str, list[tuple[float, float]]] = {}
    densities: list[float] = []
    for scan in scans:
        for name, own in _ranges(scan).items():
            fields.setdefault(name, []).append(own)
        densities += filter(None, [scan.density])
    ranges = {}
    for name, listed in fields.items():
        lows, highs = np.array(listed).T
        ranges[name] = [float(lows.min()), float(highs.max()), float((highs - lows).min())]
    return {"fields": ranges, "density": [min(densities), max(densities)] if densities else None}


class Drift:
    """Warns once of each field, and once of the density, at the first scan that is far outside."""

    def __init__(self, encoding: Mapping[str, Any]) -> None:
        try:
            self.profile = encoding.get("profile") or _estimated(encoding.get("settings") or {})
            fields, density = self.profile["fields"], self.profile["density"]
            self._ranges = {name: Range(*map(float, values)) for name, values in fields.items()}
            self._densities = density and (float(density[0]), float(density[1]))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(f"the model's encoding cannot be read: {error!r}") from error
        self._said: set[str | None] = set()

    def check(self, path: Path, scan: Scan) -> None:
        for topic, words in self._differences(scan):
            if topic not in self._said:
                self._said.add(topic)
                note(f"Warning: in {path}, {words}")

    def _differences(self, scan: Scan) -> Iterator[tuple[str | None, str]]:
        for name, (low, high) in _ranges(scan).items():
            trained = self._ranges.get(name)
            if trained is None or not _is_far_outside(low, high, trained):
                continue
            now = f"always {low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
            words = f"{name} is {now}, but in training it was from {trained.low:.4g} to "
            is_handled = scan.any_sensor and (is_ranked(name) or is_of_returns(name))
            outlook = "The model allows for that" if is_handled else "The results may be poor"
            yield name, f"{words}{trained.high:.4g}. {outlook}"
        if self._densities and (density := scan.density):
            least, most = self._densities
            if not least / _DENSITY_FACTOR <= density <= most * _DENSITY_FACTOR:
                words = f"the density is {density:.3g} points a square unit, but in training it"
                yield None, f"{words} was from {least:.3g} to {most:.3g}. The results may be poor"


def _ranges(scan: Scan) -> dict[str, tuple[float, float]]:
    if len(scan) < _FEWEST_POINTS or not scan.names:
        return {}
    lows, highs = np.quantile(scan.measured(scan.probe), (0.01, 0.99), axis=0, method="nearest")
    ranges = zip(scan.names, lows.tolist(), highs.tolist(), strict=True)
    return {name: (low, high) for name, low, high in ranges if name not in scan.facts["texts"]}


def _is_far_outside(low: float, high: float, trained: Range) -> bool:
    width = trained.high - trained.low
    sticks_out = low < trained.low - width or high > trained.high + width
    return sticks_out or high - low < trained.least_width / _NARROWER


def _estimated(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An older model has only each feature's mean and deviation, which is 1 for a constant."""
    columns = (settings.get(key) or () for key in ("features", "feature_mean", "feature_std"))
    fields = {
        name: [mean - 2 * std, mean + 2 * std, 0 if std == 1 else 2 * std]
        for name, mean, std in zip(*columns, strict=False)
    }
    return {"fields": fields, "density": None}
