"""Meshes, point clouds and occupancy grids, each with a class or with real targets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader

from sparselight.ops.common.geometry import whole_number

from ..core.errors import DataError, note
from ..core.registries import register_data
from ..core.samples import Array, CodedSample, Sample, with_targets
from ..core.targets import Target, Values, as_classes
from ..encoders.grid import Encoder, ShapeEncoder
from ..formats.arrays import (
    ARRAY_SUFFIXES,
    cloud_of_arrays,
    is_stack_of_clouds,
    points_key,
    read_arrays,
)
from ..formats.cloud import Cloud
from ..formats.guards import broken
from ..formats.meshes.binvox import read_binvox_grid
from ..formats.meshes.sampling import sample_surface
from ..formats.remarks import passed_over
from ..formats.units import length_of, unit_setting
from ..reading.features import RawFeatures, distinct_names, find_field, required_field
from ..reading.unseen import (
    report_unseen_samples,
    unseen_rows,
    unseen_texts,
    without_unseen_targets,
)
from ..sources.cache import Parsed, Record
from ..sources.folder_structure import split_in, split_named
from ..sources.records import target_arrays, targets_in_arrays
from ..sources.sample_table import LABEL_COLUMNS, SPLIT_COLUMNS
from ..splits.splitting import Splits
from .cloud_data import ARRAYS, Group
from .files import Item
from .folder_data import report_dropped
from .framed_data import FramedData
from .inputs import Input, as_array

_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


@register_data("shapes")
class ShapeData(FramedData):
    """Class folders of meshes or clouds, tables of many clouds, or arrays of grids or clouds.

    The label, the targets and the split come from the layout, from `table`, or from fields that
    are the same at all of a sample's points.

    Args:
        encoder: by default a `ShapeEncoder`.
        surface_points: how many points stand for a mesh.
        units: what files that state their unit are converted to, such as `metre`. With None they
            keep it.
    """

    def __init__(
        self,
        path: Any = None,
        *,
        encoder: Encoder | None = None,
        surface_points: int = 16_384,
        units: str | float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, encoder=encoder or ShapeEncoder(), **options)
        self.surface_points = whole_number("surface_points", surface_points)
        self.metres = None if units is None else length_of("data.units", units)

    def parse_settings(self) -> Any:
        return self.surface_points, self.metres, super().parse_settings()

    def encoding_settings(self) -> dict[str, Any]:
        units = self.metres and unit_setting(self.metres)
        return super().encoding_settings() | {"surface_points": self.surface_points, "units": units}

    def companions(self, path: Path) -> list[Path]:
        """The labels of a stack in an `.npy` file: `y_train.npy` beside `x_train.npy`."""
        if path.suffix.lower() != ".npy" or path.parent != self.path or _names_labels(path.stem):
            return super().companions(path)
        siblings = (p for p in sorted(path.parent.iterdir()) if p.suffix.lower() == ".npy")
        return [
            p for p in siblings if _names_labels(p.stem) and split_in(p.stem) == split_in(path.stem)
        ]

    def parse(self, path: Path) -> Parsed:
        return _joined([self._parse_one(path, shape, True) for shape in self._shapes_in(path)])

    def load(self) -> Splits:
        for source, entry in self.entries:
            self._check_texts(source.path, entry.facts["texts"])
        if any(self._numbers_a_class(item) for item in self.items):
            note("The arrays' labels are taken for places among data.classes, from 0")
        return super().load()

    def sample_at(self, item: Item, label: int) -> Any:
        arrays = item.entry.arrays(item.row)
        targets = targets_in_arrays(arrays) | self.table_targets(item)
        coded = self._coded(arrays, item.entry.facts["texts"])
        sample = self.make_sample(coded, label)
        if targets:
            sample = with_targets(sample, {name: targets[name] for name in self.targets})
        return without_unseen_targets(sample)

    def scoring_loader(self, samples: Sequence[Any], votes: int = 1) -> DataLoader[Any]:
        seen = self.seen_categories
        texts = [text for _, e in self.entries for text in unseen_texts(e.facts["texts"], seen)]
        report_unseen_samples(self.path, samples, texts)
        return super().scoring_loader(samples, votes)

    def make_sample(self, arrays: dict[str, Array], label: int) -> Sample:
        frame = tuple(arrays["frame"].tolist()) or None
        features, unseen = arrays.get("features"), arrays.get("unseen")
        return CodedSample(arrays["points"], label, features, frame=frame, unseen=unseen)

    def input_from_file(self, path: Path) -> Input:
        with self._reading_input(path):
            return self._input_of(path, list(self._shapes_in(path)))

    def input_from_points(self, points: Any, fields: Mapping[str, Any]) -> Input:
        """An array of more than two axes is a grid, or a stack of grids or of clouds."""
        if as_array(points).ndim <= 2:
            return super().input_from_points(points, fields)
        return self._input_of(ARRAYS, list(self._stacked(ARRAYS, {"": as_array(points)})))

    def _input(self, path: Path, cloud: Cloud) -> Input:
        return self._input_of(path, [_Shape(cloud)])

    def _input_of(self, path: Path, shapes: Sequence["_Shape"]) -> Input:
        records, facts = _joined([self._parse_one(path, shape, False) for shape in shapes])
        report_dropped([(path, facts)])
        self._check_texts(path, facts["texts"])
        samples = [self.make_sample(self._coded(r.arrays, facts["texts"]), -1) for r in records]
        report_unseen_samples(path, samples, unseen_texts(facts["texts"], self.seen_categories))
        return Input(samples, [record.key or str(row) for row, record in enumerate(records)])

    def _coded(self, arrays: dict[str, Array], texts: dict[str, list[str]]) -> dict[str, Array]:
        if not self.features:
            return arrays
        raw = RawFeatures(arrays["features"], texts)
        unseen = unseen_rows(raw, self.features, self.seen_categories)
        return arrays | {"features": self.coding.apply(raw), "unseen": unseen}

    def _training_items(self) -> list[Item]:
        _, labels = self._numbered_labels()
        train, _, _ = self.divide(labels, [item.split for item in self.items])
        return [self.items[row] for row in train]

    def _is_calibration(self, path: Path) -> bool:
        # ModelNet describes its files in a table beside the class folders.
        is_table = re.fullmatch(r"(metadata.*\.txt|(metadata|modelnet).*\.csv)", path.name.lower())
        return super()._is_calibration(path) or bool(is_table and path.parent == self.path)

    def _numbers_a_class(self, item: Item) -> bool:
        """Whether an array has a number where `classes` has names."""
        if not self.given_classes or item.source.path.suffix.lower() not in ARRAY_SUFFIXES:
            return False
        is_number = item.label is not None and item.label.isdecimal()
        has_names = not any(name.isdecimal() for name in self.given_classes)
        return is_number and has_names and int(item.label or 0) < len(self.given_classes)

    def _class_of(self, item: Item) -> str:
        name = super()._class_of(item)
        if self.given_classes and name == item.label and self._numbers_a_class(item):
            return self.given_classes[int(name)]
        return name

    def _shapes_in(self, path: Path) -> Iterator["_Shape"]:
        if path.suffix.lower() == ".binvox" and not self.features:
            yield _grid(read_binvox_grid(path))
            return
        if path.suffix.lower() not in ARRAY_SUFFIXES or self._members_of(path).layout:
            yield _Shape(self._framed(path, self.cloud_at(path), self.metres))
            return
        arrays = read_arrays(path)
        if "" in arrays and arrays[""].ndim < 2 and _names_labels(path.stem):
            return
        for companion in self.companions(path)[:1]:
            arrays["labels"] = read_arrays(companion)[""]
        if all(array.ndim < 3 for array in arrays.values()):
            yield _Shape(cloud_of_arrays(path, arrays, self.columns))
        else:
            yield from self._stacked(path, arrays)

    def _stacked(self, path: Path, arrays: dict[str, Array]) -> Iterator["_Shape"]:
        names = next((arrays[key] for key in ("classes", "class_names") if key in arrays), None)
        fields = _point_fields(arrays)
        used = {"classes", "class_names", *fields}
        for key in (key for key, array in arrays.items() if array.ndim >= 3 and key not in fields):
            stack, split = _as_stack(path, arrays[key]), split_in(key)
            keys = [k for k in arrays if _names_labels(k) and split_in(k) == split]
            has_labels = keys and not self.targets
            labels = _label_names(path, arrays[keys[0]], len(stack), names) if has_labels else None
            used |= {key, *keys[:1]}
            for row, array in enumerate(stack):
                label = labels[row] if labels else None
                if array.ndim == 3:
                    yield _grid(array)._replace(label=label, split=split)
                    continue
                own = {name: values[row] for name, values in fields.items()}
                own = {"points": array, **own} if key == points_key(arrays) else {"": array}
                yield _Shape(cloud_of_arrays(path, own, self.columns), (), label, split)
        for key in sorted(arrays.keys() - used):
            passed_over(path, 1, f"array(s) named {key}, of neither shapes nor labels,")

    def _parse_one(self, path: Path, shape: "_Shape", with_answers: bool) -> Parsed:
        """`with_answers` also reads the fields that give labels, targets and splits."""
        cloud = shape.cloud
        raw, groups = self._groups(path, cloud)
        if cloud.faces is not None and (self.features or self.group):
            raise broken(
                path, "a mesh's surface has no fields; leave out data.features and data.group"
            )
        answers = self._answer_fields(path, cloud) if with_answers else _Answers()
        records = []
        for group in groups:
            points = cloud.points[group.rows]
            if cloud.faces is not None:
                points = sample_surface(cloud, self.surface_points)
            if not shape.frame:
                # Measured from its own corner, even a georeferenced shape fits float32.
                points = points - points.min(axis=0, initial=np.inf)
            arrays: dict[str, Array] = {"points": points.astype(np.float32)}
            arrays["frame"] = np.array(shape.frame, np.int64)
            arrays |= {"features": raw.matrix[group.rows]} if self.features else {}
            targets: dict[str, Target] = {
                name: Values(np.array([[_common(path, name, column[:, 0], group, np.nan)]]))
                for name, column in answers.targets.items()
            }
            label, split = shape.label, shape.split
            if answers.label is not None:
                label = _common(path, "label", answers.label, group, "") or "-1"
            if answers.split is not None:
                split = split_named(_common(path, "split", answers.split, group, ""), path)
            records.append(Record(arrays | target_arrays(targets), label, split, group.key))
        return Parsed(records, self._facts(cloud, raw, groups))

    def _answer_fields(self, path: Path, cloud: Cloud) -> "_Answers":
        label = split = None
        if self.table is None and self.label is not None:
            label = required_field(path, cloud, self.label)
        elif self.table is None and self.group and not self.targets:
            label = find_field(cloud, LABEL_COLUMNS)
        if self.group:
            split = find_field(cloud, SPLIT_COLUMNS)
        return _Answers(_as_text(label), _as_text(split), self._target_values(path, cloud))


class _Shape(NamedTuple):
    cloud: Cloud
    frame: tuple[int, ...] = ()  # the size of the grid whose cells the points are
    label: str | None = None
    split: str | None = None


class _Answers(NamedTuple):
    """Fields with a value for each point, which says something of the point's whole sample."""

    label: Array | None = None
    split: Array | None = None
    targets: Mapping[str, Array] = {}


def _grid(occupancies: Array) -> _Shape:
    return _Shape(Cloud(np.argwhere(occupancies >= 0.5).astype(np.float64)), occupancies.shape)


def _point_fields(arrays: dict[str, Array]) -> dict[str, Array]:
    """Beside a stack of clouds named like `points`, those with a row for each of its points."""
    key = points_key(arrays)
    if key is None or not is_stack_of_clouds(arrays[key]):
        return {}
    return {
        name: values
        for name, values in arrays.items()
        if name != key and values.shape[:2] == arrays[key].shape[:2] and not split_in(name)
    }


def _as_text(values: Array | None) -> Array | None:
    if values is None:
        return None
    names, places = distinct_names(values)
    texts: Array = np.array(names, str)[places]
    return texts


def _common(path: Path, name: str, values: Array, group: Group, missing: Any) -> Any:
    """The one value of a sample's points. Some of them may leave it out."""
    own = values[group.rows]
    distinct = np.unique(own[(own == own) & (own != missing)]).tolist()
    if len(distinct) > 1:
        which = "" if group.key is None else f" of sample {group.key}"
        raise broken(
            path,
            f"the {name}{which} is both {distinct[0]} and {distinct[1]}; "
            "for one at each point, use data=scans",
        )
    return distinct[0] if distinct else missing


def _joined(parts: Sequence[Parsed]) -> Parsed:
    """Only a stack of numbers has several parts, so the texts are those of the first."""
    facts = dict(parts[0].facts) if parts else {"texts": {}}
    facts["dropped"] = sum(part.facts["dropped"] for part in parts)
    if any(part.facts["texts"] != facts["texts"] for part in parts):
        raise DataError("data.categories cannot be read from a stack of arrays")
    return Parsed([record for part in parts for record in part.records], facts)


def _names_labels(name: str) -> bool:
    return bool(_LABEL_WORDS & set(re.split(r"[^a-z]+", name.lower())))


def _as_stack(path: Path, array: Array) -> Array:
    """`[samples, x, y, z]` of occupancies, or `[samples, points, columns]`."""
    if array.ndim == 5 and 1 in (array.shape[1], array.shape[4]):
        array = array.squeeze(1 if array.shape[1] == 1 else 4)
    if array.ndim > 4 or array.dtype.kind not in "biuf":
        raise broken(
            path, f"expected grids or clouds, got {array.dtype} of shape {list(array.shape)}"
        )
    is_clouds = is_stack_of_clouds(array)
    if not is_clouds and not np.isfinite(array).all():
        raise broken(path, "an occupancy grid holds values that are not finite")
    return array if array.ndim == 4 or is_clouds else array[None]


def _label_names(path: Path, labels: Array, samples: int, names: Array | None) -> list[str]:
    if labels.size != samples:
        raise broken(path, f"it has {samples:,} shapes, but labels of shape {list(labels.shape)}")
    if labels.dtype.kind in "US":
        return [str(label) for label in labels.ravel().astype(str)]
    try:
        numbers = as_classes(labels.ravel()).tolist()
    except DataError as error:
        raise broken(path, str(error)) from error
    return [str(n if names is None or n < 0 else names.astype(str)[n]) for n in numbers]
