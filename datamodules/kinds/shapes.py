"""Meshes, point clouds and occupancy grids, each with a class or with real targets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from sparselight.ops.common.geometry import whole_number

from ..core.errors import note
from ..core.registries import register_data
from ..core.samples import Array, CodedSample, with_targets
from ..encoders.grid import Encoder, ShapeEncoder
from ..formats.arrays import ARRAY_SUFFIXES
from ..formats.cloud import Cloud
from ..formats.units import length_of, unit_setting
from ..reading.cloud_reader import ARRAYS
from ..reading.features import RawFeatures
from ..reading.shape_reader import Shape, ShapeFinder, ShapeReader
from ..reading.unseen import (
    report_unseen_samples,
    unseen_rows,
    unseen_texts,
    without_unseen_targets,
)
from ..sources.cache import Parsed
from ..sources.index import report_dropped
from ..sources.items import Item
from ..sources.records import targets_in_arrays
from ..sources.splitter import candidates_of
from ..splits.splitting import Splits
from .cloud_data import CloudData
from .inputs import Input, as_array


@register_data("shapes")
class ShapeData(CloudData):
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
        self.finder = ShapeFinder(self.suffixes, self.layouts, self.path)

    @property
    def reader(self) -> ShapeReader:
        fields = self._reader_fields(self.features)
        return ShapeReader(**fields, surface_points=self.surface_points, metres=self.metres)

    def parse(self, path: Path) -> Parsed:
        return self.reader.parse(path, self.folder.table)

    def encoding_settings(self) -> dict[str, Any]:
        units = self.metres and unit_setting(self.metres)
        return super().encoding_settings() | {"surface_points": self.surface_points, "units": units}

    def load(self) -> Splits:
        for path, facts in self.index.facts:
            self.coding.check_texts(path, facts["texts"])
        if any(map(self._numbers_a_class, self.index.items)):
            note("The arrays' labels are taken for places among data.classes, from 0")
        return super().load()

    def sample_at(self, item: Item, label: int) -> Any:
        arrays = item.entry.arrays(item.row)
        sample = self._coded(arrays, item.entry.facts["texts"], label)
        targets = self.targets.of_sample(item, self.folder.table, targets_in_arrays(arrays))
        return without_unseen_targets(with_targets(sample, targets) if targets else sample)

    def scoring_loader(self, samples: Sequence[Any], votes: int = 1) -> DataLoader[Any]:
        files, seen = self.index.facts, self.coding.seen
        texts = [text for _, facts in files for text in unseen_texts(facts["texts"], seen)]
        report_unseen_samples(self.path, samples, texts)
        return super().scoring_loader(samples, votes)

    def input_from_file(self, path: Path) -> Input:
        with self._remarks.reading(path):
            return self._input_of(path, self.reader.shapes_in(path))

    def input_from_points(self, points: Any, fields: Mapping[str, Any]) -> Input:
        """An array of more than two axes is a grid, or a stack of grids or of clouds."""
        if as_array(points).ndim <= 2:
            return super().input_from_points(points, fields)
        return self._input_of(ARRAYS, self.reader.shapes_of_stack(ARRAYS, {"": as_array(points)}))

    def _input_from_cloud(self, cloud: Cloud) -> Input:
        return self._input_of(ARRAYS, [Shape(cloud)])

    def _input_of(self, path: Path, shapes: Iterable[Shape]) -> Input:
        records, facts = self.reader.parse_input(path, shapes)
        report_dropped([(path, facts)])
        self.coding.check_texts(path, facts["texts"])
        samples = [self._coded(record.arrays, facts["texts"], -1) for record in records]
        report_unseen_samples(path, samples, unseen_texts(facts["texts"], self.coding.seen))
        return Input(samples, [record.key or str(row) for row, record in enumerate(records)])

    def _coded(
        self, arrays: dict[str, Array], texts: dict[str, list[str]], label: int
    ) -> CodedSample:
        frame = tuple(arrays["frame"].tolist()) or None
        if not self.features:
            return CodedSample(arrays["points"], label, frame=frame)
        raw, coding = RawFeatures(arrays["features"], texts), self.coding
        return CodedSample(
            arrays["points"],
            label,
            coding.apply(raw),
            frame=frame,
            channels=coding.channels,
            unseen=unseen_rows(raw, coding.names, coding.seen),
        )

    def _training_features(self) -> Iterator[RawFeatures]:
        _, labels = self._numbered_labels()
        rows, _, _ = self._divide(candidates_of(self.index, labels, self.together))
        for item in map(self.index.items.__getitem__, rows):
            matrix = item.entry.arrays(item.row, only="features")["features"]
            yield RawFeatures(matrix, item.entry.facts["texts"])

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
