"""How raw features become a network's input: standardised numbers, and a channel for each text."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array, Channel
from ..formats.guards import broken
from ..sources.folder_structure import natural_key
from ..sources.target_columns import listed_names
from .features import RawFeatures, is_of_returns, normal_axis, value_name, value_without_sensor
from .unseen import checked_texts


@dataclass(frozen=True)
class FeatureCoding:
    """What training found about the features, which prediction must apply alike.

    Attributes:
        categories: for each feature that is text, its texts in the order of their channels.
        seen: the texts that training saw. An empty cell counts too.
    """

    names: Sequence[str]
    mean: Array
    std: Array
    categories: Mapping[str, Sequence[str]]
    seen: Mapping[str, Sequence[str]]

    def apply(self, raw: RawFeatures) -> Array:
        """`[points, channels]`. A text outside the `categories` has zeros in all channels."""
        scaled: Array = raw.matrix - self.mean
        scaled /= self.std
        if not raw.texts:
            return scaled
        columns = []
        for index, name in enumerate(self.names):
            if name in raw.texts:
                texts = np.array(raw.texts[name], str)
                channels = texts[:, None] == np.array(self.categories[name], str)
                columns.append(channels[raw.matrix[:, index].astype(np.int64)])
            else:
                columns.append(scaled[:, index])
        return np.column_stack(columns).astype(np.float64)

    @cached_property
    def channels(self) -> list[Channel]:
        """One for each column that `apply` gives."""
        channels = []
        for name, mean, std in zip(self.names, self.mean.tolist(), self.std.tolist(), strict=True):
            if name in self.categories:
                channels += [Channel(name, 0.0)] * len(self.categories[name])
            else:
                blank = value_without_sensor(name) if is_of_returns(name) else mean
                channels.append(Channel(name, (blank - mean) / std, normal_axis(name), mean, std))
        return channels

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of `CloudData` that give this coding, for a model file."""
        return {
            "features": self.names,
            "feature_mean": self.mean.tolist(),
            "feature_std": self.std.tolist(),
            "categories": dict(self.categories),
            "seen_categories": dict(self.seen),
        }

    def check_texts(self, path: Path, texts: Mapping[str, Sequence[str]]) -> None:
        """Refuse a file in which a feature of numbers holds text."""
        if wrong := texts.keys() - self.categories.keys():
            raise broken(path, f"the feature {min(wrong)} holds text, where training had numbers")


class GivenCoding(NamedTuple):
    """What the user or a model says about the coding. None is to be found from the data."""

    mean: Array | None
    std: Array | None
    categories: dict[str, list[str] | None] | None
    seen: dict[str, list[str]] | None

    @staticmethod
    def of(names: Sequence[str], mean: Any, std: Any, categories: Any, seen: Any) -> "GivenCoding":
        """Check the settings."""
        if not isinstance(categories or {}, Mapping) or set(categories or ()) - set(names):
            raise DataError(
                f"data.categories gives texts for names in data.features, as in "
                f"{{element: [C, H]}}; got {categories!r}"
            )
        listed = categories and {
            name: None if own is None else listed_names("categories", list(map(value_name, own)))
            for name, own in categories.items()
        }
        numbers = (
            _given_values("feature_mean", mean, names),
            _given_values("feature_std", std, names),
        )
        return GivenCoding(*numbers, listed, checked_texts(seen))

    def resolve(
        self, names: Sequence[str], training: Callable[[], Iterable[RawFeatures]], has_data: bool
    ) -> FeatureCoding:
        """Complete the coding. The `training` features are read only if something is missing."""
        if not names:
            return FeatureCoding([], np.zeros(0), np.zeros(0), {}, {})
        given = {name: texts for name, texts in (self.categories or {}).items() if texts}
        knows_texts = None not in (self.categories or {}).values()
        if has_data:  # it may hold texts that no setting names, or lack some that one does
            knows_texts &= self.categories is not None and (self.seen is not None or not given)
        if self.mean is not None and self.std is not None and knows_texts:
            categories = {name: texts or [] for name, texts in (self.categories or {}).items()}
            seen = self.seen or {name: ["", *texts] for name, texts in categories.items()}
            return FeatureCoding(names, self.mean, self.std, categories, seen)
        found = _find_coding(names, training())
        return FeatureCoding(
            names,
            found.mean if self.mean is None else self.mean,
            found.std if self.std is None else self.std,
            {name: given.get(name, texts) for name, texts in found.categories.items()},
            found.seen if self.seen is None else self.seen,
        )


def _find_coding(names: Sequence[str], parts: Iterable[RawFeatures]) -> FeatureCoding:
    moments, seen = [], dict[str, set[str]]()
    for matrix, texts in parts:
        moments.append(_moments_of(matrix))
        for name, listed in texts.items():
            places = np.unique(matrix[:, names.index(name)]).astype(int)
            seen.setdefault(name, set()).update(listed[place] for place in places)
    if not moments:
        raise DataError("there are no training samples")
    mean, std = _pooled(moments)
    # Transforms turn normals, so the spread that one of their axes happens to have means nothing.
    is_direction = sum(normal_axis(name) is not None for name in names) > 1
    stays = [name in seen or (is_direction and normal_axis(name) is not None) for name in names]
    return FeatureCoding(
        names,
        np.where(stays, 0, mean),
        np.where(stays, 1, std),
        {name: sorted(texts - {""}, key=natural_key) for name, texts in seen.items()},
        {name: sorted(texts, key=natural_key) for name, texts in seen.items()},
    )


class _Moments(NamedTuple):
    """Of one sample's rows. Plain sums of squares would lose a small spread around a large mean."""

    rows: int
    mean: Array
    variance: Array


def _moments_of(features: Array) -> _Moments:
    if len(features) == 0:
        return _Moments(0, *np.zeros((2, features.shape[1])))
    offsets = features - features[0]  # so that a constant has a variance of exactly 0
    return _Moments(len(features), features[0] + offsets.mean(axis=0), offsets.var(axis=0))


def _pooled(parts: Sequence[_Moments]) -> tuple[Array, Array]:
    """Give each feature's mean and deviation over all rows. A constant gets the deviation 1."""
    counts, means, variances = (np.array(column) for column in zip(*parts, strict=True))
    shares = counts / max(counts.sum(), 1)
    origin = means[counts.argmax()]
    mean = origin + shares @ (means - origin)
    std = np.sqrt(shares @ (variances + (means - mean) ** 2))
    return mean, np.where(std > 1e-9, std, 1.0)


def _given_values(name: str, values: Any, features: Sequence[str]) -> Array | None:
    """Make an array of a setting that has one number, or one for each feature."""
    if values is None or not features:
        return None
    try:
        array: Array = np.broadcast_to(np.asarray(values, np.float64), len(features))
    except (ValueError, TypeError):
        array = np.array([np.nan])
    if not np.isfinite(array).all() or (name == "feature_std" and (array <= 0).any()):
        kind = "a number above 0" if name == "feature_std" else "a finite number"
        raise DataError(f"{name} needs {kind} for each of {', '.join(features)}; got {values!r}")
    return array
