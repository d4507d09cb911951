"""Point clouds with a class for each point."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparselight.ops.geometry import whole_number

from .cache import Entry, Parsed, Record
from .encoders import Encoder, VoxelEncoder
from .errors import DataError, note
from .files import FileDataModule
from .module import Splits, is_labelled
from .readers import clouds, scanners
from .readers.cloud import Cloud
from .readers.guards import broken
from .samples import Array, Sample
from .scaling import given_values, moments_of, pooled
from .strays import describe_strays, report_strays

_LABEL_FIELDS = ("classification", "label", "labels", "class", "semantic", "segment")
_MAX_CLASSES = 10_000
_FEWEST_TO_HOLD_OUT_WHOLE = 10


class Scans(FileDataModule):
    """Scans for segmentation. Training sees random crops, and scoring each whole scan.

    Args:
        label: the field that holds the classes. By default one named like `classification`.
        label_map: each class's name and its values in that field. Other values are ignored.
        features: fields that join the constant 1 as input. `several_returns` and `last_return`
            are worked out from lidar's return numbers.
        feature_mean, feature_std: standardise them. Each is by default the training scans'.
        crop_size: the side of a training crop, in the data's units, in x and y.
        crops_per_scan: how many an epoch takes.
        columns: the names of a plain table's columns.
    """

    suffixes = clouds.SUFFIXES

    def __init__(
        self,
        path: Any = None,
        *,
        encoder: Encoder | None = None,
        label: str | None = None,
        label_map: Mapping[str, Any] | None = None,
        features: Sequence[str] = (),
        feature_mean: Sequence[float] | None = None,
        feature_std: Sequence[float] | None = None,
        crop_size: float | None = None,
        crops_per_scan: int = 1,
        columns: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, encoder=encoder or VoxelEncoder(), **options)
        if crop_size is not None and not crop_size > 0:
            raise DataError(f"crop_size must be above 0, got {crop_size}")
        self.label, self.columns, self.crop_size = label, columns, crop_size
        self.given_label_map = label_map
        self.label_map = label_map and _class_of_value(label_map)
        self.features = [features] if isinstance(features, str) else list(features)
        self.given_mean = given_values("feature_mean", feature_mean, self.features)
        self.given_std = given_values("feature_std", feature_std, self.features)
        self.crops_per_scan = whole_number("crops_per_scan", crops_per_scan)
        self.scoring_batch_size = 1
        if self.votes > 1:
            raise DataError("votes are for classification, not for scans")

    def parse_settings(self) -> Any:
        return self.label, self.features, self.columns

    def companions(self, path: Path) -> list[Path]:
        labels = scanners.kitti_labels(path) if path.suffix.lower() == ".bin" else None
        return [labels] if labels else []

    def encoding_settings(self) -> dict[str, Any]:
        mean, std = (values.tolist() for values in self.scaling)
        fields = {"label": self.label, "features": self.features, "columns": self.columns}
        found = {"label_map": self.given_label_map, "feature_mean": mean, "feature_std": std}
        return super().encoding_settings() | fields | found

    def parse(self, path: Path) -> Parsed:
        cloud = clouds.read_cloud(path, self.columns)
        features, usable = self._inputs(path, cloud)
        values, codes = np.unique(_field(path, cloud, self.label)[usable], return_inverse=True)
        if len(values) > _MAX_CLASSES:
            raise broken(path, f"its label field has {len(values):,} values; the limit is 10,000")
        features = features[usable]
        facts = {
            "dropped": int((~usable).sum()),
            "form": f"{cloud.points.shape[1]} axes",
            "values": [_value_name(value) for value in values.tolist()],
            "moments": moments_of(features),
            "strays": describe_strays(cloud.points, usable),
        }
        arrays = {
            "points": cloud.points[usable],
            "features": features,
            "codes": codes.astype(np.int16),
        }
        return Parsed([Record(arrays)], facts)

    def unlabelled(self, path: Path, cloud: Cloud) -> tuple[Sample, Array]:
        """A cloud as a sample for prediction, and which of its points are in it."""
        features, usable = self._inputs(path, cloud)
        report_strays([(path, describe_strays(cloud.points, usable))])
        labels = np.full(usable.sum(), -1)
        return Sample(cloud.points[usable], labels, self.standardised(features[usable])), usable

    def standardised(self, features: Array) -> Array:
        scaled: Array = (features - self.scaling[0]) / self.scaling[1]
        return scaled

    @cached_property
    def scaling(self) -> tuple[Array, Array]:
        if not self.features:
            return np.zeros(0), np.zeros(0)
        if self.given_mean is not None and self.given_std is not None:
            return self.given_mean, self.given_std
        if len(self._rows[0]) == 0:
            raise DataError("there are no training samples")
        mean, std = pooled([self.entries[row][1].facts["moments"] for row in self._rows[0]])
        return (
            mean if self.given_mean is None else self.given_mean,
            std if self.given_std is None else self.given_std,
        )

    def load(self) -> Splits:
        report_strays([(source.path, entry.facts["strays"]) for source, entry in self.entries])
        found = {value for _, entry in self.entries for value in entry.facts["values"]}
        class_of = self.label_map or {value: value for value in found - {"-1", "nan", ""}}
        classes = self.class_names(set(class_of.values()))
        if self.label_map and self.given_classes is None:
            classes = list(dict.fromkeys(class_of.values()))
        if not found & class_of.keys():
            raise DataError(
                f"no point has a class: the labels are {', '.join(sorted(found))[:200]}"
            )
        if ignored := sorted(found - class_of.keys()):
            note(f"Points with these labels are ignored: {', '.join(ignored)[:200]}")
        numbers = {value: classes.index(name) for value, name in class_of.items()}

        def scans(
            rows: Array, share: tuple[float, float] = (0, 1), crop: bool = False
        ) -> "_ScanSamples":
            return _ScanSamples(self, [self.entries[row][1] for row in rows], numbers, share, crop)

        train, val, test = self._rows
        if len(val) or not self.val_fraction:
            return Splits(scans(train, crop=True), scans(val), scans(test), classes)
        edge = 1 - self.val_fraction
        return Splits(scans(train, (0, edge), True), scans(train, (edge, 1)), scans(test), classes)

    def has_labels(self, samples: Sequence[Any]) -> bool:
        # A few random crops may well miss sparse labels.
        if isinstance(samples, _ScanSamples):
            return any(map(is_labelled, samples.uncropped()))
        return super().has_labels(samples)

    @cached_property
    def _rows(self) -> list[Array]:
        """With few scans, a strip of each validates instead, which this leaves to `load`."""
        splits = [source.split for source, _ in self.entries]
        train, val, test = self.divide(np.zeros(len(splits), int), splits)
        if "val" not in splits and len(train) + len(val) < _FEWEST_TO_HOLD_OUT_WHOLE:
            train, val = np.union1d(train, val), val[:0]
        return [train, val, test]

    def _inputs(self, path: Path, cloud: Cloud) -> tuple[Array, Array]:
        features = np.zeros((len(cloud.points), len(self.features)))
        for column, name in enumerate(self.features):
            values = _field(path, cloud, name)
            if values.dtype.kind in "US":
                raise broken(path, f"the feature {name} holds text or empty cells")
            features[:, column] = values
        return features, np.asarray(np.isfinite(np.hstack([cloud.points, features])).all(axis=1))


class _ScanSamples(Sequence[Sample]):
    """Each scan's points between two shares of the way along x, whole or as random crops."""

    def __init__(
        self,
        data: Scans,
        entries: list[Entry],
        numbers: dict[str, int],
        share: tuple[float, float],
        crop: bool,
    ) -> None:
        self.data, self.entries, self.numbers, self.share = data, entries, numbers, share
        self.crop_size = data.crop_size if crop else None
        self.repeats = data.crops_per_scan if crop else 1

    def __len__(self) -> int:
        return len(self.entries) * self.repeats

    def __getitem__(self, index: Any) -> Any:
        return self._sample(self.entries[index // self.repeats], self.crop_size)

    def uncropped(self) -> Iterator[Sample]:
        return (self._sample(entry, None) for entry in self.entries)

    def _sample(self, entry: Entry, crop_size: float | None) -> Sample:
        arrays = entry.arrays(0)
        points = arrays["points"]
        rows = np.arange(len(points))
        if self.share != (0, 1) and len(points):
            low, high = np.quantile(points[:: len(points) // 5000 + 1, 0], self.share)
            after = points[:, 0] > low if self.share[0] else True
            rows = np.flatnonzero(after & (points[:, 0] <= high if self.share[1] < 1 else True))
        if crop_size and len(rows):
            centre = points[rows[int(torch.randint(len(rows), ()))]]
            for axis in range(2):
                rows = rows[np.abs(points[rows, axis] - centre[axis]) <= crop_size / 2]
        classes = np.array(
            [self.numbers.get(value, -1) for value in entry.facts["values"]], np.int64
        )
        features = self.data.standardised(arrays["features"][rows])
        return Sample(points[rows], classes[arrays["codes"][rows]], features)


def _field(path: Path, cloud: Cloud, name: str | None) -> Array:
    """`ReturnNumber`, `return_number` and `scalar_Return_Number` are one name."""

    def key(written: str) -> str:
        return written.lower().removeprefix("scalar_").replace("_", "")

    fields = {key(written): values for written, values in cloud.fields.items()}
    fields |= dict(zip("xyz", cloud.points.T, strict=False))
    if {"returnnumber", "numberofreturns"} <= fields.keys():
        fields.setdefault("severalreturns", fields["numberofreturns"] > 1)
        fields.setdefault("lastreturn", fields["returnnumber"] == fields["numberofreturns"])
    for wanted in _LABEL_FIELDS if name is None else [str(name)]:
        if key(wanted) in fields:
            return fields[key(wanted)]
    wish = "label field; name one with data.label" if name is None else f"field {name!r}"
    raise broken(
        path, f"it has no {wish}. Its fields are {', '.join(cloud.fields) or 'only x, y, z'}"
    )


def _value_name(value: Any) -> str:
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if is_whole else value)


def _class_of_value(label_map: Mapping[str, Any]) -> dict[str, str]:
    class_of: dict[str, str] = {}
    for name, values in label_map.items():
        for value in map(_value_name, values if isinstance(values, list | tuple) else [values]):
            if class_of.setdefault(value, str(name)) != str(name):
                raise DataError(
                    f"label_map gives the value {value} to {class_of[value]} and {name}"
                )
    return class_of
