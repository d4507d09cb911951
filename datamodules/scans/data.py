"""Point clouds with a class or other targets for each point."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader

from sparselight.ops.common.geometry import whole_number
from sparselight.utils.containers import with_plain_arguments

from ..batching.balance import class_counts
from ..core.errors import DataError, note
from ..core.registries import register_data
from ..core.samples import Array
from ..core.targets import Target
from ..encoders.grid import Encoder, VoxelEncoder, is_auto
from ..formats.cloud import Cloud
from ..formats.guards import reading
from ..formats.path_templates import USUAL_LAYOUTS
from ..formats.remarks import collecting
from ..kinds.cloud_data import CloudData
from ..kinds.inputs import Input
from ..kinds.kind import DataKind
from ..reading.cloud_reader import ARRAYS
from ..reading.features import RawFeatures
from ..reading.frames import first_turned
from ..reading.labels import class_of_value
from ..reading.scales import Scales
from ..sources.cache import Parsed
from ..sources.items import Item
from ..sources.splitter import candidates_of
from ..sources.target_columns import TargetColumns
from ..splits.record import Strip
from ..splits.splitting import Splits, checked_fraction
from . import choices
from .classes import ScanClasses
from .drift import Drift, profile_of
from .few_labels import FewLabels, find_few_labels
from .inputs import ScanInputs
from .mixed_samples import MixedScans, scans_in
from .object_choices import resolve_by_objects
from .objects import ScanObjects
from .reader import ScanFinder, ScanReader, report_rounding
from .sampler import ScanSamples, ScanTiles
from .scan import Scan
from .store import SampleMaker, ScanStore, labels_of, objects_of
from .strays import report_strays
from .strips import Regions, choose_strips, crops_beside_strips, regions_of_splits
from .tiles import TileSettings, tiling_for


@register_data("scans")
class ScanData(CloudData):
    """Scans with something to learn at each point. Training sees crops, and scoring whole scans.

    What is `auto` is found from the training scans, and printed.

    Args:
        encoder: by default a `VoxelEncoder`. Its `voxel_size` may be `auto`.
        features: as for any cloud, or `auto` for the returns, intensity and colours that vary.
        label: the field that holds the classes. By default the one named like `classification`,
            or none if there are `targets`. With `auto`, that one also then.
        label_map: each class's name and its values in that field. Other values are ignored. With
            `classes`, a name such as `not ground` or `grass or tree` stands for several of them.
        most_unclassified: if over this share of a scan has the value 1, LAS's "unclassified", that
            value is no label, though `label_map` gives it a class.
        targets: fields with a real value for each point, or columns of `table` for whole scans.
        instance: a field with the number of each point's object: 0 for none, and negative or
            missing where it is not labelled. What is `auto` then follows the objects' sizes.
        crop_size: the side of a training crop, in the data's units, in x and y. With `auto`, scans
            are cropped if they are large or few.
        crops_per_scan: how many an epoch takes. With `auto`, enough to cover each scan, but for no
            fewer than 30 and no more than 500 steps.
        units: what files are converted to, and so the unit of voxels and crops, such as `foot`. By
            default metres.
        colour_max: the value of full brightness that colour features are converted to, such as
            255. By default the largest that a file uses.
        any_sensor: take intensity and colours by their rank within each scan, and let a file or a
            point lack them or its returns.
        tile_points: a scan with more points is scored and predicted in tiles of about so many.
        tile_margin: how many voxels a tile sees beyond the points that it labels. By default the
            model's, or as far as the network's results depend on its input.
        weight: in a `Mix`, its share of the training crops. With 0, all that is no test validates.
    """

    labels_points = True
    usual_layouts = USUAL_LAYOUTS

    @with_plain_arguments
    def __init__(
        self,
        path: Any = None,
        *,
        encoder: Encoder | None = None,
        features: Sequence[str] | str | None = (),
        label_map: Mapping[str, Any] | None = None,
        most_unclassified: float | None = None,
        instance: str | None = None,
        crop_size: float | str | None = "auto",
        crops_per_scan: int | str = "auto",
        units: str | float | None = None,
        colour_max: float | None = None,
        any_sensor: bool = False,
        tile_points: int = 1_000_000,
        tile_margin: int | None = None,
        weight: float = 1.0,
        **options: Any,
    ) -> None:
        self._finds_features = is_auto(features)
        named = () if self._finds_features else features
        super().__init__(path, encoder=encoder or VoxelEncoder(), features=named, **options)
        is_length = isinstance(crop_size, int | float | np.number) and crop_size > 0
        if not (is_length or crop_size is None or is_auto(crop_size)):
            raise DataError(f"crop_size must be above 0, auto or null, got {crop_size!r}")
        if not is_auto(crops_per_scan):
            crops_per_scan = whole_number("crops_per_scan", crops_per_scan)
        if not isinstance(any_sensor, bool):
            raise DataError(f"any_sensor must be true or false, got {any_sensor!r}")
        if type(weight) not in (int, float) or not 0 <= weight < np.inf:
            raise DataError(f"weight must be a number from 0 up, got {weight!r}")
        if most_unclassified is not None:
            checked_fraction("most_unclassified", most_unclassified)
        self.weight, self.most_unclassified = weight, most_unclassified
        self._given = choices.Given(self.encoder, crop_size, crops_per_scan)
        self.given_label_map = label_map
        self.label_map = label_map and class_of_value(label_map)
        given = self.targets
        self.targets = TargetColumns.given(
            given.values, given.vectors, instance, given.beside_classes
        )
        self.has_classes = bool(self.label or label_map or not self.targets.replace_classes)
        self.scales = Scales.given(units, colour_max)  # loading completes them from the files
        self.any_sensor = any_sensor
        self.tile_points = whole_number("tile_points", tile_points)
        self.tile_margin = None if tile_margin is None else whole_number("tile_margin", tile_margin)
        self.is_voted = False  # whether a predictor shows the network transformed views
        self.drift: Drift | None = None
        self.finder = ScanFinder(self.suffixes, self.layouts, self.label, self.has_classes)
        if self.group is None:  # a file's one scan may fill the memory
            self.scoring_batch_size = 1

    # Reading.

    @cached_property
    def features(self) -> list[str]:
        if not self._finds_features:
            return super().features
        first = min(self.folder.sources, key=lambda s: s.split not in (None, "train")).path
        with reading(first), collecting():  # its remarks are made when it is parsed
            cloud = next(self._reader_of([]).pieces(first))
        return choices.find_features(cloud, self.targets.columns)

    @property
    def reader(self) -> ScanReader:
        return self._reader_of(self.features)

    def _reader_of(self, features: Sequence[str]) -> ScanReader:
        return ScanReader(**self._reader_fields(features), has_classes=self.has_classes)

    def parse(self, path: Path) -> Parsed:
        return self.reader.parse(path, self.folder.table)

    def _read_as(self, mix: "ScanData") -> None:
        """Become a source of a mix, whose features and batches all sources share."""
        self.features, self._finds_features = mix.features, False
        self.any_sensor, self._given_coding = mix.any_sensor, mix._given_coding
        self.batch_size, self.splitter = mix.batch_size, mix.splitter.for_part()

    @cached_property
    def _store(self) -> ScanStore:
        self.scales = self.scales.completed([facts for _, facts in self.index.facts])
        self.scales.report(self.index.facts)
        return ScanStore(self.scales, self.features, self.any_sensor)

    # The splits.

    @cached_property
    def _classes(self) -> ScanClasses:
        classes = ScanClasses(self.index.facts, self.label_map, self.given_classes)
        if self.most_unclassified is not None:
            classes.ignore_unclassified(self.index.items, self._store, self.most_unclassified)
        return classes

    @cached_property
    def _few_labels(self) -> dict[int, FewLabels]:
        """By their rows, the scans that have few labels and nothing else to learn."""
        if not self._has_only_classes:
            return {}
        return find_few_labels(self.index.items, self._store, self._classes.labels)

    @property
    def _has_only_classes(self) -> bool:
        return self.has_classes and not self.targets.columns

    @cached_property
    def _rows(self) -> list[Array]:
        """The scans of each split. Those of which a strip validates are among the training ones."""
        items, table = self.index.items, self.folder.table
        samples = candidates_of(self.index, np.zeros(len(items), int), self.together)
        if self.has_classes or self.targets.instance:
            samples = replace(samples, contents=list(map(self._contents_of, items)))
        if self._has_only_classes:
            self._classes.check()
            samples = replace(samples, unlabelled=self._classes.unlabelled_rows(items))
        if not self.weight:
            named = [split if split == "test" else "val" for split in samples.named]
            samples = replace(samples, named=named)
        # A strip would share a target of its whole scan with the part that trains.
        if not (table and table.values):
            samples = replace(samples, strips_of=self._choose_strips)
        return self._divide(samples)

    def _contents_of(self, item: Item) -> set[str | None]:
        """What both training and validation should have: a scan's classes, and None for objects."""
        has_objects = self.targets.instance and len(self._objects_in(item).counts)
        return {*self._classes.in_scan(item), *[None] * bool(has_objects)}

    def _objects_in(self, item: Item) -> ScanObjects:
        if self.targets.instance not in self.targets.fields_beside(self.folder.table):
            raise DataError("data.instance must be a field of the scans, not a column of the table")
        names = sorted(set(self._classes.of_value.values()))
        return objects_of(self._classes.numbers(names), self._store.scan_of(item))

    def _choose_strips(self, rows: list[int]) -> dict[int, Strip]:
        note("With so few scans, a strip of each training scan validates")
        items = [self.index.items[row] for row in rows]
        scans = {item.digest: self._store.scan_of(item) for item in items}
        few = {
            item.digest: self._few_labels.get(row) for row, item in zip(rows, items, strict=True)
        }
        names = sorted(set().union(*map(self._classes.in_scan, items)))
        labels = partial(labels_of, self._classes.numbers(names))
        count = len(names)
        if self.targets.instance and not self.has_classes:
            field = self.targets.fields_beside(self.folder.table).index(self.targets.instance)
            labels, count = partial(_in_objects, f"target{field}"), 2
        strips = choose_strips([*scans.values()], [*few.values()], self.val_fraction, labels, count)
        by_digest = dict(zip(scans, strips, strict=True))  # so copies get the same one
        return {row: by_digest[item.digest] for row, item in zip(rows, items, strict=True)}

    @property
    def _training_items(self) -> list[Item]:
        return [self.index.items[row] for row in self._rows[0]]

    def _training_scans(self) -> Iterator[Scan]:
        return map(self._store.scan_of, self._training_items)

    def _training_features(self) -> Iterator[RawFeatures]:
        for scan in self._training_scans():
            for rows in scan.pieces():
                yield RawFeatures(scan.features(rows), scan.facts["texts"])

    # The samples.

    @cached_property
    def resolved(self) -> choices.Resolved:
        """The voxel and the crops, with each `auto` replaced by what suits the training scans."""
        return self._resolve()

    def _resolve(self) -> choices.Resolved:
        given, scan_of = self._given, self._store.scan_of
        if self.table is not None and not self.has_classes and is_auto(given.crop_size):
            given = given._replace(crop_size=None)  # a part of a scan would not have its target
        items, resolved = self._training_items, None
        if self.targets.instance:
            objects = [self._objects_in(item) for item in items]
            resolved = resolve_by_objects(given, items, objects, scan_of, self.batch_size)
        resolved = resolved or choices.resolve(given, items, scan_of, self.batch_size)
        features = {"features": self.features} if self._finds_features else {}
        return resolved._replace(found=features | resolved.found)

    def load(self) -> Splits:
        self.encoder, files = self.resolved.encoder, self.index.facts
        report_strays([(path, facts["strays"]) for path, facts in files])
        report_rounding(files, self.scales, choices.voxel_size_of(self.encoder))
        for path, facts in files:
            self.coding.check_texts(path, facts["texts"])
        if self.targets.vectors and (turned := first_turned(files)):
            raise DataError(
                f"{turned}: its coordinates are turned to be local and upright, so the axes of "
                "data.vectors are unclear. Project the file, or add data.crs=false"
            )
        classes = self._class_names() if self.has_classes else []
        numbers = self._classes.numbers(classes) if self.has_classes else None
        sets = self._classes.sets(classes)
        width = len(classes) if sets else 0
        maker = SampleMaker(self.coding, numbers, self.targets, self.folder.table, sets, width)

        assert self.splitter.division is not None
        items, strips, store = self.index.items, self.splitter.division.strips, self._store
        parts = regions_of_splits(self._rows, strips, lambda row: store.scan_of(items[row]))
        crops = crops_beside_strips(self.resolved.crops, self._rows[0], strips)
        train, val, test = (self._samples(maker, part) for part in parts)
        train = replace(train, crops=crops, balance=self.balance)
        if train.few:
            is_found = is_auto(self._given.crops_per_scan)
            train = train.following_labels(self.batch_size if is_found else None)
        return Splits(train, val, test, classes)

    def _samples(self, maker: SampleMaker, part: Regions) -> ScanSamples:
        rows, few = [row for row, _ in part], self._few_labels
        return ScanSamples(
            self._store,
            maker,
            [self.index.items[row] for row in rows],
            [region for _, region in part],
            few={place: few[row] for place, row in enumerate(rows) if row in few},
        )

    def _class_names(self) -> list[str]:
        names = self._classes.names
        if not self.label_map or self.given_classes is not None:
            names = self.class_names(set(names))
        self._classes.check()
        self._classes.report()
        return names

    def targets_in(self, samples: Sequence[Any]) -> Iterator[dict[str, Target]]:
        """Those of each point once: a few random crops may well miss rare labels."""
        if (parts := scans_in(samples)) is None:
            return super().targets_in(samples)
        return (targets for part in parts for targets in part.all_targets())

    def few_label_counts(self) -> dict[str, Array]:
        """Count each class's points in training and validation, if a scan there has few labels."""
        splits = {name: scans_in(getattr(self.splits, name)) or [] for name in ("train", "val")}
        if not any(part.few for parts in splits.values() for part in parts):
            return {}
        return {
            name: class_counts(chain(*(part.all_labels() for part in parts)), len(self.classes))
            for name, parts in splits.items()
        }

    def scoring_loader(self, samples: Sequence[Any], votes: int = 1) -> DataLoader[Any]:
        return super().scoring_loader(self._for_scoring(samples), votes)

    def prediction_loader(self, samples: Sequence[Any]) -> DataLoader[Any]:
        if scans := scans_in(samples):
            samples = MixedScans([part.whole() for part in scans])
        scored = self._for_scoring(samples)
        parts = scored.datasets if isinstance(scored, ConcatDataset) else [scored]
        if any(isinstance(part, ScanTiles) and part.has_cut_scans for part in parts):
            raise DataError(
                f"a scan has over {self.tile_points:,} points, and its tiles would overlap in the "
                "batches; sparselight.Predictor(task) takes its file and joins them"
            )
        return super().prediction_loader(samples)

    def _for_scoring(self, samples: Any) -> Any:
        """Give each scan once, and a large one in tiles."""
        if (parts := scans_in(samples)) is None:
            return samples
        inputs, scored = self.inputs, list[Any]()
        for part in parts:
            for item in part.items if self.drift or self.coding.seen else ():
                inputs.check_scan(item.source.path, part.store.scan_of(item))
            scored.append(part.tiles(inputs.tiling) if inputs.tiling else part.whole())
        return scored[0] if len(scored) == 1 else ConcatDataset(scored)

    @cached_property
    def _chances(self) -> Array:
        samples = self.splits.train
        if isinstance(samples, MixedScans):  # each source balances its own crops
            return np.full(len(samples), 1 / len(samples))
        return samples.chances if isinstance(samples, ScanSamples) else super()._chances

    def _found_classes(self, split: str) -> set[str]:
        samples = getattr(self.splits, split)
        if not isinstance(samples, ScanSamples):
            return DataKind._found_classes(self, split)
        return self._classes.in_samples(samples, self.classes)

    def _advice_on_one_class(self, name: str) -> str:
        if self.label_map:
            return "check data.label_map against the labels that `sparselight inspect` counts"
        return "training needs scans that are classified, in the field that data.label names"

    # What a model records, and its input.

    def encoding_settings(self) -> dict[str, Any]:
        return super().encoding_settings() | {
            "label_map": self.given_label_map,
            "most_unclassified": self.most_unclassified,
            "units": self.scales.units,
            "colour_max": self.scales.colour_max,
            "any_sensor": self.any_sensor,
        }

    def encoding(self) -> dict[str, Any]:
        if self.has_files:
            self.splits  # noqa: B018 (loading settles the voxel and the units)
        # The margin is no setting: the input does not depend on it, and each network has its own.
        return super().encoding() | {"tile_margin": self.tile_margin, "profile": self._profile}

    @cached_property
    def _profile(self) -> dict[str, Any] | None:
        if self.drift is not None or not self.has_files:
            return self.drift.profile if self.drift else None
        return profile_of(self._training_scans())

    def compare_with(self, encoding: Mapping[str, Any]) -> None:
        """Take a model's margin, and check later scans against its training scans.

        Args:
            encoding: the model's.
        """
        self.drift = Drift(encoding)
        if self.tile_margin is None and (saved := encoding.get("tile_margin")) is not None:
            self.tile_margin = whole_number("the model's tile_margin", saved)

    @property
    def tiling(self) -> TileSettings | None:
        """None where a scan must stay whole: for a target in a table, or for another encoder."""
        if self.table is not None and self.targets.columns:
            return None
        is_voted = self.is_voted or self.votes > 1
        return tiling_for(
            self.encoder, self.transforms, self.tile_points, self.tile_margin, is_voted
        )

    @property
    def inputs(self) -> ScanInputs:
        """Makes a model's input from files and clouds."""
        size = choices.voxel_size_of(self.encoder)
        return ScanInputs(
            self.reader, self.scales, self.coding, self.tiling, size, self.drift, self._remarks
        )

    def input_from_file(self, path: Path) -> Input:
        return self.inputs.from_file(path)

    def _input_from_cloud(self, cloud: Cloud) -> Input:
        return self.inputs.from_cloud(ARRAYS, cloud)


def as_plain_scans(encoding: dict[str, Any]) -> dict[str, Any]:
    """Make an encoding that of a model for any folder of scans, wherever its own came from."""
    return encoding | {"kind": None if encoding["lacking"] else ScanData.kind_name}


def _in_objects(field: str, scan: Scan, rows: Array) -> Array:
    """Give 1 for each row of an object, and 0 for the others."""
    return np.asarray(rows[field].ravel() > 0, np.int64)
