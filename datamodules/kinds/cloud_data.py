"""What shapes and scans have in common: point files, their features and their frames."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from sparselight.utils.containers import with_plain_arguments

from ..core.errors import DataError
from ..core.samples import CodedSample, Sample
from ..formats.arrays import cloud_of_arrays
from ..formats.cloud import Cloud
from ..formats.path_templates import KITTI_LAYOUT, Layout, layouts_for
from ..reading.cloud_finder import CloudFinder
from ..reading.cloud_reader import ARRAYS, CloudReader
from ..reading.coding import FeatureCoding, GivenCoding
from ..reading.features import RawFeatures
from ..reading.frames import Framing
from ..sources.folder import TableColumns
from .files import FileData
from .inputs import Input, as_array


class CloudData(FileData):
    """Point files in any registered format, made local and upright by their CRS.

    A label or a target may be a field of the files, as well as a column of the table.

    Args:
        columns: the names of a plain table's columns.
        layout: templates for the paths of one cloud's files, as in `{points: 'scans/{name}.ply',
            labels: 'truth/{name}.txt'}`. With False, the usual layouts are not looked for either.
        group: the field that tells which sample a point belongs to, if a file holds many.
        features: fields that join the constant 1 as input. One that holds text gets a channel for
            each text. `several_returns` and `last_return` are worked out from lidar's returns.
            Normals, such as `nx`, `ny` and `nz`, turn with the points.
        feature_mean, feature_std: standardise the numbers. Each is by default the training data's.
        categories: for each feature that is read as text, its texts in the order of their
            channels. By default, or for null, those of the training data.
        seen_categories: for each such feature, the texts that training saw, as a model records
            them. A sample or point with any other text gets no prediction and no score.
        file_units: the unit of files that state none, or whose coordinate reference system (CRS)
            cannot be understood, such as `foot`. Of a pair such as `[metre, foot]`, the second is
            for any z without a unit.
        crs: the CRS of such files, such as `EPSG:4326`. With False, no file is reprojected or
            refused for its CRS, and `file_units` holds for all.
    """

    usual_layouts: ClassVar[Sequence[Layout]] = (KITTI_LAYOUT,)
    any_sensor = False
    finder: CloudFinder

    @with_plain_arguments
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
        file_units: str | float | Sequence[str | float] | None = None,
        crs: str | bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, **options)
        self.columns, self.group, self.layout = columns, group, layout
        self.layouts = layouts_for(layout, self.usual_layouts)
        self.framing = Framing.given(file_units, crs)
        names = [features] if isinstance(features, str) else list(map(str, features or ()))
        self._given_features = names
        self._given_coding = GivenCoding.of(
            names, feature_mean, feature_std, categories, seen_categories
        )

    @property
    def features(self) -> list[str]:
        """The fields that are input."""
        return self._given_features

    @property
    def reader(self) -> CloudReader:
        """Reads one file."""
        raise NotImplementedError

    @cached_property
    def coding(self) -> FeatureCoding:
        """How fields become features: as given, and otherwise as the training samples have them."""
        return self._given_coding.resolve(self.features, self._training_features, self.has_files)

    def parse_settings(self) -> Any:
        return self.reader.settings(self.folder.table), super().parse_settings()

    def encoding_settings(self) -> dict[str, Any]:
        own = {"columns": self.columns, "layout": self.layout, "group": self.group}
        return super().encoding_settings() | own | self.coding.settings | self.framing.settings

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
        return self._input_from_cloud(replace(cloud, fields=cloud.fields | named))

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

    def _reader_fields(self, features: Sequence[str]) -> dict[str, Any]:
        """The arguments that every `CloudReader` takes."""
        return {
            "finder": self.finder,
            "columns": self.columns,
            "group": self.group,
            "features": features,
            "categorical": sorted(self._given_coding.categories or ()),
            "any_sensor": self.any_sensor,
            "label": self.label,
            "targets": self.targets,
            "framing": self.framing,
            "text_encoding": self.text_encoding,
        }

    def _table_columns(self) -> TableColumns:
        label = None if self.labels_points else self.label
        return super()._table_columns()._replace(label=label, group=self.group)

    def _check_table(self) -> None:
        """Parsing has checked the labels and targets, which here may be fields of the files."""

    def _training_features(self) -> Iterable[RawFeatures]:
        """Read the features of the training samples, a bounded number of points at a time."""
        raise NotImplementedError

    def _input_from_cloud(self, cloud: Cloud) -> Input:
        """Make the input for a user's arrays."""
        raise NotImplementedError
