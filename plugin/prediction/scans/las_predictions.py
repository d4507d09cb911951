"""Predicting a job's LAS and LAZ files, each while the one before it is written."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from pathlib import Path
from typing import NamedTuple, TypeVar

from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.formats.guards import reading
from sparselight.datamodules.formats.las.decompressed import DecompressedFiles, state_of
from sparselight.datamodules.formats.las.header import LasFile, open_las
from sparselight.datamodules.formats.remarks import collecting
from sparselight.datamodules.scans.inputs import ScanInputs
from sparselight.datamodules.scans.survey import Survey

from ..predictor import Predictor
from .job_objects import JobObjects
from .streaming import PointResults

T = TypeVar("T")


class Predicted(NamedTuple):
    state: tuple[int, int]  # of the file, before it was read
    las: LasFile
    results: PointResults


class LasPredictions:
    """Predicts one file at a time, and keeps its results until they are taken.

    Args:
        neighbours: the files that may lend each other their margins.
        objects: the job's, if the model finds objects.

    Attributes:
        decompressed: serves every reading of the files.
    """

    def __init__(
        self,
        predictor: Predictor,
        inputs: ScanInputs,
        neighbours: Sequence[Path],
        objects: JobObjects | None,
    ) -> None:
        self.decompressed = DecompressedFiles()
        self.survey = Survey(inputs, neighbours, self._read)
        self._predictor, self._objects = predictor, objects
        self._ready: dict[Path, Predicted] = {}
        self._started: dict[Path, Future[Predicted]] = {}
        self._pool = ThreadPoolExecutor(1, "sparselight-predicting")
        self._is_closed = threading.Event()

    def predict(self, source: Path) -> None:
        self._ready[source] = self._predicted(source)

    def start(self, source: Path) -> None:
        """Begin to predict a file in a second thread. `take` raises any error."""
        self._started[source] = self._pool.submit(copy_context().run, self._predicted, source)

    def take(self, source: Path) -> Predicted:
        """Give a file's results, after predicting it if that has not begun."""
        wait(self._started.values())  # the survey serves one file at a time
        if source in self._started:
            return self._started.pop(source).result()
        return self._ready.pop(source, None) or self._predicted(source)

    def forget(self, source: Path) -> None:
        """Free what was kept of a file that has been written, or will not be."""
        if started := self._started.pop(source, None):
            wait([started])
        self.decompressed.forget(source)

    def close(self) -> None:
        """Stop a prediction that has begun, at its next tile or piece."""
        self._is_closed.set()
        self._pool.shutdown()

    def _predicted(self, source: Path) -> Predicted:
        state = state_of(source)
        with reading(source), collecting():  # its remarks are made when its points are read
            las = open_las(source)
        total, tiles = self.survey.tiles(source)
        results = PointResults(
            self._predictor, source, las.point_count, total, self._while_open(tiles), self._objects
        )
        return Predicted(state, las, results)

    def _read(self, las: LasFile) -> Iterator[Array]:
        return self._while_open(self.decompressed.pieces(las))

    def _while_open(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._is_closed.is_set():
                raise CancelledError
            yield item
