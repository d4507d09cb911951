"""What shapes and scans have in common: point files, their features, and many samples in one."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sparselight.utils.registry import users_arguments

from ..core.errors import DataError
from ..core.samples import Array, CodedSample, Sample
from ..formats.arrays import cloud_of_arrays
from ..formats.cloud import Cloud, field_key
from ..formats.converting import how_to_convert
from ..formats.guards import broken
from ..formats.path_templates import (
    KITTI_LAYOUT,
    Layout,
    Members,
    clouds_among,
    layouts_for,
    members_of,
)
from ..formats.point_files import files_named_in, has_our_reader, read_members, readable_suffixes
from ..formats.remarks import passed_over
from ..formats.text import reading_text_as
from ..reading.features import (
    FeatureCoding,
    RawFeatures,
    depends_on_sensor,
    distinct_names,
    find_field,
    given_values,
    missing_field,
    moments_of,
    pooled,
    raw_features,
    required_field,
    value_name,
)
from ..reading.labels import is_label_name
from ..reading.unseen import checked_texts
from ..sources.folder_structure import natural_key
from ..sources.listing import without
from ..sources.sample_table import LABEL_COLUMNS, SPLIT_COLUMNS, SampleTable
from .files import FileData, Item, listed_names
from .inputs import Input, as_array

ARRAYS = Path("the arrays")  # stands for the file in messages about a user's arrays

# These hold rows of numbers too, so only their names tell them from points.
_CALIBRATION = re.compile(
    r"(calib(ration)?(_\w+_to_\w+)?|poses?|times(tamps(_start|_end)?)?|(in|ex)trinsics?)\.(txt|csv)",
    re.IGNORECASE,
)


class Group(NamedTuple):
    """One of a cloud's samples."""

    key: str | None
    rows: Array  # its usable points


class CloudData(FileData):
    """Point files in any registered format.

    Args:
        columns: the names of a plain table's columns.
        layout: templates for the paths of one cloud's files, as in `{points: 'scans/{name}.ply',
            labels: 'truth/{name}.txt'}`. With False, the usual layouts are not looked for either.
        group: the field that tells which sample a point belongs to, if a file holds many.
        features: fields that join the constant 1 as input. One that holds text gets a channel for
            each text. `several_returns` and `last_return` are worked out from lidar's returns.
        feature_mean, feature_std: standardise the numbers. Each is by default the training data's.
        categories: for each feature that is read as text, its texts in the order of their
            channels. By default, or for null, those of the training data.
        seen_categories: for each such feature, the texts that training saw, as a model records
            them. A sample or point with any other text gets no prediction and no score.
    """

    _usual_layouts: ClassVar[Sequence[Layout]] = (KITTI_LAYOUT,)
    any_sensor = False

    def __init__(
        self,
        path: Any = None,
        *,
        columns: Sequence[str] | None = None,
        layout: Mapping[str, Any] | bool | None = None,
        group: str | None = None,
        features: Sequence[str] | None = (),
        feature_mean: Sequence[float] | None = None,
        feature_std: Sequence[float] | None = None,
        categories: Mapping[str, Sequence[Any] | None] | None = None,
        seen_categories: Mapping[str, Sequence[Any]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, **options)
        self.columns, self.group, self.layout = columns, group, layout
        self._layouts = layouts_for(layout, self._usual_layouts)
        self._members: dict[Path, Members] = {}  # of the clouds that were found in a folder
        self.features = [features] if isinstance(features, str) else list(map(str, features or ()))
        self.given_mean = given_values("feature_mean", feature_mean, self.features)
        self.given_std = given_values("feature_std", feature_std, self.features)
        if not isinstance(categories or {}, Mapping) or set(categories or ()) - set(self.features):
            raise DataError(
                f"data.categories gives texts for names in data.features, as in "
                f"{{element: [C, H]}}; got {categories!r}"
            )
        self._given_seen = checked_texts(seen_categories)
        self._has_categories = categories is not None
        self.given_categories = {
            name: None
            if texts is None
            else listed_names("categories", list(map(value_name, texts)))
            for name, texts in (categories or {}).items()
        }

    def accepts(self, path: Path) -> bool:
        return path.suffix.lower() in self._suffixes

    def parse_settings(self) -> Any:
        fields = (self.group, self.features, sorted(self.given_categories), self._target_fields)
        files = (self.columns, self._layouts)
        return files, self.label, fields, self.table is None, users_arguments(self)

    def companions(self, path: Path) -> list[Path]:
        return [file for file in self._members_of(path).paths if file != path] + files_named_in(
            path
        )

    def cloud_at(self, path: Path) -> Cloud:
        """All points and fields of one cloud, read with this data's settings.

        Args:
            path: its file, or its folder if it is made of several.
        """
        with reading_text_as(self.text_encoding):
            return read_members(
                path,
                self._members_of(path),
                columns=self.columns,
                text_fields=[self.group] if self.group else [],
                target_fields=self.targets,
                uses_field=self._uses_field,
            )

    def encoding_settings(self) -> dict[str, Any]:
        return super().encoding_settings() | {
            "columns": self.columns,
            "layout": self.layout,
            "group": self.group,
            "features": self.features,
            "feature_mean": self.coding.mean.tolist(),
            "feature_std": self.coding.std.tolist(),
            "categories": dict(self.coding.categories),
            "seen_categories": self.seen_categories,
        }

    @cached_property
    def seen_categories(self) -> dict[str, list[str]]:
        """The texts that training saw, for each feature that is text. An empty cell counts too."""
        if self._given_seen is not None or not self.coding.categories:
            return self._given_seen or {}
        if self.path is None:
            return {name: ["", *texts] for name, texts in self.coding.categories.items()}
        return self._found_coding[1]

    @cached_property
    def coding(self) -> FeatureCoding:
        """How fields become features: as given, and otherwise as the training samples have them."""
        mean, std, categories = self.given_mean, self.given_std, self.given_categories
        if not self.features:
            return FeatureCoding([], np.zeros(0), np.zeros(0), {})
        if mean is not None and std is not None and self._knows_its_texts():
            texts = {name: listed or [] for name, listed in categories.items()}
            return FeatureCoding(self.features, mean, std, texts)
        found = self._found_coding[0]
        return replace(
            found,
            mean=found.mean if mean is None else mean,
            std=found.std if std is None else std,
            categories={name: categories.get(name) or v for name, v in found.categories.items()},
        )

    @property
    def scaling(self) -> tuple[Array, Array]:
        """Each feature's mean and deviation."""
        return self.coding.mean, self.coding.std

    def input_from_points(self, points: Any, fields: Mapping[str, Any]) -> Input:
        """Here `fields` are found by name, and columns after x, y and z by `columns`."""
        points = as_array(points)
        has_columns = points.ndim == 2 and points.shape[1] == len(self.columns or ())
        cloud = cloud_of_arrays(ARRAYS, {"": points}, self.columns if has_columns else None)
        named = {str(name): as_array(values) for name, values in fields.items()}
        for name, values in named.items():
            if values.shape != (len(points),):
                shape = list(values.shape)
                raise DataError(f"the field {name} needs shape [{len(points)}], got {shape}")
        return self._input(ARRAYS, replace(cloud, fields=cloud.fields | named))

    def input_from_sample(self, sample: Any) -> Input:
        """A user's `features` are the fields in `features`, in order and in their own units."""
        if not isinstance(sample, Sample) or isinstance(sample, CodedSample) or sample.frame:
            return Input([sample])
        given = np.zeros((0, 0)) if sample.features is None else as_array(sample.features)
        if given.ndim != 2 or given.shape[1] != len(self.features):
            raise DataError(
                f"the sample needs a column of features for each of {self.features}, "
                f"got shape {list(given.shape)}"
            )
        fields = {
            name: column if name in self.coding.categories else column.astype(np.float64)
            for name, column in zip(self.features, given.T, strict=True)
        }
        return self.input_from_points(sample.points, fields)

    # What shapes and scans build on.

    def _input(self, path: Path, cloud: Cloud) -> Input:
        raise NotImplementedError

    def _training_items(self) -> list[Item]:
        raise NotImplementedError

    @cached_property
    def _target_fields(self) -> list[str]:
        """The targets that are fields of the files, and not columns of the table."""
        in_table = self.sample_table.values if self.sample_table else {}
        return [name for name in self.targets if name not in in_table]

    def _uses_field(self, name: str) -> bool:
        """Whether a field is a feature, or may hold the classes or the splits."""
        labels = [str(self.label)] if self.label else [*LABEL_COLUMNS]
        is_named = field_key(name) in map(field_key, [*self.features, *labels, *SPLIT_COLUMNS])
        return is_named or (not self.label and is_label_name(name))

    def _data_among(self, root: Path, files: Sequence[Path]) -> list[Path]:
        files = without(files, self._is_calibration, "file(s) of calibration or metadata")
        buffers = {buffer for file in files for buffer in files_named_in(file)}
        files = [file for file in files if file not in buffers]
        clouds = clouds_among(root, list(filter(self.accepts, files)), self._layouts)
        labels = {file for members in clouds.values() for file in members.fields.values()}
        files = self._without_indexes([file for file in files if file not in labels])
        kept = set(files)
        clouds = {
            cloud: members
            for cloud, members in clouds.items()
            if any(file.path in kept for file in members.points)
        }
        claimed = {file.path for members in clouds.values() for file in members.points}
        others = super()._data_among(root, [file for file in files if file not in claimed])
        if any(members.layout and members.layout.only for members in clouds.values()):
            others = without(others, lambda _: True, "file(s) that data.layout does not name")
        if folders := clouds.keys() - claimed:
            what = "other file(s) in folders that are one scan each"
            others = without(others, lambda file: not folders.isdisjoint(file.parents), what)
        self._members = {file: members_of(file, ()) for file in others} | clouds
        return sorted(self._members, key=lambda path: natural_key(str(path)))

    def _is_calibration(self, path: Path) -> bool:
        return _CALIBRATION.fullmatch(path.name) is not None

    def _advice_on(self, files: Sequence[Path]) -> str:
        unread = Counter(file.suffix for file in files if file.suffix and not self.accepts(file))
        return "".join(f". As for {end}: {how_to_convert(end)}" for end, _ in unread.most_common(1))

    def _is_fork_safe(self, path: Path) -> bool:
        return all(has_our_reader(file.path) for file in self._members_of(path).points)

    def _members_of(self, path: Path) -> Members:
        return self._members.get(path) or members_of(path, self._layouts)

    def _groups(self, path: Path, cloud: Cloud) -> tuple[RawFeatures, list[Group]]:
        """The features of all points, and the samples in the order in which the file has them."""
        raw = raw_features(path, cloud, self.features, self.given_categories, self.any_sensor)
        may_lack = self.any_sensor & np.array(list(map(depends_on_sensor, self.features)), bool)
        has_features = (np.isfinite(raw.matrix) | may_lack).all(axis=1)
        usable = np.asarray(np.isfinite(cloud.points).all(axis=1) & has_features)
        if cloud.withheld is not None:
            usable &= ~cloud.withheld
            passed_over(path, int(cloud.withheld.sum()), "withheld point(s)")
        group = self.group or cloud.group
        field = None if group is None else find_field(cloud, [group])
        if field is None:
            if self.group is not None and path != ARRAYS:
                wish = f"field {self.group!r}; if it is one sample, set data.group=null"
                raise missing_field(path, cloud, wish)
            return raw, [Group(None, np.flatnonzero(usable))]
        keys, places = distinct_names(field)
        if "" in keys:
            point = np.flatnonzero(places == keys.index(""))[0] + 1
            raise broken(path, f"point {point:,} has an empty {group}")
        order = np.argsort(places, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(places[order])) + 1) if len(order) else []
        parts.sort(key=lambda rows: rows[0])
        return raw, [Group(keys[places[rows[0]]], rows[usable[rows]]) for rows in parts]

    def _target_values(self, path: Path, cloud: Cloud) -> dict[str, Array]:
        """`[points, 1]` for each target that is a field."""
        columns = {}
        for name in self._target_fields:
            if self.sample_table is not None and find_field(cloud, [name]) is None:
                self.sample_table.require(name)
            values = required_field(path, cloud, name)
            if values.dtype.kind in "USO":
                raise broken(path, f"the target {name} holds text")
            columns[name] = values.astype(np.float64)[:, None]
        return columns

    def _facts(self, cloud: Cloud, raw: RawFeatures, groups: Sequence[Group]) -> dict[str, Any]:
        texts = f" and text in {', '.join(raw.texts)}" if raw.texts else ""
        withheld = 0 if cloud.withheld is None else int(cloud.withheld.sum())
        return {
            "dropped": len(cloud.points) - withheld - sum(len(group.rows) for group in groups),
            "form": f"{cloud.points.shape[1]} axes{texts}",
            "texts": raw.texts,
        }

    def _check_texts(self, path: Path, texts: Mapping[str, Sequence[str]]) -> None:
        if wrong := texts.keys() - self.coding.categories.keys():
            raise broken(path, f"the feature {min(wrong)} holds text, where training had numbers")

    def _table_columns(self) -> tuple[str | None, Sequence[str], str | None]:
        return None if self.labels_points else self.label, self.targets, self.group

    def _check_supervision(self, table: SampleTable | None) -> None:
        """Here a label or a target may be a field of the files, which `parse` has checked."""

    @cached_property
    def _suffixes(self) -> Sequence[str]:
        return self.suffixes or readable_suffixes()

    def _knows_its_texts(self) -> bool:
        """A saved model does, and has no training data at hand."""
        if self._has_categories:
            return None not in self.given_categories.values()
        return self.path is None or not self.entries[0][1].facts["texts"]

    def _unscaled_features(self, item: Item) -> Iterable[Array]:
        """Of one sample, in one part or several."""
        return [item.entry.arrays(item.row, only="features")["features"]]

    @cached_property
    def _found_coding(self) -> tuple[FeatureCoding, dict[str, list[str]]]:
        """The coding that the training samples give, and the texts that they have."""
        items = self._training_items()
        if not items:
            raise DataError("there are no training samples")
        moments = []
        seen: dict[str, set[str]] = {name: set() for name in items[0].entry.facts["texts"]}
        for item in items:
            for matrix in self._unscaled_features(item):
                moments.append(moments_of(matrix))
                for name, texts in item.entry.facts["texts"].items():
                    places = np.unique(matrix[:, self.features.index(name)]).astype(int)
                    seen[name].update(texts[place] for place in places)
        mean, std = pooled(moments)
        is_text = [name in seen for name in self.features]
        categories = {name: sorted(texts - {""}, key=natural_key) for name, texts in seen.items()}
        coding = FeatureCoding(
            self.features, np.where(is_text, 0, mean), np.where(is_text, 1, std), categories
        )
        return coding, {name: sorted(texts, key=natural_key) for name, texts in seen.items()}
