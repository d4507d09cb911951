"""A LAS or LAZ file's predictions, made tile by tile and read back in the file's order."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np

from sparselight.datamodules.core.errors import point_progress
from sparselight.datamodules.core.samples import Array, CodedSample, true_positions
from sparselight.datamodules.core.spool import Buckets, rows_of
from sparselight.datamodules.kinds.inputs import Input

from ..decoders import Prediction
from ..predictor import Predictor, blank_rows
from .job_objects import JobObjects

_BUCKET_POINTS = 2**18
_TICKET = "ticket"


class PointResults:
    """The decoder's fields for each point of a file. They wait on the disk.

    Args:
        count: the file's points.
        total: those of them that the `tiles` have.
        objects: gets the votes. It must have numbered its group before `fields` is called.
    """

    def __init__(
        self,
        predictor: Predictor,
        path: Path,
        count: int,
        total: int,
        tiles: Iterable[CodedSample],
        objects: JobObjects | None = None,
    ) -> None:
        self._buckets = Buckets(count // _BUCKET_POINTS + 1, objects.scratch if objects else None)
        self._bucket = lru_cache(maxsize=1)(self._buckets.read)
        self._numbering = objects.numbering if objects else None
        with point_progress(f"Predicting {path.name}", total) as progress:
            for given, prediction in predictor.ungrouped(Input([tile]) for tile in tiles):
                own = np.flatnonzero(given.samples[0].rows >= 0)
                rows = given.samples[0].rows[own]
                arrays = {key: array[own] for key, array in prediction.arrays.items()}
                fields = predictor.decoders.point_fields(Prediction(arrays))
                if self._numbering:
                    points = true_positions(given.samples[0])[own]
                    fields[_TICKET] = self._numbering.add(points, arrays)
                columns = {f"field{n}": values for n, values in enumerate(fields.values())}
                stored = rows_of(columns | {"row": rows.astype(np.uint32)})
                self._buckets.add(stored, rows // _BUCKET_POINTS)
                progress.update(len(rows))
        nothing = Prediction({key: blank_rows(array, 1) for key, array in arrays.items()})
        self._blanks = predictor.decoders.point_fields(nothing)
        if self._numbering:
            self._blanks[_TICKET] = np.array([-1])

    def fields(self, start: int, stop: int) -> dict[str, Array]:
        """For these rows of the file. A point that was left out, as a withheld one is, is blank."""
        fields = {name: blank.repeat(stop - start) for name, blank in self._blanks.items()}
        for bucket in range(start // _BUCKET_POINTS, -(-stop // _BUCKET_POINTS)):
            stored = self._bucket(bucket)
            wanted = np.flatnonzero((stored["row"] >= start) & (stored["row"] < stop))
            places = stored["row"][wanted] - np.int64(start)
            for number, values in enumerate(fields.values()):
                values[places] = stored[f"field{number}"][wanted]
        if self._numbering:
            tickets = fields.pop(_TICKET)
            numbers, fields["prediction"] = self._numbering.redeem(tickets, fields["prediction"])
            fields["instance"] = numbers.astype(np.uint32)
        return fields
