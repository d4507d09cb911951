"""Scans as a model's input: in tiles, and with what their neighbours lend."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.ops.common.geometry import whole_number

from ..core.samples import Array, CodedSample
from ..encoders.grid import VoxelEncoder
from ..encoders.scans import ScanEncoder
from ..formats.cloud import Cloud
from ..formats.guards import reading
from ..formats.remarks import Remark, collecting, remark
from ..kinds.cloud_data import ARRAYS
from ..kinds.inputs import Input
from ..reading.features import RawFeatures, depends_on_sensor
from ..reading.frames import Frame
from ..reading.scales import Scales
from ..reading.unseen import report_unseen, unseen_rows, unseen_texts
from ..transforms.points import always_applies
from .boxes import EVERYWHERE, Rectangle
from .drift import Drift
from .halos import Halo
from .merging import SiteMeans
from .parsing import ScanFiles
from .scan import Scan, in_file_order
from .strays import report_strays
from .tiles import LEAST_MARGIN, TileSettings

_VOTE_FINENESS = 3


class ScanInputs(ScanFiles):
    """The part of `ScanData` that prediction needs."""

    scales: Scales
    tile_points: int
    tile_margin: int | None  # None until a model or its network gives one
    is_voted = False  # whether a predictor shows the network transformed views
    drift: Drift | None = None

    def compare_with(self, encoding: Mapping[str, Any]) -> None:
        """Take a model's margin, and check later scans against its training scans.

        Args:
            encoding: the model's.
        """
        self.drift = Drift(encoding)
        if self.tile_margin is None and (saved := encoding.get("tile_margin")) is not None:
            self.tile_margin = whole_number("the model's tile_margin", saved)

    def encoding(self) -> dict[str, Any]:
        # It is no setting: the input does not depend on it, and another network needs another.
        return super().encoding() | {"tile_margin": self.tile_margin}

    @property
    def tiling(self) -> TileSettings | None:
        """None where a scan must stay whole: for a target in a table, or for another encoder."""
        size = self._voxel_size
        if size is None or (self.table is not None and self.targets):
            return None
        margin = (self.tile_margin or LEAST_MARGIN) * float(size.ravel()[:2].max())
        # Merging a voxel's points changes nothing for an encoder that averages them. A vote turns
        # the grid, which finer voxels allow for.
        averages = type(self.encoder) in (VoxelEncoder, ScanEncoder)
        if not averages or any(map(always_applies, self.transforms)):
            return TileSettings(self.tile_points, margin, size)
        is_voted = self.is_voted or self.votes > 1
        return TileSettings(
            self.tile_points, margin, size, size / (_VOTE_FINENESS if is_voted else 1)
        )

    def input_from_file(self, path: Path) -> Input:
        with self._reading_input(path):
            cloud = self.cloud_at(path)
            given = self._input(path, cloud)
        # What only the files' names say is text, which neither PLY nor LAS can hold.
        named = self._members_of(path).points[0].named
        fields = {name: values for name, values in cloud.fields.items() if name not in named}
        return replace(given, cloud=replace(cloud, fields=fields))

    def _scan_in(self, path: Path, frame: Frame | None = None) -> tuple[Scan, list[Remark]]:
        """Parse the one scan of a file that `streams`, and hold back its reader's remarks."""
        with reading(path), collecting() as remarks:
            (record,), facts = self._parsed_scans(path, None, False, frame)
        return Scan.parsed(record, facts, self.scales, self.features, self.any_sensor), remarks

    def _tiles_of(self, scan: Scan, halo: Halo | None = None) -> Iterator[CodedSample]:
        """Make samples whose `rows` together have each of a scan's points once."""
        tiling = self.tiling
        cores = tiling.cores(scan) if tiling else [EVERYWHERE]
        if tiling is None or len(scan) == 0 or (cores[0] is EVERYWHERE and halo is None):
            yield self._with_rows(scan, in_file_order(scan.rows_in(EVERYWHERE)))
            return
        origin = halo.origin if halo else tiling.origin(scan)
        for core in cores:
            seen = core.within(Rectangle.holding(*scan.bounds)).grown(tiling.margin)
            lent = starmap(self._coded, halo.pieces(seen) if halo else ())
            if not tiling.is_crowded(seen, halo.scans if halo else [scan]):
                yield replace(self._tile(scan, core, seen, list(lent)), origin=origin)
                continue
            assert tiling.merged_size is not None
            own = (self._coded(scan, rows) for rows in scan.pieces(seen))
            sites = SiteMeans(chain(own, lent), origin, tiling.merged_size)
            for cells in tiling.portions(scan, core):
                yield sites.around(self._with_rows(scan, scan.rows_in(core, cells)))

    def _tile(
        self, scan: Scan, core: Rectangle, seen: Rectangle, lent: list[CodedSample]
    ) -> CodedSample:
        own = self._with_rows(scan, scan.rows_in(seen))
        places = np.where(core.contains(own.points), np.asarray(own.rows), -1)
        if not lent:
            return replace(own, rows=places)
        points = np.concatenate([part.points for part in (own, *lent)])
        features = np.concatenate([np.asarray(part.features) for part in (own, *lent)])
        places = np.pad(places, (0, len(points) - len(places)), constant_values=-1)
        return replace(own, points=points, features=features, rows=places)

    def _with_rows(self, scan: Scan, rows: Array) -> CodedSample:
        return replace(self._coded(scan, rows), rows=rows["row"].astype(np.int64))

    def _input(self, path: Path, cloud: Cloud) -> Input:
        samples, keys = [], []
        for place, (key, scan) in enumerate(self._scans_to_predict(path, cloud)):
            tiles = list(self._tiles_of(scan))
            samples += tiles
            keys += [key or str(place)] * len(tiles)
        return Input(samples, keys, cloud, [np.asarray(sample.rows) for sample in samples])

    def _scans_to_predict(self, path: Path, cloud: Cloud | None) -> list[tuple[str | None, Scan]]:
        records, facts = self._parsed_scans(path, cloud, with_answers=False)
        # A user's arrays are as the training data's.
        scales = Scales(None, None) if path == ARRAYS else self.scales
        scans = [Scan.parsed(own, facts, scales, self.features, self.any_sensor) for own in records]
        self._check_scans(path, facts, scans)
        return [(record.key, scan) for record, scan in zip(records, scans, strict=True)]

    def _check_scans(self, path: Path, facts: Mapping[str, Any], scans: Sequence[Scan]) -> None:
        """Say what is unusual about a file that is about to be predicted, or refuse it."""
        report_strays([(path, facts["strays"])])
        self._check_texts(path, facts["texts"])
        self._tell_rounding([(path, facts)], self._voxel_size)
        for words in self.scales.remarks(facts) if path != ARRAYS else ():
            remark(path, words)
        for scan in scans:
            self._check_drift(path, scan)
            self._report_unseen(path, scan)

    def _report_unseen(self, path: Path, scan: Scan) -> None:
        if texts := unseen_texts(scan.facts["texts"], self.seen_categories):
            parts = (self._coded(scan, rows).unseen for rows in scan.pieces())
            if count := sum(np.size(part) for part in parts if part is not None):
                report_unseen(path, f"{count:,} of {len(scan):,} point(s)", texts)

    def _check_drift(self, path: Path, scan: Scan) -> None:
        if self.drift is not None:
            self.drift.check(path, scan)

    def _coded(self, scan: Scan, rows: Array) -> CodedSample:
        raw, coding = RawFeatures(scan.features(rows), scan.facts["texts"]), self.coding
        unseen = unseen_rows(raw, self.features, self.seen_categories)
        return CodedSample(
            scan.positions(rows), -1, coding.apply(raw), channels=coding.channels, unseen=unseen
        )

    @property
    def _sensor_features(self) -> list[str]:
        """The features of each scan's `sensor_fields`."""
        numbers = (name for name in self.features if name not in self.coding.categories)
        return list(filter(depends_on_sensor, numbers)) if self.any_sensor else []

    @property
    def _voxel_size(self) -> Array | None:
        encoder = self.encoder
        return np.asarray(encoder.voxel_size) if isinstance(encoder, VoxelEncoder) else None
