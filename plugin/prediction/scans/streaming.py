"""A LAS or LAZ file's predictions, made tile by tile and read back in the file's order."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sparselight.datamodules.core.errors import point_progress
from sparselight.datamodules.core.samples import Array, CodedSample, true_positions
from sparselight.datamodules.core.spool import Buckets, rows_of

from ..decoders import Prediction
from ..predictor import Predictor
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
        self._numbering = objects.numbering if objects else None
        self._last: tuple[int, dict[str, Array]] | None = None  # a bucket's number and fields
        self._count = count
        progress = point_progress(f"Predicting {path.name}", total)
        with progress, predictor.on_tiles(tiles) as predicted:
            for tile, prediction, sites in predicted:
                of_sites = predictor.decoders.point_fields(prediction)
                progress.update(self._add(tile, prediction, of_sites, sites))
        self._blanks = {name: values[-1:].copy() for name, values in of_sites.items()}
        if self._numbering:
            self._blanks[_TICKET] = np.array([-1])

    def fields(self, start: int, stop: int) -> dict[str, Array]:
        """For these rows of the file. A point that was left out, as a withheld one is, is blank."""
        parts = {name: [blank[:0]] for name, blank in self._blanks.items()}
        for first in range(start - start % _BUCKET_POINTS, stop, _BUCKET_POINTS):
            for name, values in self._bucket_fields(first).items():
                parts[name].append(values[max(start - first, 0) : stop - first])
        fields = {name: np.concatenate(own) for name, own in parts.items()}
        if self._numbering:
            tickets = fields.pop(_TICKET)
            numbers, fields["prediction"] = self._numbering.redeem(tickets, fields["prediction"])
            fields["instance"] = numbers.astype(np.uint32)
        return fields

    def _add(
        self, tile: CodedSample, prediction: Prediction, of_sites: dict[str, Array], sites: Array
    ) -> int:
        """Store the fields of a tile's own points, and give their number."""
        assert tile.rows is not None
        own = np.flatnonzero(tile.rows >= 0)
        rows, sites = tile.rows[own].astype(np.uint32), sites[own]
        fields = [values[sites] for values in of_sites.values()]
        if self._numbering:
            arrays = {key: array.take(sites, axis=0) for key, array in prediction.arrays.items()}
            fields.append(self._numbering.add(true_positions(tile)[own], arrays))
        columns = {f"field{number}": values for number, values in enumerate(fields)}
        self._buckets.add(rows_of(columns | {"row": rows}), rows // _BUCKET_POINTS)
        return len(rows)

    def _bucket_fields(self, first: int) -> dict[str, Array]:
        """Give the fields of the bucket that starts at this row, in the file's order."""
        if self._last is None or self._last[0] != first:
            stored = self._buckets.read(first // _BUCKET_POINTS)
            places = stored["row"] - np.int64(first)
            count = min(_BUCKET_POINTS, self._count - first)
            fields = {name: np.full(count, blank) for name, blank in self._blanks.items()}
            for number, values in enumerate(fields.values()):
                values[places] = stored[f"field{number}"]
            self._last = first, fields
        return self._last[1]
