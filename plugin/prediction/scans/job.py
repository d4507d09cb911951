"""Predicting a folder of scans: which process takes which file, and what a failure costs."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from sparselight.datamodules import DataError
from sparselight.datamodules.core.errors import note

from ...utils.errors import (
    ConfigError,
    RunError,
    checking,
    describe,
    is_fault_in_users_code,
    is_mistake,
)
from ...utils.files import OutputExistsError, writing
from ..destinations import Outputs, with_progress
from ..objects.decoders import ObjectDecoder
from ..predictor import Predictor
from .delivery import Delivery
from .job_objects import JobObjects
from .object_table import ObjectTable
from .output_paths import OutputPath, scan_targets
from .picture_files import PictureFiles
from .tally import Tally
from .writer import ScanWriter

_MOST_NAMED = 10  # files that failed, in the last message


class Ranks(Protocol):
    """The processes that share a folder."""

    @property
    def size(self) -> int: ...

    @property
    def rank(self) -> int: ...

    def gather(self, value: Any) -> list[Any]: ...

    def together(self) -> AbstractContextManager[None]: ...


class _Alone:
    size, rank = 1, 0

    def gather(self, value: Any) -> list[Any]:
        return [value]

    def together(self) -> AbstractContextManager[None]:
        return nullcontext()


@dataclass(frozen=True)
class ScanOptions:
    """How scans are written.

    Attributes:
        delivery: codes for a field of the user's choice.
        picture: a PNG file for all the scans, or a folder for one of each.
        objects: a CSV or GeoJSON file for a row of each object.
        neighbours: let files lend each other their margins.
        allow_unlike: deliver a scan that is far outside all that training saw.
        allow_unchanged: write a delivery that changes no code.
        ranks: the processes that share the files.
        on_written: is told of each file as soon as it is whole.
        on_counted: is given the tally of all the written scans, on the first rank.
    """

    delivery: Delivery | None = None
    picture: Path | None = None
    objects: Path | None = None
    neighbours: bool = True
    allow_unlike: bool = False
    allow_unchanged: bool = False
    ranks: Ranks | None = None
    on_written: Callable[[Path], object] = lambda path: None
    on_counted: Callable[[Tally], object] = lambda tally: None


class _UnchangedError(DataError):
    """No code of a scan would change, and so far none of its delivery has."""


def write_scans(
    predictor: Predictor,
    files: Sequence[Path],
    output: Path,
    outputs: Outputs,
    options: ScanOptions,
) -> list[Path]:
    """Write each scan that can be written, and then raise an error for any that could not."""
    ranks = options.ranks or _Alone()
    with ranks.together():  # no rank writes while another still looks for existing files
        job = _Job(predictor, files, output, outputs, options)
    with closing(job.writer):
        return job.run()


class _Job:
    """One command's scans. Making it refuses the outputs that may not be written."""

    def __init__(
        self,
        predictor: Predictor,
        files: Sequence[Path],
        output: Path,
        outputs: Outputs,
        options: ScanOptions,
    ) -> None:
        self.options, self.outputs, self.ranks = options, outputs, options.ranks or _Alone()
        files = list({file.resolve(): file for file in files}.values())
        self.targets = scan_targets(files, output, outputs)
        self.pictures = PictureFiles(
            options.picture, predictor, self.targets, output, outputs, options.on_written
        )
        if self.pictures.overview and self.ranks.size > 1:
            raise ConfigError("picture: several processes need a folder, for one of each scan")
        self.objects = _objects_of(predictor, options.objects, self.ranks)
        self._check_outputs()
        self.waiting = [not self._is_finished(target) for target in self.targets.values()]
        if self.objects:
            self._refuse_to_continue()
        neighbours = files if options.neighbours else []
        self.writer = ScanWriter(
            predictor,
            options.delivery,
            neighbours,
            outputs.overwrite,
            options.allow_unlike,
            self.objects,
        )
        self.failures = _Failures(is_only_file=len(files) == 1 and self.ranks.size == 1)
        self.total, self.written = Tally(), list[Path]()

    def run(self) -> list[Path]:
        is_waiting = self.ranks.gather(self.waiting)[0]
        waiting = [file for file, waits in zip(self.targets, is_waiting, strict=True) if waits]
        skipped = len(self.targets) - len(waiting)
        if skipped and self.ranks.rank == 0:
            note(f"Skipping {skipped:,} file(s) whose output exists")
        if self.objects:
            self._write_objects(waiting, self.objects)
        else:
            own = self._checked([file for (file,) in _share_of([[f] for f in waiting], self.ranks)])
            self._write_all(self.writer.plan(own, self.ranks.rank, self.ranks.gather), skipped > 0)
        if self.pictures.overview:
            try:
                self.pictures.finish()
            except (OSError, OutputExistsError) as error:
                self.failures.add(self.pictures.overview, error)
        total = Tally()
        for counts in self.ranks.gather(vars(self.total)):
            total.join(counts)
        if total.points and self.ranks.rank == 0:
            self.options.on_counted(total)
        self.failures.raise_if_any(self.ranks, len(self.targets))
        return self.written

    def _checked(self, files: Sequence[Path]) -> list[Path]:
        """Give the files whose headers show no reason to refuse them."""
        for file in files:
            with self.failures.of(file):
                self.writer.check(file, self.targets[file].path)
        return [file for file in files if file not in self.failures.errors]

    def _check_outputs(self) -> None:
        try:
            for target in self.targets.values():
                for path in target.paths + target.crs_files:
                    self.outputs.check(path)
            self.pictures.check()
            if table := self.options.objects:
                self.outputs.check(table)
                if table.resolve() in (p.resolve() for t in self.targets.values() for p in t.paths):
                    raise ConfigError(f"objects: {table} is the output of a scan too")
        except OutputExistsError as error:
            if len(self.targets) == 1:
                raise
            raise ConfigError(f"{error}. With skip_existing=true it stays") from error

    def _is_finished(self, target: OutputPath) -> bool:
        return any(map(self.outputs.skips, target.paths))

    def _refuse_to_continue(self) -> None:
        table = self.options.objects
        is_waiting = self.waiting + ([not self.outputs.skips(table)] if table else [])
        if any(is_waiting) and not all(is_waiting):
            raise ConfigError(
                "skip_existing=true cannot continue a job that finds objects, since they are "
                "numbered across all of its files; use overwrite=true in its place"
            )

    def _write_objects(self, files: Sequence[Path], objects: JobObjects) -> None:
        """Write the scans a group at a time, and then the table. A group stays in one process."""
        ranks, writer = self.ranks, self.writer
        groups = _share_of(writer.groups(writer.plan(files, ranks.rank, ranks.gather)), ranks)
        for group in list(map(self._checked, groups)):
            before = len(self.written)
            for file in with_progress(group):
                with self.failures.of(file):
                    writer.predict_ahead(file, self.targets[file].path)
            objects.number_group()
            for file in group:
                if file not in self.failures.errors:
                    with self.failures.of(file):
                        self._write(file, may_be_unchanged=True)
            objects.end_group(has_output=len(self.written) > before)
        count = sum(ranks.gather(objects.count))
        if any(ranks.gather(bool(self.written))):
            if ranks.rank == 0:
                note(f"Found {count:,} object(s)")
            if objects.table:
                self._write_table(objects.table)

    def _write_table(self, table: ObjectTable) -> None:
        pieces = table.pieces(self.ranks.gather, self.ranks.rank)
        if self.ranks.rank == 0:
            with self.failures.of(table.path):
                with writing(table.path, overwrite=self.outputs.overwrite) as file:
                    table.write(file, pieces)
                self.written.append(table.path)
                self.options.on_written(table.path)
        deque(pieces, maxlen=0)  # the processes exchange the rows in step, whatever has failed

    def _write_all(self, files: Sequence[Path], has_begun: bool) -> None:
        """Write the scans, and last those that came before the first change of a code.

        An unchanged scan, such as a lake, belongs to a delivery only if that changes something.
        """
        put_off = {}
        for file, upcoming in zip_longest(with_progress(files), files[1:]):
            with self.failures.of(file):
                try:
                    self._write(file, has_begun or bool(self.total.got), upcoming)
                except _UnchangedError as error:
                    put_off[file] = error
        has_effect = any(self.ranks.gather(bool(self.total.got)))
        for file, unchanged in put_off.items():
            with self.failures.of(file):
                if not has_effect:
                    raise unchanged
                self._write(file, may_be_unchanged=True)

    def _write(self, file: Path, may_be_unchanged: bool, upcoming: Path | None = None) -> None:
        delivery, target = self.options.delivery, self.targets[file]

        def approve(tally: Tally) -> None:
            if delivery is None or tally.got or self.options.allow_unchanged:
                return
            words = f"{file}: {delivery.why_unchanged(tally)}"
            if delivery.leaves_unclassified(tally):
                raise DataError(words)
            if not may_be_unchanged:
                raise _UnchangedError(words)

        shown = self.pictures.empty_points()
        following = (upcoming, self.targets[upcoming].path) if upcoming else None
        try:
            path, tally = self.writer.write(file, target, shown, approve, following)
        except OutputExistsError:  # another command has been faster
            if not self._is_finished(target):
                raise
            note(f"Skipping {file}, whose output exists")
            return
        finally:
            self.writer.forget(file)
        self.written.append(path)
        if self.objects:
            self.objects.keep(file)
        self.total.join(vars(tally))
        self.options.on_written(path)
        if tally.unlabelled:
            note(f"{file}: {tally.unlabelled_words()}")
        self.pictures.add(file, shown)


class _Failures:
    def __init__(self, is_only_file: bool) -> None:
        self.is_only_file = is_only_file
        self.errors: dict[Path, tuple[str, bool]] = {}  # the words, and whether it is a mistake

    @contextmanager
    def of(self, file: Path) -> Iterator[None]:
        try:
            with checking(str(file)):
                yield
        except Exception as error:
            self.add(file, error)

    def add(self, file: Path, error: Exception) -> None:
        """Tell of a failure at once. One that needs its traceback ends the command."""
        words = describe(error)
        wants_traceback = is_fault_in_users_code(error) or os.getenv("HYDRA_FULL_ERROR") == "1"
        if self.is_only_file or (words is None and wants_traceback):
            raise error
        words = words or f"{type(error).__name__}: {' '.join(str(error).split())}"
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


def _objects_of(predictor: Predictor, table: Path | None, ranks: Ranks) -> JobObjects | None:
    if isinstance(decoder := predictor.decoder, ObjectDecoder):
        rows = ObjectTable(table, decoder) if table else None
        return JobObjects(decoder, rows, ranks.rank, ranks.size)
    if table:
        raise ConfigError("objects= is for a model that finds objects, as task=instances does")
    return None


def _share_of(groups: Sequence[list[Path]], ranks: Ranks) -> list[list[Path]]:
    """Runs of about equal size. Names follow places, so most neighbours have the same rank."""
    own_sizes = [
        sum(max(file.stat().st_size, 1) if file.exists() else 1 for file in files)
        for files in groups
    ]
    sizes = np.array(ranks.gather(own_sizes)[0])
    owners = ((sizes.cumsum() - sizes / 2) * ranks.size // max(sizes.sum(), 1)).tolist()
    return [files for files, owner in zip(groups, owners, strict=True) if owner == ranks.rank]
