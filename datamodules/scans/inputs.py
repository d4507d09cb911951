"""Scans as a model's input: in tiles, and with their neighbours' points in the margins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import numpy as np

from ..core.samples import Array, CodedSample
from ..formats.cloud import Cloud
from ..formats.guards import reading
from ..formats.las.points import read_pieces
from ..formats.las.reading import ReadPieces
from ..formats.remarks import Remark, collecting, remark
from ..kinds.inputs import Input, InputRemarks
from ..reading.cloud_reader import ARRAYS
from ..reading.coding import FeatureCoding
from ..reading.features import depends_on_sensor
from ..reading.frames import Frame
from ..reading.scales import Scales
from ..reading.unseen import report_unseen, unseen_texts
from ..sources.cache import Record
from .boxes import EVERYWHERE, Rectangle
from .drift import Drift
from .halos import Halo
from .merging import SiteMeans
from .reader import ScanReader, report_rounding
from .scan import Scan, in_file_order
from .store import coded
from .strays import report_strays
from .tiles import TileSettings


@dataclass(frozen=True)
class ScanInputs:
    """Makes a model's input from scans. It is all of `ScanData` that prediction needs.

    Attributes:
        tiling: None where a scan must stay whole.
        voxel_size: None if the encoder has no voxels of a fixed size.
        drift: compares scans with a model's training scans.
    """

    reader: ScanReader
    scales: Scales
    coding: FeatureCoding
    tiling: TileSettings | None
    voxel_size: Array | None
    drift: Drift | None
    remarks: InputRemarks

    def from_file(self, path: Path) -> Input:
        with self.remarks.reading(path):
            cloud = self.reader.cloud_at(path)
            given = self.from_cloud(path, cloud)
        # What only the files' names say is text, which neither PLY nor LAS can hold.
        named = self.reader.finder.members_of(path).points[0].named
        fields = {name: values for name, values in cloud.fields.items() if name not in named}
        return replace(given, cloud=replace(cloud, fields=fields))

    def from_cloud(self, path: Path, cloud: Cloud) -> Input:
        records, facts = self.reader.parse_input(path, cloud)
        # A user's arrays are in the units of the training data.
        scales = Scales(None, None) if path == ARRAYS else self.scales
        scans = [self._scan_of(record, facts, scales) for record in records]
        self.check_file(path, facts, scans)
        samples, keys = [], []
        for place, (record, scan) in enumerate(zip(records, scans, strict=True)):
            tiles = list(self.tiles_of(scan))
            samples += tiles
            keys += [record.key or str(place)] * len(tiles)
        rows = [np.asarray(sample.rows) for sample in samples]
        return Input(samples, keys, cloud, rows, Frame.from_json(facts["frame"]))

    def scan_in(
        self, path: Path, frame: Frame | None = None, read: ReadPieces = read_pieces
    ) -> tuple[Scan, list[Remark]]:
        """Parse the one scan of a file that `streams`, and hold back its reader's remarks."""
        with reading(path), collecting() as remarks:
            (record,), facts = self.reader.parse_input(path, None, frame, read)
        return self._scan_of(record, facts, self.scales), remarks

    def tiles_of(self, scan: Scan, halo: Halo | None = None) -> Iterator[CodedSample]:
        """Make samples whose `rows` together have each of a scan's points once."""
        tiling = self.tiling
        cores = tiling.cores(scan) if tiling else [EVERYWHERE]
        if tiling is None or len(scan) == 0 or (cores[0] is EVERYWHERE and halo is None):
            yield self._with_rows(scan, in_file_order(scan.rows_in(EVERYWHERE)))
            return
        origin = halo.origin if halo else tiling.origin(scan)
        for core in cores:
            seen = core.within(Rectangle.holding(*scan.bounds)).grown(tiling.margin)
            nearby = starmap(partial(coded, self.coding), halo.pieces(seen) if halo else ())
            if not tiling.is_crowded(seen, halo.scans if halo else [scan]):
                yield replace(self._tile(scan, core, seen, list(nearby)), origin=origin)
                continue
            assert tiling.merged_size is not None
            own = (coded(self.coding, scan, rows) for rows in scan.pieces(seen))
            sites = SiteMeans(chain(own, nearby), origin, tiling.merged_size)
            for cells in tiling.portions(scan, core):
                yield sites.around(self._with_rows(scan, scan.rows_in(core, cells)))

    def _tile(
        self, scan: Scan, core: Rectangle, seen: Rectangle, nearby: list[CodedSample]
    ) -> CodedSample:
        own = self._with_rows(scan, scan.rows_in(seen))
        places = np.where(core.contains(own.points), np.asarray(own.rows), -1)
        if not nearby:
            return replace(own, rows=places)
        points = np.concatenate([part.points for part in (own, *nearby)])
        features = np.concatenate([np.asarray(part.features) for part in (own, *nearby)])
        places = np.pad(places, (0, len(points) - len(places)), constant_values=-1)
        return replace(own, points=points, features=features, rows=places)

    def _with_rows(self, scan: Scan, rows: Array) -> CodedSample:
        return replace(coded(self.coding, scan, rows), rows=rows["row"].astype(np.int64))

    def _scan_of(self, record: Record, facts: Mapping[str, Any], scales: Scales) -> Scan:
        return Scan.parsed(record, facts, scales, self.reader.features, self.reader.any_sensor)

    def check_file(self, path: Path, facts: Mapping[str, Any], scans: Sequence[Scan]) -> None:
        """Say what is unusual about a file that is about to be predicted, or refuse it."""
        report_strays([(path, facts["strays"])])
        self.coding.check_texts(path, facts["texts"])
        report_rounding([(path, facts)], self.scales, self.voxel_size)
        for words in self.scales.remarks(facts) if path != ARRAYS else ():
            remark(path, words)
        for scan in scans:
            self.check_scan(path, scan)

    def check_scan(self, path: Path, scan: Scan) -> None:
        """Say how a scan differs from the training scans, and which of its categories are new."""
        if self.drift is not None:
            self.drift.check(path, scan)
        if texts := unseen_texts(scan.facts["texts"], self.coding.seen):
            parts = (coded(self.coding, scan, rows).unseen for rows in scan.pieces())
            if count := sum(np.size(part) for part in parts if part is not None):
                report_unseen(path, f"{count:,} of {len(scan):,} point(s)", texts)

    @property
    def sensor_features(self) -> list[str]:
        """The features of each scan's `sensor_fields`."""
        numbers = (name for name in self.coding.names if name not in self.coding.categories)
        return list(filter(depends_on_sensor, numbers)) if self.reader.any_sensor else []
