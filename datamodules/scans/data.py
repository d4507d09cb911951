"""Point clouds with a class or real targets for each point."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, DataLoader

from sparselight.ops.common.geometry import whole_number

from ..core.errors import DataError, note
from ..core.registries import register_data
from ..core.samples import Array
from ..core.targets import Target
from ..encoders.grid import Encoder, VoxelEncoder, is_auto
from ..formats.guards import reading
from ..formats.remarks import collecting
from ..kinds.files import Item
from ..kinds.kind import DataKind
from ..reading.labels import class_of_value, unlabelled_values
from ..reading.scales import Scales
from ..sources.cache import Entry, Record
from ..sources.folder_structure import Source, natural_key
from ..splits.division import Candidates
from ..splits.record import Strip
from ..splits.splitting import Splits
from . import choices
from .boxes import EVERYWHERE, Rectangle
from .digests import digests_and_codes
from .drift import profile_of
from .inputs import ScanInputs
from .samples import ScanSamples
from .scan import Scan
from .strays import report_strays
from .strips import choose_strips, regions_of

_TILE_POINTS = 1_000_000
_MOST_PATCHED, _MOST_OPEN = 8, 64  # scans


@register_data("scans")
class ScanData(ScanInputs):
    """Scans with something to learn at each point. Training sees crops, and scoring whole scans.

    What is `auto` is found from the training scans, and printed.

    Args:
        encoder: by default a `VoxelEncoder`. Its `voxel_size` may be `auto`.
        features: as for any cloud, or `auto` for the returns, intensity and colours that vary.
        label: the field that holds the classes. By default the one named like `classification`,
            or none if there are `targets`.
        label_map: each class's name and its values in that field. Other values are ignored.
        targets: fields with a real value for each point, or columns of `table` for whole scans.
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
        tile_points: a scan with more points is scored and predicted in tiles of about so many. By
            default 1,000,000.
        tile_margin: how many voxels a tile sees beyond the points that it labels. By default the
            model's, or as far as the network's results depend on its input.
    """

    def __init__(
        self,
        path: Any = None,
        *,
        encoder: Encoder | None = None,
        features: Sequence[str] | str | None = (),
        label_map: Mapping[str, Any] | None = None,
        crop_size: float | str | None = None,
        crops_per_scan: int | str = 1,
        units: str | float | None = None,
        colour_max: float | None = None,
        any_sensor: bool | None = None,
        tile_points: int | None = None,
        tile_margin: int | None = None,
        **options: Any,
    ) -> None:
        named = () if is_auto(features) else features
        super().__init__(path, encoder=encoder or VoxelEncoder(), features=named, **options)
        is_length = isinstance(crop_size, int | float | np.number) and crop_size > 0
        if not (is_length or crop_size is None or is_auto(crop_size)):
            raise DataError(f"crop_size must be above 0, auto or null, got {crop_size!r}")
        self.crop_size, self.crops_per_scan = crop_size, crops_per_scan
        if not is_auto(crops_per_scan):
            self.crops_per_scan = whole_number("crops_per_scan", crops_per_scan)
        self.given_label_map = label_map
        self.label_map = label_map and class_of_value(label_map)
        self.scales = Scales.given(units, colour_max)  # `entries` completes them
        self.has_classes = bool(self.label or label_map or not self.targets)
        if not isinstance(any_sensor, bool | None):
            raise DataError(f"any_sensor must be true or false, got {any_sensor!r}")
        self.any_sensor = bool(any_sensor)
        tile_points = _TILE_POINTS if tile_points is None else tile_points
        self.tile_points = whole_number("tile_points", tile_points)
        self.tile_margin = None if tile_margin is None else whole_number("tile_margin", tile_margin)
        if self.group is None:  # a file's one scan may fill the memory
            self.scoring_batch_size = 1
        self._open_scans: dict[tuple[str, int], Scan] = {}

        # Without the attribute, the property of its name finds a value when one is first needed.
        self._chosen: dict[str, Any] = {}
        if is_auto(features):
            del self.features
        self._given_encoder = self.encoder
        if isinstance(self.encoder, VoxelEncoder) and is_auto(self.encoder.voxel_size):
            del self.encoder

    # What is found from the data.

    @cached_property
    def features(self) -> list[str]:  # type: ignore[override]
        """The fields that are input."""
        first = min(self._sources, key=lambda source: source.split not in (None, "train")).path
        with reading(first), collecting():  # its remarks are made when it is parsed
            self._chosen["features"] = choices.find_features(next(self._pieces(first)))
        return list(self._chosen["features"])

    @cached_property
    def encoder(self) -> Encoder | None:  # type: ignore[override]
        """Puts the points on the grid."""
        assert isinstance(self._given_encoder, VoxelEncoder)
        size = choices.find_voxel(self._patches, self.scales.metres)
        self._chosen["encoder.voxel_size"] = size
        return replace(self._given_encoder, voxel_size=size)

    @cached_property
    def _patches(self) -> list[Array]:
        items = self._training_items()
        scans = map(self._scan_of, items[:: len(items) // _MOST_PATCHED + 1])
        if not (patches := choices.patches_of(list(scans))):
            raise DataError("there are no training samples")
        return patches

    @cached_property
    def _crops(self) -> choices.Crops:
        """With a count for each region that trains. A strip in its middle leaves a scan two."""
        crops, counts = self._crops_of_scans(), []
        for row, count in zip(self._rows[0].tolist(), crops.counts.tolist(), strict=True):
            strip = self._strips.get(row)
            shares = [1.0] if strip is None else [s for s in (strip.start, 1 - strip.stop) if s > 0]
            counts += [max(round(count * share / sum(shares)), 1) for share in shares]
        return crops._replace(counts=np.array(counts, int))

    def _crops_of_scans(self) -> choices.Crops:
        side, per_scan, items = self.crop_size, self.crops_per_scan, self._training_items()
        if not (isinstance(side, str) or isinstance(per_scan, str)):
            return choices.Crops(side, np.full(len(items), per_scan))
        if self.table is not None and not self.has_classes:  # a part would not have the target
            side = None if is_auto(side) else side
        scans = [(len(scan), scan.density) for scan in map(self._scan_of, items)]
        in_a_crop = choices.points_in_a_crop(self._patches, self._voxel_size)
        crops = choices.find_crops(scans, in_a_crop, side, per_scan, self.batch_size)
        if is_auto(self.crop_size) and crops.side:
            self._chosen["crop_size"] = crops.side
        if is_auto(per_scan) and crops.counts.max() > 1:
            self._chosen["crops_per_scan"] = round(crops.counts.mean())
        return crops

    def found_settings(self) -> dict[str, Any]:
        """What has been found so far for the settings that say `auto`, by their keys."""
        return dict(self._chosen)

    # What a model records.

    def encoding_settings(self) -> dict[str, Any]:
        return super().encoding_settings() | {
            "label_map": self.given_label_map,
            "units": self.scales.units,
            "colour_max": self.scales.colour_max,
            "any_sensor": self.any_sensor or None,
        }

    def encoding(self) -> dict[str, Any]:
        return super().encoding() | {"profile": self._profile}

    @cached_property
    def _profile(self) -> dict[str, Any] | None:
        if self.drift is not None or self.path is None:
            return self.drift.profile if self.drift else None
        return profile_of(map(self._scan_of, self._training_items()))

    # The samples.

    @cached_property
    def entries(self) -> list[tuple[Source, Entry]]:
        entries = super().entries
        self.scales = self.scales.completed([entry.facts for _, entry in entries])
        self.scales.report((source.path, entry.facts) for source, entry in entries)
        return entries

    def load(self) -> Splits:
        report_strays([(source.path, entry.facts["strays"]) for source, entry in self.entries])
        files = [(source.path, entry.facts) for source, entry in self.entries]
        self._tell_rounding(files, self._voxel_size)
        for source, entry in self.entries:
            self._check_texts(source.path, entry.facts["texts"])
        classes, numbers = self._class_numbers() if self.has_classes else ([], {})
        parts: list[list[tuple[int, Rectangle]]] = [[], [], []]
        for part, rows in zip(parts, self._rows, strict=True):
            for row in rows.tolist():
                if (strip := self._strips.get(row)) is None:
                    part.append((row, EVERYWHERE))
                    continue
                inside, beside = regions_of(self._scan_of(self.items[row]), strip)
                part += [(row, region) for region in beside]
                parts[1].append((row, inside))
        train, val, test = (
            ScanSamples(self, [self.items[row] for row, _ in part], numbers, [r for _, r in part])
            for part in parts
        )
        return Splits(replace(train, crop=True), val, test, classes)

    def targets_in(self, samples: Sequence[Any]) -> Iterator[dict[str, Target] | None]:
        """Those of each point once: a few random crops may well miss rare labels."""
        if isinstance(samples, ScanSamples):
            return samples.all_targets()
        return super().targets_in(samples)

    def scoring_loader(self, samples: Sequence[Any], votes: int = 1) -> DataLoader[Any]:
        return super().scoring_loader(self._for_scoring(samples), votes)

    def _for_scoring(self, samples: Any) -> Any:
        """Each scan once, and a large one in tiles."""
        if isinstance(samples, ConcatDataset):
            return ConcatDataset(list(map(self._for_scoring, samples.datasets)))
        if not isinstance(samples, ScanSamples):
            return samples
        for item in samples.items if self.drift else ():
            self._check_drift(item.source.path, self._scan_of(item))
        for item in samples.items if self.seen_categories else ():
            self._report_unseen(item.source.path, self._scan_of(item))
        return samples.tiles(self.tiling) if self.tiling else samples.whole()

    @cached_property
    def _chances(self) -> Array:
        samples = self.splits.train
        return samples.chances if isinstance(samples, ScanSamples) else super()._chances

    def _scan_of(self, item: Item) -> Scan:
        key = (item.entry.location, item.row)
        if key not in self._open_scans:
            if len(self._open_scans) == _MOST_OPEN:
                self._open_scans.clear()
            settings = (self.scales, self.features, self.any_sensor)
            self._open_scans[key] = Scan.cached(item.entry, item.row, *settings)
        return self._open_scans[key]

    def _unscaled_features(self, item: Item) -> Iterator[Array]:
        scan = self._scan_of(item)
        return map(scan.features, scan.pieces())

    def _sample_facts(self, records: Sequence[Record], facts: Mapping[str, Any]) -> dict[str, Any]:
        return digests_and_codes(records, facts, self.features)

    # The classes and the splits.

    @cached_property
    def _class_of_value(self) -> dict[str, str]:
        """The class of each value in the label field that has one."""
        if self.label_map:
            return dict(self.label_map)
        files = [(source.path, entry.facts) for source, entry in self.entries]
        found = {value for _, facts in files for value in facts["values"]}
        ignored = unlabelled_values(files) - set(self.given_classes or ())
        return {value: value for value in found - ignored}

    def _class_numbers(self) -> tuple[list[str], dict[str, int]]:
        """The classes, and the number of the class of each value in the label field."""
        found = {value for _, entry in self.entries for value in entry.facts["values"]}
        class_of = self._class_of_value
        classes = self.class_names(set(class_of.values()))
        if self.label_map and self.given_classes is None:
            classes = list(dict.fromkeys(class_of.values()))
        if not found & class_of.keys():
            labels = ", ".join(sorted(found, key=natural_key))
            why = ", which in LAS means never classified" * (found == {"0"} and not self.label_map)
            raise DataError(f"no point has a class: the labels are {labels[:200]}{why}")
        if ignored := sorted(found - class_of.keys(), key=natural_key):
            note(f"Points with these labels are ignored: {', '.join(ignored)[:200]}")
        return classes, {value: classes.index(name) for value, name in class_of.items()}

    def _classes_in(self, item: Item) -> set[str]:
        facts, class_of = item.entry.facts, self._class_of_value
        values = (facts["values"][code] for code in facts["codes"][item.row] if facts["values"])
        return {class_of[value] for value in values if value in class_of}

    def _found_classes(self, split: str) -> set[str]:
        samples = getattr(self.splits, split)
        if not isinstance(samples, ScanSamples) or self._strips:
            return DataKind._found_classes(self, split)
        return set().union(*map(self._classes_in, samples.items))

    def _advice_on_one_class(self, name: str) -> str:
        if self.label_map:
            return "check data.label_map against the labels that `sparselight inspect` counts"
        return "training needs scans that are classified, in the field that data.label names"

    def _candidates(self, labels: Array, splits: Sequence[str | None]) -> Candidates:
        samples = super()._candidates(labels, splits)
        if not self._knows_samples(len(labels)):
            return samples
        # A strip would share a target of its whole scan with the part that trains.
        may_have_strips = self._target_fields == self.targets
        return replace(
            samples,
            contents=list(map(self._classes_in, self.items)) if self.has_classes else None,
            strips_of=self._choose_strips if may_have_strips else None,
        )

    def _choose_strips(self, rows: list[int]) -> dict[int, Strip]:
        note("With so few scans, a strip of each training scan validates")
        scans = {item.digest: self._scan_of(item) for item in map(self.items.__getitem__, rows)}
        names = sorted(set().union(*(self._classes_in(self.items[row]) for row in rows)))
        numbers = {
            v: names.index(name) for v, name in self._class_of_value.items() if name in names
        }
        labels = ScanSamples(self, [], numbers)._labels
        strips = choose_strips(list(scans.values()), self.val_fraction, labels, len(names))
        by_digest = dict(zip(scans, strips, strict=True))  # so copies get the same one
        return {row: by_digest[self.items[row].digest] for row in rows}

    def _training_items(self) -> list[Item]:
        return [self.items[row] for row in self._rows[0]]

    @cached_property
    def _rows(self) -> list[Array]:
        """Of the scans of each split. Those with a strip are among the training ones."""
        return self.divide(np.zeros(len(self.items), int), [item.split for item in self.items])

    @property
    def _strips(self) -> dict[int, Strip]:
        return self._divided[1].strips if self._rows and self._divided else {}
