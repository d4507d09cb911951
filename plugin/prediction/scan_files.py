"""Predicting a folder of scans: which process takes which file, and where each one goes."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from sparselight.datamodules import DataError
from sparselight.datamodules.errors import note
from sparselight.datamodules.formats.clouds import WRITERS

from ..utils.errors import ConfigError, RunError, describe, is_mistake
from ..utils.files import write_bytes
from .delivery import Delivery
from .places import check_place, with_progress, would_replace
from .predictor import Predictor
from .scan_writer import ScanWriter
from .shown import ShownPoints

_MOST_NAMED = 10  # files that failed, in the last message


class Ranks(Protocol):
    """The processes that share a folder."""

    @property
    def size(self) -> int: ...

    @property
    def rank(self) -> int: ...

    def gather(self, value: Any) -> list[Any]: ...


class _Alone:
    size, rank = 1, 0

    def gather(self, value: Any) -> list[Any]:
        return [value]


@dataclass(frozen=True)
class ScanOptions:
    """How scans are written.

    Attributes:
        delivery: codes for a field of the user's choice.
        picture: a PNG file for all the scans, or a folder for one of each.
        neighbours: let files lend each other their margins.
        skip_existing: leave out a scan whose output is there already.
        ranks: the processes that share the files.
        on_written: is told of each file as soon as it is whole.
    """

    delivery: Delivery | None = None
    picture: Path | None = None
    neighbours: bool = True
    skip_existing: bool = False
    ranks: Ranks | None = None
    on_written: Callable[[Path], object] = lambda path: None


def write_scans(
    predictor: Predictor,
    files: Sequence[Path],
    output: Path,
    protected: set[Path],
    options: ScanOptions,
) -> list[Path]:
    """A file that fails is told at once. The error is raised once all the others are written."""
    ranks = options.ranks or _Alone()
    files = list({file.resolve(): file for file in files}.values())
    targets = _scan_targets(files, output)
    _check_targets(targets, protected)
    # Where the format was our choice, a table takes the scan that it cannot hold.
    tables = _spare_tables(targets, protected) if output not in targets.values() else {}
    pictures = _Pictures(predictor, options, targets, output, protected)
    writer = ScanWriter(predictor, options.delivery, files if options.neighbours else [])
    failures = _Failures(is_only_file=len(files) == 1 and ranks.size == 1)

    def is_finished(file: Path) -> bool:
        return targets[file].exists() or (file in tables and tables[file].exists())

    waiting = [
        n for n, file in enumerate(files) if not (options.skip_existing and is_finished(file))
    ]
    waiting = ranks.gather(waiting)[0]  # before any rank has written
    if len(waiting) < len(files) and ranks.rank == 0:
        note(f"Skipping {len(files) - len(waiting):,} file(s) whose output exists")
    own = _share_of([files[number] for number in waiting], ranks)
    for file in own:
        with failures.of(file):
            writer.check(file, targets[file])
    written = []
    for file in with_progress([file for file in own if file not in failures.errors]):
        with failures.of(file):
            shown = pictures.points_for(file)
            written.append(writer.write(file, targets[file], tables.get(file), shown))
            options.on_written(written[-1])
            pictures.finish(file, shown)
    pictures.finish_overview()
    failures.raise_if_any(ranks, len(files))
    return written


class _Failures:
    def __init__(self, is_only_file: bool) -> None:
        self.is_only_file = is_only_file
        self.errors: dict[Path, tuple[str, bool]] = {}  # the words, and whether it is a mistake

    @contextmanager
    def of(self, file: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            words = describe(error)
            if words is None or self.is_only_file:
                raise
            words = words if file.name in words else f"{file}: {words}"
            self.errors[file] = words, is_mistake(error)
            note(f"Failed: {words}")

    def raise_if_any(self, ranks: Ranks, count: int) -> None:
        """All ranks wait here, since a launcher stops the others when one ends with an error."""
        errors = [error for own in ranks.gather(list(self.errors.values())) for error in own]
        if errors:
            kind = DataError if all(is_mistake for _, is_mistake in errors) else RunError
            causes = " | ".join(words for words, _ in errors[:_MOST_NAMED])
            rest = ", and the rest are done" if len(errors) < count else ""
            raise kind(f"{len(errors):,} of {count:,} files failed{rest}. {causes}")


class _Pictures:
    """One of each scan, or one of them all."""

    def __init__(
        self,
        predictor: Predictor,
        options: ScanOptions,
        targets: dict[Path, Path],
        output: Path,
        protected: set[Path],
    ) -> None:
        self.classes, self.on_written = predictor.classes or [], options.on_written
        self.paths: dict[Path, Path] = {}
        self.overview: tuple[Path, ShownPoints] | None = None
        self.drawn: list[Path] = []
        picture = options.picture
        if picture is None:
            return
        if not self.classes:
            raise ConfigError("picture= is for a model that gives each point a class")
        if picture.suffix.lower() == ".png" and not picture.is_dir():
            if options.ranks and options.ranks.size > 1:
                raise ConfigError("picture: several processes need a folder, for one of each scan")
            check_place(picture, protected)
            self.overview = picture, ShownPoints()
            return
        if picture.suffix and not picture.is_dir():
            raise ConfigError(f"picture must be a .png file or a folder, got {picture}")
        for file, target in targets.items():
            place = Path(target.name) if target == output else target.relative_to(output)
            self.paths[file] = picture / f"{place}.png"
            check_place(self.paths[file], protected)

    def points_for(self, file: Path) -> ShownPoints | None:
        if self.overview:
            return self.overview[1]
        return ShownPoints() if file in self.paths else None

    def finish(self, file: Path, shown: ShownPoints | None) -> None:
        self.drawn.append(file)
        if shown is not None and file in self.paths:
            self._draw(self.paths[file], shown, file.name)

    def finish_overview(self) -> None:
        if self.overview and self.drawn:
            title = self.drawn[0].name if len(self.drawn) == 1 else f"{len(self.drawn):,} scans"
            self._draw(*self.overview, title)

    def _draw(self, path: Path, shown: ShownPoints, title: str) -> None:
        # Matplotlib takes a while to load, and most calls draw nothing.
        from ..utils.figures import as_png
        from .scan_picture import draw_scan

        write_bytes(path, as_png(draw_scan(shown, self.classes, title)), overwrite=True)
        self.on_written(path)


def _share_of(files: Sequence[Path], ranks: Ranks) -> list[Path]:
    """Runs of about equal size. Names follow places, so most neighbours have the same rank."""
    own_sizes = [max(file.stat().st_size, 1) if file.exists() else 1 for file in files]
    sizes = np.array(ranks.gather(own_sizes)[0])
    owners = ((sizes.cumsum() - sizes / 2) * ranks.size // max(sizes.sum(), 1)).tolist()
    return [file for file, owner in zip(files, owners, strict=True) if owner == ranks.rank]


def _check_targets(targets: dict[Path, Path], protected: set[Path]) -> None:
    sources: dict[Path, Path] = {}
    for file, target in targets.items():
        check_place(target, protected)
        if (first := sources.setdefault(target, file)) != file:
            raise ConfigError(f"output: both {first} and {file} would be written to {target}")


def _spare_tables(targets: dict[Path, Path], protected: set[Path]) -> dict[Path, Path]:
    """For the scans whose table would replace no input and no other output."""
    tables, taken = {}, set(targets.values())
    for file, target in targets.items():
        table = target.with_name(f"{file.name}.csv")
        if table not in taken and not would_replace(table, protected):
            tables[file] = table
    return tables


def _scan_targets(files: Sequence[Path], output: Path) -> dict[Path, Path]:
    """One named file, or the inputs' own layout under a folder."""
    if output.suffix.lower() in WRITERS and not output.is_dir():
        if len(files) > 1:
            raise ConfigError(f"output: {len(files)} scans need a folder, got {output}")
        return {files[0]: output}
    paths = {file: Path(os.path.abspath(file)) for file in files}
    root = os.path.commonpath([path.parent for path in paths.values()])
    return {
        file: output / path.parent.relative_to(root) / _output_name(path)
        for file, path in paths.items()
    }


def _output_name(source: Path) -> str:
    if source.is_dir() or source.suffix.lower() not in WRITERS:
        return f"{source.name}.ply"
    if source.name.lower().endswith(".copc.laz"):
        # The output is plain LAZ. It must not take the name of another scan beside the source.
        stem = source.name[: -len(".copc.laz")]
        is_taken = source.with_name(stem + source.suffix).exists()
        return f"{stem}_copc{source.suffix}" if is_taken else stem + source.suffix
    return source.name
