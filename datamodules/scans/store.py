"""The parsed scans of a data set, and the samples that their rows make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.objects import INSTANCE, targets_with_centres
from ..core.samples import Array, CodedSample
from ..core.targets import (
    CLASS_SETS,
    IGNORED,
    LABEL,
    SOURCE,
    Classes,
    ClassSets,
    Sources,
    Target,
    Values,
)
from ..reading.coding import FeatureCoding
from ..reading.features import RawFeatures
from ..reading.scales import Scales
from ..reading.unseen import unseen_rows, without_unseen_targets
from ..sources.items import Item
from ..sources.sample_table import SampleTable
from ..sources.target_columns import TargetColumns
from .objects import ScanObjects
from .scan import Scan

_MAX_OPEN = 64  # scans


@dataclass
class ScanStore:
    """Opens scans in the cache, in the data's units, and keeps the last ones open."""

    scales: Scales
    features: Sequence[str]
    any_sensor: bool
    _open: dict[tuple[str, int], Scan] = field(default_factory=dict)

    def scan_of(self, item: Item) -> Scan:
        key = (item.entry.location, item.row)
        if key not in self._open:
            if len(self._open) == _MAX_OPEN:
                self._open.clear()
            settings = (self.scales, self.features, self.any_sensor)
            self._open[key] = Scan.cached(item.entry, item.row, *settings)
        return self._open[key]


@dataclass(frozen=True)
class SampleMaker:
    """Makes samples with their targets from some rows of a scan.

    Attributes:
        numbers: of the class of each value in the label field. None for data without classes.
        sets: for each value that stands for several classes, a mark for each of those.
        set_width: the number of those marks. With 0, samples have no `ClassSets`.
        source: the scans' place in a mix.
    """

    coding: FeatureCoding
    numbers: Mapping[str, int] | None
    columns: TargetColumns
    table: SampleTable | None
    sets: Mapping[str, Sequence[bool]] = field(default_factory=dict)
    set_width: int = 0
    source: Sources | None = None

    @property
    def has_point_targets(self) -> bool:
        return self.numbers is not None or bool(self.columns.fields_beside(self.table))

    def sample(self, item: Item, scan: Scan, rows: Array) -> CodedSample:
        targets = self.targets(item, scan, rows)
        label = targets.pop(LABEL).values
        sample = replace(coded(self.coding, scan, rows), label=label, targets=targets or None)
        return without_unseen_targets(sample)

    def targets(self, item: Item, scan: Scan, rows: Array) -> dict[str, Target]:
        fields = {
            name: Values(rows[f"target{place}"].copy(), per_point=True)
            for place, name in enumerate(self.columns.fields_beside(self.table))
        }
        label = Classes(IGNORED)
        if self.numbers is not None:
            label = Classes(labels_of(self.numbers, scan, rows), per_point=True)
        targets = {LABEL: label} | self.columns.of_sample(item, self.table, fields)
        if self.set_width:
            blank = [False] * self.set_width
            of_code = [self.sets.get(value, blank) for value in scan.facts["values"]] or [blank]
            targets[CLASS_SETS] = ClassSets(np.array(of_code).take(rows["code"], axis=0))
        if self.source is not None:
            targets[SOURCE] = self.source
        if self.columns.instance:
            numbers, classes = targets[INSTANCE].as_rows(), labels_of(self.numbers, scan, rows)
            centres = objects_of(self.numbers, scan).centres_of(numbers, classes)
            identity = repr((item.source.path, item.row)).encode()
            targets |= targets_with_centres(scan.positions(rows), numbers, centres, identity)
        return targets


def coded(coding: FeatureCoding, scan: Scan, rows: Array) -> CodedSample:
    """Make a sample without targets from some rows of a scan."""
    raw = RawFeatures(scan.features(rows), scan.facts["texts"])
    unseen = unseen_rows(raw, coding.names, coding.seen)
    features, channels = coding.apply(raw), coding.channels
    return CodedSample(scan.positions(rows), IGNORED, features, channels=channels, unseen=unseen)


def labels_of(numbers: Mapping[str, int] | None, scan: Scan, rows: Array) -> Array:
    """Give each row's class, by the number of the class of each value in the label field."""
    return np.array(_class_of_code(numbers, scan)).take(rows["code"])


def objects_of(numbers: Mapping[str, int] | None, scan: Scan) -> ScanObjects:
    """Give a scan's objects, with their classes as `labels_of` gives those of its rows."""
    return scan.objects(_class_of_code(numbers, scan))


def _class_of_code(numbers: Mapping[str, int] | None, scan: Scan) -> list[int]:
    return [(numbers or {}).get(value, IGNORED) for value in scan.facts["values"]] or [IGNORED]
