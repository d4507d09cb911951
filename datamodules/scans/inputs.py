"""Scans as a model's input: in tiles, and with what their neighbours lend."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.ops.geometry import whole_number

from ..cloud_data import ARRAYS
from ..encoders import VoxelEncoder
from ..features import RawFeatures
from ..formats.cloud import Cloud
from ..formats.guards import reading
from ..formats.remarks import collecting, remark
from ..inputs import Input
from ..samples import Array, CodedSample
from ..scales import Scales
from .boxes import EVERYWHERE, Box
from .drift import Drift
from .parsing import ScanFiles
from .scan import Scan, in_file_order
from .strays import report_strays
from .tiles import LEAST_MARGIN, Tiling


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
    def tiling(self) -> Tiling | None:
        """None where a scan must stay whole: for a target in a table, or for another encoder."""
        size = self._voxel_size
        if size is None or (self.table is not None and self.targets):
            return None
        margin = (self.tile_margin or LEAST_MARGIN) * float(size.ravel()[:2].max())
        return Tiling(self.tile_points, margin, size)

    def input_from_file(self, path: Path) -> Input:
        with self._reading_input(path):
            cloud = self.cloud_at(path)
            given = self._input(path, cloud)
        # What only the files' names say is text, which neither PLY nor LAS can hold.
        named = self._members_of(path).points[0].named
        fields = {name: values for name, values in cloud.fields.items() if name not in named}
        return replace(given, cloud=replace(cloud, fields=fields))

    def _scan_in(self, path: Path, quietly: bool = False) -> Scan:
        """The one scan of a file that `streams`. Its points wait on the disk."""
        if not quietly:
            with self._reading_input(path):
                return self._scans_to_predict(path, None)[0][1]
        with reading(path), collecting():
            (record,), facts = self._parsed_scans(path, None, with_answers=False)
        return Scan.parsed(record, facts, self.scales, self.features, self.any_sensor)

    def _tiles_of(
        self, scan: Scan, lenders: Sequence[Scan] = (), origin: Array | None = None
    ) -> Iterator[CodedSample]:
        """Samples whose `rows` together have each point once.

        Args:
            lenders: neighbours, whose points outside the scan's own bounds fill the margins.
            origin: of the grid that the scan shares with them.
        """
        tiling = self.tiling
        cores = tiling.cores(scan) if tiling else [EVERYWHERE]
        if tiling is None or len(scan) == 0 or (cores[0] is EVERYWHERE and origin is None):
            rows = in_file_order(scan.rows_in(EVERYWHERE))
            yield replace(self._coded(scan, rows), rows=rows["row"].astype(np.int64))
            return
        origin = tiling.origin(scan) if origin is None else origin
        low, high = scan.bounds
        own = Box(np.nextafter(low[:2], -np.inf), high[:2])
        for core in cores:
            seen = core.within(own).grown(tiling.margin)
            yield replace(self._tile(scan, core, seen, own, lenders), origin=origin)

    def _tile(
        self, scan: Scan, core: Box, seen: Box, own: Box, lenders: Sequence[Scan]
    ) -> CodedSample:
        rows = scan.rows_in(seen)
        parts = [self._coded(scan, rows)]
        places = np.where(core.contains(parts[0].points), rows["row"].astype(np.int64), -1)
        for lender in lenders:
            rows = lender.rows_in(seen)
            is_outside = ~own.contains(lender.positions(rows))  # files may overlap
            parts.append(self._coded(lender, rows.take(np.flatnonzero(is_outside))))
        if not lenders:
            return replace(parts[0], rows=places)
        points = np.concatenate([part.points for part in parts])
        features = np.concatenate([np.asarray(part.features) for part in parts])
        places = np.pad(places, (0, len(points) - len(places)), constant_values=-1)
        return replace(parts[0], points=points, features=features, rows=places)

    def _input(self, path: Path, cloud: Cloud) -> Input:
        samples, keys = [], []
        for place, (key, scan) in enumerate(self._scans_to_predict(path, cloud)):
            tiles = list(self._tiles_of(scan))
            samples += tiles
            keys += [key or str(place)] * len(tiles)
        return Input(samples, keys, cloud, [np.asarray(sample.rows) for sample in samples])

    def _scans_to_predict(self, path: Path, cloud: Cloud | None) -> list[tuple[str | None, Scan]]:
        records, facts = self._parsed_scans(path, cloud, with_answers=False)
        report_strays([(path, facts["strays"])])
        self._check_texts(path, facts["texts"])
        scales = Scales(None, None)  # a user's arrays are as the training data's
        if path != ARRAYS:
            scales = self.scales
            for words in scales.remarks(facts):
                remark(path, words)
        settings = (scales, self.features, self.any_sensor)
        scans = [(record.key, Scan.parsed(record, facts, *settings)) for record in records]
        for _, scan in scans:
            self._check_drift(path, scan)
        return scans

    def _check_drift(self, path: Path, scan: Scan) -> None:
        if self.drift is not None:
            self.drift.check(path, scan)

    def _coded(self, scan: Scan, rows: Array) -> CodedSample:
        features = self.coding.apply(RawFeatures(scan.features(rows), scan.facts["texts"]))
        return CodedSample(scan.positions(rows), -1, features, channels=self.coding.channels)

    @property
    def _voxel_size(self) -> Array | None:
        encoder = self.encoder
        return np.asarray(encoder.voxel_size) if isinstance(encoder, VoxelEncoder) else None
