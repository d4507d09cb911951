"""From a scan's file to rows in cells. LAS and LAZ are read a piece at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..core.spool import rows_of
from ..formats.cloud import Cloud, field_key
from ..formats.crs import unit_of
from ..formats.guards import broken, reading
from ..formats.las.header import open_las
from ..formats.las.points import read_pieces
from ..formats.las.reading import ReadPieces, Steps, first_points, las_pieces, steps_of
from ..formats.las.sources import is_las
from ..formats.path_templates import Layout
from ..formats.point_files import has_our_reader
from ..formats.remarks import collecting, remark, report
from ..formats.units import unit_name
from ..reading.cloud_finder import CloudFinder
from ..reading.cloud_reader import ARRAYS, CloudReader, Group, facts_of
from ..reading.features import check_category_count, distinct_names, required_field
from ..reading.frames import LOCATING_POINTS, Frame, shared_frames
from ..reading.labels import is_label_name, only_label_field
from ..reading.scales import Facts, Scales, stated_scales
from ..sources.cache import Parsed, Record
from ..sources.listing import without
from ..sources.sample_table import SampleTable
from .cells import sort_into_cells
from .digests import digests_and_codes
from .scan import Scan, positions_of
from .strays import describe_strays

_MAX_CLASSES = 10_000
_SPREAD_POINTS = 100


class ScanFinder(CloudFinder):
    """Also drops scans without a label file if others have one, such as a benchmark's tests."""

    def __init__(
        self,
        suffixes: Sequence[str],
        layouts: Sequence[Layout],
        label: str | None,
        has_classes: bool,
    ) -> None:
        super().__init__(suffixes, layouts)
        self.label, self.has_classes = label, has_classes

    def drop_unlabelled(self, files: Sequence[Path]) -> Sequence[Path]:
        if not self.has_classes:
            return files

        def is_wanted(name: str) -> bool:
            return (
                field_key(name) == field_key(str(self.label)) if self.label else is_label_name(name)
            )

        def kind_of(path: Path) -> str:
            return "folder" if path.is_dir() else path.suffix.lower()

        labelled = {path for path in files if any(map(is_wanted, self.members_of(path).fields))}
        kinds = set(map(kind_of, labelled))
        what = "scan(s) without a file of labels"
        return without(files, lambda path: path not in labelled and kind_of(path) in kinds, what)


@dataclass(frozen=True)
class ScanReader(CloudReader):
    """Turns a file into a record for each of its scans. With `has_classes` it reads the labels."""

    has_classes: bool

    def parse(self, path: Path, table: SampleTable | None) -> Parsed:
        """Parse a file for training, with its labels, and the targets that `table` lacks."""
        records, facts = self._parse(_RowMaker(self, path, table, with_targets=True), None, None)
        fields = self.targets.fields_beside(table)
        if self.targets.instance in fields:
            for record in records:
                field = f"target{fields.index(self.targets.instance)}"
                scan = Scan.as_stored(record, facts, self.features)
                record.arrays["objects"] = scan.list_objects(field).to_table()
        return Parsed(records, facts | digests_and_codes(records, facts, self.features))

    def parse_input(
        self,
        path: Path,
        cloud: Cloud | None,
        frame: Frame | None = None,
        read: ReadPieces = read_pieces,
    ) -> Parsed:
        """Parse a `cloud` that was read already, or else the file; by default in its own frame."""
        return self._parse(_RowMaker(self, path, None, with_targets=False), cloud, frame, read)

    def streams(self, path: Path) -> bool:
        """Whether a scan is read a piece at a time: one LAS or LAZ file, with nothing beside it."""
        if not (is_las(path) and has_our_reader(path)) or self.group is not None:
            return False
        members = self.finder.members_of(path)
        return list(members.paths) == [path] and not members.points[0].named

    def pieces(self, path: Path) -> Iterator[Cloud]:
        return las_pieces(open_las(path)) if self.streams(path) else iter([self.cloud_at(path)])

    def shared_frames(self, paths: Iterable[Path]) -> dict[Path, Frame]:
        """Find frames that neighbours share, for those files that stream and can be read."""
        located = {}
        for path in paths:
            with suppress(DataError), reading(path), collecting():  # reading it will say all
                if self.streams(path) and (las := open_las(path)).point_count:
                    located[path] = self.framing.locate(path, first_points(las, LOCATING_POINTS))
        return shared_frames(located)

    def _parse(
        self,
        maker: "_RowMaker",
        cloud: Cloud | None,
        frame: Frame | None,
        read: ReadPieces = read_pieces,
    ) -> Parsed:
        path = maker.path
        if cloud is None and self.streams(path):
            las = open_las(path)
            maker.frame = frame or self.frame_of(path, first_points(las, LOCATING_POINTS))
            maker.grid = las.header["scales"].tolist()
            maker.steps = steps_of(las) if maker.frame.is_plain else None
            # Without a group, each piece is one part of the file's one scan.
            scans = {None: (maker.rows(piece)[0][1] for piece in las_pieces(las, read))}
        else:
            cloud = cloud or self.cloud_at(path)
            maker.frame = frame or self.frame_of(path, cloud)
            scans = {key: iter([rows]) for key, rows in maker.rows(cloud)}  # type: ignore[misc]
        records, facts = [], dict[str, Any]()
        for key, pieces in scans.items():
            arrays, dtype = sort_into_cells(pieces, partial(positions_of, steps=maker.steps))
            records.append(Record(arrays, key=key))
            facts["row"] = [(n, dtype[n].base.str, dtype[n].shape) for n in dtype.names or ()]
        facts |= maker.facts()
        facts["strays"] = None
        if list(scans) == [None]:
            facts["strays"] = describe_strays(Scan.as_stored(records[0], facts, self.features))
        return Parsed(records, facts)

    def label_name(self, path: Path, cloud: Cloud) -> str:
        """Find the field that holds the labels, and say which. `cloud` may be the first piece."""
        members = self.finder.members_of(path)
        if self.label is not None:
            name = str(self.label)
        elif "label" in members.fields or "label" in members.points[0].named:
            name = "label"
        elif self.streams(path) and sum(map(is_label_name, cloud.fields)) > 1:
            name = only_label_field(path, _distinct_labels(self.pieces(path)))
        else:
            name = only_label_field(path, cloud)
        if name in members.fields:
            file = members.fields[name]
            remark(
                path, f"the labels are in its {file.name if path.is_dir() else file.suffix} file"
            )
        elif name in members.points[0].named:
            remark(path, "the labels are the names of its files")
        else:
            remark(path, f"the labels are the field {name}")
        return name


class _RowMaker:
    """Makes rows of a file's pieces, and keeps what they have shown of the whole file."""

    def __init__(
        self, reader: ScanReader, path: Path, table: SampleTable | None, with_targets: bool
    ) -> None:
        self.reader, self.path, self.table, self.with_targets = reader, path, table, with_targets
        self.frame = Frame()
        self.grid: Sequence[float] = (0, 0, 0)  # the steps in which the file counts coordinates
        self.steps: Steps | None = None  # if the rows count them too
        self._rounding = np.zeros(3)
        self._first: Cloud | None = None
        self._spread: list[Array] = []  # written coordinates from each piece
        self._label: str | None = None
        self._values: dict[str, int] = {}
        self._texts: dict[str, dict[str, int]] = {}
        self._extremes: list[Array] = []  # of the features in each piece
        self._count = self._dropped = 0

    def rows(self, cloud: Cloud) -> list[tuple[str | None, Array]]:
        """Give the key and the usable points of each scan in the next piece."""
        self._unit = unit_of(cloud) or (self.frame.metres and unit_name(self.frame.metres[0]))
        self._rounding = np.fmax(self._rounding, self.frame.rounding(cloud.points, self.grid))
        if self._first is None:
            self._first = replace(cloud, points=cloud.points[:LOCATING_POINTS].copy(), fields={})
        self._spread.append(cloud.points[:: len(cloud.points) // _SPREAD_POINTS + 1].copy())
        cloud = self.frame.cloud(cloud)
        raw, groups = self.reader.groups_in(self.path, cloud)
        count = len(cloud.points)
        columns = {
            "xyz": cloud.points if self.steps is None else self.steps.counted(cloud.points),
            "row": np.arange(self._count, self._count + count, dtype=np.uint32),
        }
        for column, name in enumerate(self.reader.features):
            values = raw.matrix[:, column]
            if name in raw.texts:
                known = self._texts.setdefault(name, {})
                values = _numbers(known, raw.texts[name])[values.astype(np.int64)]
                check_category_count(self.path, name, len(known))
            columns[f"feature{column}"] = _narrowed(values)
        if self.with_targets:
            columns["code"] = self._codes(cloud, groups)
            targets = self.reader.target_fields(self.path, cloud, self.table).values()
            columns |= {f"target{place}": values for place, values in enumerate(targets)}

        self._count += count
        self._facts = facts_of(cloud, raw, groups)
        self._dropped += self._facts["dropped"]
        self._extremes += [
            np.fmin.reduce(raw.matrix, initial=0),
            np.fmax.reduce(raw.matrix, initial=0),
        ]
        rows = rows_of(columns)
        if len(groups) == 1 and len(groups[0].rows) == count:
            return [(groups[0].key, rows)]
        return [(group.key, rows.take(group.rows)) for group in groups]

    def facts(self) -> dict[str, Any]:
        if self._first is not None and self.path != ARRAYS:
            self.reader.framing.check_reach(self.path, self._first, np.concatenate(self._spread))
        own = {
            "dropped": self._dropped,
            "texts": {name: list(known) for name, known in self._texts.items()},
            "values": list(self._values),
            "label": self._label,
            "steps": self.steps,
            "unit": self._unit,
            "rounding": self._rounding.tolist(),
            "count": self._count,
        }
        scales = stated_scales(self.frame, np.array(self._extremes), self.reader.features)
        return self._facts | own | scales

    def _codes(self, cloud: Cloud, groups: Sequence[Group]) -> Array:
        codes = np.zeros(len(cloud.points), np.int16)
        if not self.reader.has_classes:
            return codes
        self._label = self._label or self.reader.label_name(self.path, cloud)
        usable = np.concatenate([np.zeros(0, int), *(group.rows for group in groups)])
        values, places = distinct_names(required_field(self.path, cloud, self._label)[usable])
        numbers = _numbers(self._values, values)
        if len(self._values) > _MAX_CLASSES:
            count = f"{len(self._values):,} values; the limit is 10,000"
            raise broken(
                self.path, f"its label field has {count}. For real values, set data.targets"
            )
        codes[usable] = numbers[places]
        return codes


def _numbers(known: dict[str, int], names: Sequence[str]) -> Array:
    """Give each name its number among the `known` ones, which the new ones join."""
    return np.array([known.setdefault(name, len(known)) for name in names], np.int64)


def _narrowed(values: Array) -> Array:
    """Convert values to the smallest of a few types that changes no value."""
    with np.errstate(invalid="ignore", over="ignore"):
        attempts = (values.astype(dtype) for dtype in (np.uint8, np.uint16, np.float32))
        return next((narrow for narrow in attempts if np.array_equal(narrow, values)), values)


def _distinct_labels(pieces: Iterator[Cloud]) -> Cloud:
    """Make a cloud with a point for each combination of values in the fields named like labels."""
    found = []
    for piece in pieces:
        names = list(filter(is_label_name, piece.fields))
        found.append(np.unique(np.column_stack([piece.fields[n] for n in names]), axis=0))
    values = np.concatenate(found)
    return Cloud(np.zeros((len(values), 3)), dict(zip(names, values.T, strict=True)))


def report_rounding(
    files: Iterable[tuple[Path, Facts]], scales: Scales, voxel_size: Array | None
) -> None:
    """Name the files whose coordinates have been rounded to the size of a voxel, or more."""
    found = []
    voxel = np.resize(np.inf if voxel_size is None else voxel_size, 3)
    for path, facts in files:
        steps = scales.points(np.array([facts["rounding"]]), facts)[0]
        if (shares := steps / voxel).max() >= 1:
            axis = int(shares.argmax())
            words = (
                f"its coordinates are rounded to steps of {steps[axis]:.3g} along "
                f"{'xyz'[axis]}, where a voxel is {voxel[axis]:.3g}, as 32-bit floats round "
                "large ones. Export it from its source with 64 bits, or with a finer scale"
            )
            found.append((path, [(words, 0)]))
    report(found)
