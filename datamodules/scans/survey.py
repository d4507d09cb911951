"""The LAS and LAZ files of one survey, which are predicted as if they were one file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..core.errors import DataError, note
from ..core.samples import Array, CodedSample
from ..core.spool import Shelf
from ..formats.guards import reading
from ..formats.las.decompressed import state_of
from ..formats.las.header import open_las
from ..formats.las.points import read_pieces
from ..formats.las.reading import ReadPieces
from ..formats.remarks import Remark, collecting
from ..reading.frames import Frame
from .halos import Halo
from .inputs import ScanInputs
from .neighbours import components, find_pairs, sensor_groups
from .outlines import Outline
from .scan import Scan
from .sensors import Curve, Histogram, sensor_free_curve
from .strays import describe_strays, report_strays

Gather = Callable[[Any], list[Any]]  # from one process's plain value to those of all, by rank

_MAX_SHELVED_BYTES = 2**32  # beyond that, a file is parsed again instead of waiting whole
_OUTLINES_AT_A_TIME = 32  # from each process
_SAME_POSITION = 1e-4  # of a voxel


class _Member(NamedTuple):
    """A file that has neighbours."""

    frame: Frame
    outline: Outline
    neighbours: list[Path]
    origin: Array
    curves: dict[str, Curve]
    first: Path  # of all the files that it is joined to


class _Kept(NamedTuple):
    """A file's points, or only those that its neighbours see, waiting on the shelf."""

    scan: Scan
    pages: list[int]
    remarks: list[Remark]
    state: tuple[int, int] | None  # of the file, if the scan is whole


class Survey:
    """Joins adjoining files: they share margins, one grid, and the ranks of `any_sensor`.

    Each file is parsed once for its outline, since its header's bounds may be wrong. It is parsed
    again when it or a neighbour is predicted, and then kept on the disk until the last of them is.

    Args:
        read: gives a file's points, for each of those times.
    """

    def __init__(
        self, inputs: ScanInputs, files: Sequence[Path], read: ReadPieces = read_pieces
    ) -> None:
        self.inputs, self._files, self._read = inputs, list(files), read
        self._margin = inputs.tiling.margin if inputs.tiling else 0
        self._voxel = float(inputs.tiling.voxel_size.ravel()[:2].max()) if inputs.tiling else 0
        self._members: dict[Path, _Member] | None = None
        self._waiting: set[Path] = set()
        self._shelf = Shelf()
        self._kept: dict[Path, _Kept | None] = {}
        self._last: tuple[Path, Scan | None] | None = None

    def plan(
        self, wanted: Sequence[Path], rank: int = 0, gather: Gather = lambda value: [value]
    ) -> list[Path]:
        """Find the neighbours, and put the `wanted` files in an order in which few must wait.

        Processes that share a survey all call this, and each outlines a part of the files.
        """
        counts = gather(len(wanted))
        frames = self._shared_frames() if any(counts) else {}
        outlines = self._outlines(frames, rank, len(counts), gather)
        self._members = {}
        by_frame: dict[Frame, dict[Path, Outline]] = defaultdict(dict)
        for path, outline in outlines.items():
            by_frame[frames[path]][path] = outline
        turns: dict[Path, int] = {}
        for frame, files in by_frame.items():
            for path, member in self._join(frame, files):
                self._members[path], turns[path] = member, len(turns)
        self._waiting = set(wanted)
        return sorted(wanted, key=lambda path: turns.get(path, -1))

    def groups(self, planned: Sequence[Path]) -> list[list[Path]]:
        """Divide the files from `plan` into lists of those that are joined, in the same order."""
        groups = defaultdict(list)
        for path in planned:
            member = (self._members or {}).get(path)
            groups[member.first if member else path].append(path)
        return list(groups.values())

    def tiles(self, path: Path) -> tuple[int, Iterator[CodedSample]]:
        """Count the points of a file that are to be predicted, and make samples that have them."""
        if self._members is None:
            self.plan(self._files)
        self._finish_last()
        self._waiting.discard(path)
        member = (self._members or {}).get(path)
        if member is None:
            scan, remarks = self.inputs.scan_in(path, None, self._read)
            self._check(path, scan, remarks)
            return len(scan), self.inputs.tiles_of(scan)

        self._last = path, None
        kept = self._kept.get(path)
        if kept and kept.state == _state_of(path):
            scan, remarks = kept.scan, kept.remarks
        else:
            scan, remarks = self._parse(path)
        self._last = path, scan
        self._check(path, scan, remarks)
        if not scan.facts["strays"]:
            report_strays([(path, describe_strays(scan, member.outline.bounds))])
        scans, outlines = [scan], [member.outline]
        for neighbour in member.neighbours:
            if other := self._neighbour(neighbour):
                scans.append(other.scan)
                outlines.append(self._member(neighbour).outline)
        window = member.outline.box.grown(self._margin)
        halo = Halo(member.origin, scans, outlines, window, _SAME_POSITION * self._voxel)
        return len(scan), self.inputs.tiles_of(scan, halo)

    # The plan.

    def _shared_frames(self) -> dict[Path, Frame]:
        """Find the frame of each file that has it in common with another."""
        frames = (
            self.inputs.reader.shared_frames(self._files)
            if self._margin and self._files[1:]
            else {}
        )
        counts = Counter(frames.values())
        return {path: frame for path, frame in frames.items() if counts[frame] > 1}

    def _outlines(
        self, frames: dict[Path, Frame], rank: int, size: int, gather: Gather
    ) -> dict[Path, Outline]:
        """Outline the files that can be read. Any other fails in its own turn."""
        listed = [path for path in self._files if path in frames]
        # All processes must take the same rounds, even if one could not read some file.
        listed = list(map(Path, gather(list(map(str, listed)))[0]))
        outlines, step = dict[Path, Outline](), _OUTLINES_AT_A_TIME * size
        with tqdm(None, "Finding neighbours", len(listed), leave=False, delay=1) as progress:
            for start in range(0, len(listed), step):
                own = []
                for path in listed[start : start + step][rank::size]:
                    with suppress(DataError):
                        scan, _ = self.inputs.scan_in(path, frames.get(path), self._read)
                        if len(scan):
                            own.append([str(path), Outline.of(scan, self._voxel).to_plain()])
                    progress.update(size)
                for found in gather(own):
                    outlines |= {Path(name): Outline.from_plain(plain) for name, plain in found}
        return {path: outlines[path] for path in frames if path in outlines}

    def _join(self, frame: Frame, files: dict[Path, Outline]) -> Iterator[tuple[Path, _Member]]:
        """Give the files of one frame that have neighbours, group by group and row by row."""
        paths, outlines = list(files), list(files.values())
        footprints = np.array([outline.footprint for outline in outlines])
        pairs = find_pairs(footprints, self._margin)
        neighbours: list[list[Path]] = [[] for _ in paths]
        for one, other in zip(*pairs.T.tolist(), strict=True):
            neighbours[one].append(paths[other])
            neighbours[other].append(paths[one])
        curves: list[dict[str, Curve]] = [{} for _ in paths]
        for field, name in enumerate(self.inputs.sensor_features):
            for group in _groups(sensor_groups(outlines, pairs, field, self._voxel)):
                pooled = Histogram.pooled(outlines[n].histograms[field] for n in group)
                if curve := sensor_free_curve(name, pooled):
                    for number in group:
                        curves[number][name] = curve
        for group in _groups(components(len(paths), pairs)):
            corners = np.concatenate([outlines[number].bounds for number in group])
            origin = (corners.min(axis=0) + corners.max(axis=0)) / 2  # as in one file
            along = np.ptp(corners[:, :2], axis=0).argmax()
            for n in group[np.argsort(footprints[group, 0, along], kind="stable")]:
                if neighbours[n]:
                    own = (outlines[n], neighbours[n], origin, curves[n], paths[group[0]])
                    yield paths[n], _Member(frame, *own)

    def _member(self, path: Path) -> _Member:
        assert self._members is not None
        return self._members[path]

    # The points.

    def _parse(self, path: Path) -> tuple[Scan, list[Remark]]:
        scan, remarks = self.inputs.scan_in(path, self._member(path).frame, self._read)
        scan.curves = self._member(path).curves
        return scan, remarks

    def _check(self, path: Path, scan: Scan, remarks: list[Remark]) -> None:
        """Say what there is to say of a file, in its own turn."""
        with self.inputs.remarks.reading(path) as said:
            said += remarks
            self.inputs.check_file(path, scan.facts, [scan])
        if len(scan) and not _has_true_bounds(path, scan):
            note(f"{path}: the bounds in its header are wrong, so those of its points are used")

    def _neighbour(self, path: Path) -> _Kept | None:
        """Get a neighbour's points. None for a broken file, which fails in its own turn."""
        if path not in self._kept:
            self._kept[path] = None
            with suppress(DataError):
                state = _state_of(path)
                scan, remarks = self._parse(path)
                waits = path in self._waiting and self._shelf.used < _MAX_SHELVED_BYTES
                self._keep(path, scan, remarks, state if waits else None)
        return self._kept[path]

    def _keep(
        self, path: Path, scan: Scan, remarks: list[Remark], state: tuple[int, int] | None
    ) -> None:
        """Put a scan on the shelf; without a `state`, only the cells that its neighbours see."""
        cells = np.arange(len(scan.counts))
        if state is None:
            others = (self._member(other).outline.box for other in self._member(path).neighbours)
            seen = [scan.cells_in(box.grown(self._margin)) for box in others]
            cells = np.unique(np.concatenate(seen))
        pages = self._shelf.put(scan.cell_rows([cell]).tobytes() for cell in cells)
        self._drop(path)
        part = scan.part(cells, partial(self._shelf.spans, pages))
        self._kept[path] = _Kept(part, pages, remarks, state)

    def _drop(self, path: Path) -> None:
        if kept := self._kept.pop(path, None):
            self._shelf.free(kept.pages)

    def _finish_last(self) -> None:
        """Keep the last file's edge if it will be seen, and free what no waiting file needs."""
        if self._last is None:
            return
        (last, scan), self._last = self._last, None
        for path in [last, *self._member(last).neighbours]:
            if path not in self._waiting and self._waiting.isdisjoint(
                self._member(path).neighbours
            ):
                self._drop(path)
            elif path == last and scan is not None:
                self._keep(last, scan, [], None)


def _groups(numbers: Array) -> list[Array]:
    """List the places of each distinct number."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def _state_of(path: Path) -> tuple[int, int]:
    with reading(path):
        return state_of(path)


def _has_true_bounds(path: Path, scan: Scan) -> bool:
    """Tell whether a header's bounds are near the points'. A turned frame makes them loose."""
    with reading(path), collecting(), np.errstate(all="ignore"):
        high, low = open_las(path).header["max_and_min"].T
        framed = Frame.from_json(scan.facts["frame"]).bounds(low, high)
        stated, found = scan.scales.points(framed, scan.facts), np.array(scan.bounds)
        return bool(np.abs(stated - found).max() <= 2 * np.ptp(found, axis=0).max() + 1)
