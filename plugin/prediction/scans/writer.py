"""Writing one scan again, with its predictions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from sparselight.datamodules import Cloud, DataError, Sample
from sparselight.datamodules.core.errors import note
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.formats.guards import broken, reading
from sparselight.datamodules.formats.las.crs import crs_of
from sparselight.datamodules.formats.las.decompressed import state_of
from sparselight.datamodules.formats.las.header import LasFile, open_las
from sparselight.datamodules.formats.las.reading import (
    ReadPieces,
    cloud_of,
    first_points,
    row_pieces,
)
from sparselight.datamodules.formats.las.writing import LAS_SUFFIXES, Piece, write_pieces
from sparselight.datamodules.formats.point_files import check_cloud, check_target, write_with_fields
from sparselight.datamodules.formats.remarks import collecting
from sparselight.datamodules.kinds.cloud_data import CloudData
from sparselight.datamodules.reading.features import is_same_field
from sparselight.datamodules.reading.frames import LOCATING_POINTS, Frame, Framing
from sparselight.datamodules.reading.scales import Scales
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.scans.survey import Gather, Survey

from ...utils.errors import ConfigError
from ...utils.files import check_output, writing
from ..decoders import ClassDecoder, Prediction, ValueDecoder
from ..heads import Decoders
from ..objects.decoders import ObjectDecoder, OffsetDecoder
from ..objects.inputs import find_objects
from ..predictor import Predictor
from .delivery import Delivery
from .job_objects import JobObjects
from .las_predictions import LasPredictions, Predicted
from .object_table import ObjectTable
from .output_paths import OutputPath
from .picture_axes import axis_names
from .picture_points import ShownPoints
from .tally import WITHHELD, Tally
from .truth import true_classes, true_classes_and_objects


class ScanWriter:
    """LAS and LAZ go to LAS or LAZ a piece at a time. Any other scan is held whole.

    Args:
        neighbours: the files that may lend each other their margins.
        overwrite: replace an output that exists.
        allow_unlike: deliver a scan that is far outside all that training saw.
        objects: the job's, if the model finds objects.
    """

    def __init__(
        self,
        predictor: Predictor,
        delivery: Delivery | None,
        neighbours: Sequence[Path],
        overwrite: bool = False,
        allow_unlike: bool = False,
        objects: JobObjects | None = None,
    ) -> None:
        assert predictor.decoder is not None
        self.predictor, self.decoder, self.delivery = predictor, predictor.decoder, delivery
        self.overwrite, self.objects = overwrite, objects
        self._legends = delivery.legends if delivery else {}
        self._names = _added_names(predictor.decoders) + ([delivery.field] if delivery else [])
        self._maps: dict[tuple[str | None, bool], Frame] = {}
        self._las = None
        data = predictor.data
        if isinstance(data, ScanData) and data.drift is not None:
            data.drift.refuses = delivery is not None and not allow_unlike
        if isinstance(data, ScanData):
            self._las = LasPredictions(predictor, data.inputs, neighbours, objects)

    def check(self, source: Path, target: Path) -> None:
        """Refuse what the source's header shows."""
        check_target(target, source, self._names, self._legends)
        if self._table and self._survey and self._survey.inputs.reader.streams(source):
            with reading(source), collecting():  # its remarks are made when it is read
                first = first_points(open_las(source), LOCATING_POINTS)
            self._check_place(source, first)

    def plan(self, files: Sequence[Path], rank: int, gather: Gather) -> list[Path]:
        """Find the neighbours, and put the files in the order in which to write them."""
        if self._las:
            self._las.decompressed.want(files)
        return self._survey.plan(files, rank, gather) if self._survey else list(files)

    def groups(self, planned: Sequence[Path]) -> list[list[Path]]:
        """Divide the planned files into lists of those that adjoin."""
        return self._survey.groups(planned) if self._survey else [[file] for file in planned]

    def predict_ahead(self, source: Path, target: Path) -> None:
        """Predict a scan that will be written in pieces, and keep its results until then."""
        if self._las and self._streams(source, target):
            self._las.predict(source)

    def write(
        self,
        source: Path,
        target: OutputPath,
        shown: ShownPoints | None,
        approve: Callable[[Tally], None],
        upcoming: tuple[Path, Path] | None = None,
    ) -> tuple[Path, Tally]:
        """Predict and write one scan. Give the file that was written, and its points' counts.

        Args:
            shown: gets points for a picture.
            approve: sees the counts before the file appears, and may raise an error.
            upcoming: the next source and target. It may be predicted while this scan is written.
        """
        path, tally = target.path, Tally()
        check_output(path, self.overwrite)  # another command may have written it meanwhile

        def finish() -> None:
            if tally.unlabelled.total() == tally.points > tally.unlabelled[WITHHELD]:
                raise broken(source, tally.unlabelled_words())
            approve(tally)

        if self._las and self._streams(source, path):
            predicted = self._las.take(source)
            if upcoming and self._streams(*upcoming):
                self._las.start(upcoming[0])
            self._write_in_pieces(source, path, predicted, shown, tally, finish)
            return path, tally
        given = self.predictor.data.input_from_file(source)
        cloud = given.cloud or _cloud_of(given.samples)
        try:
            check_cloud(path, source, cloud, self._names)
        except (ConfigError, DataError) as error:
            if target.table is None:
                raise
            note(f"{error}. Writing {target.table}")
            path = target.table
        if self.delivery:
            self.delivery.old_values(source, cloud)  # refuses before the work
        self._check_place(source, cloud)
        ((_, prediction),) = self.predictor.ungrouped([given])
        if self.objects:
            arrays, found = find_objects(self.objects.decoder, given, prediction.arrays)
            arrays["instances"] = self.objects.renumber(arrays["instances"], found)
            prediction = Prediction({**prediction.arrays, **arrays})
        added = self.predictor.decoders.point_fields(prediction)
        added = self._count_and_deliver(source, lambda: cloud, added, shown, tally)
        finish()
        write_with_fields(path, source, cloud, added, self._legends, overwrite=self.overwrite)
        return path, tally

    def forget(self, source: Path) -> None:
        """Free what was kept of a scan that has been written, or has failed."""
        if self._las:
            self._las.forget(source)

    def close(self) -> None:
        if self._las:
            self._las.close()

    @property
    def _survey(self) -> Survey | None:
        return self._las.survey if self._las else None

    @property
    def _table(self) -> ObjectTable | None:
        return self.objects.table if self.objects else None

    def _check_place(self, source: Path, cloud: Cloud) -> None:
        if self._table and len(cloud.points):
            data = self.predictor.data
            framing = data.framing if isinstance(data, ScanData) else Framing(crs=False)
            self._table.check(source, framing.locate(source, cloud))

    def _streams(self, source: Path, target: Path) -> bool:
        is_las = target.suffix.lower() in LAS_SUFFIXES
        return is_las and self._survey is not None and self._survey.inputs.reader.streams(source)

    def _write_in_pieces(
        self,
        source: Path,
        target: Path,
        predicted: Predicted,
        shown: ShownPoints | None,
        tally: Tally,
        finish: Callable[[], None],
    ) -> None:
        assert self._las is not None
        (state, las, results), decompressed = predicted, self._las.decompressed

        def pieces() -> Iterator[Piece]:
            start = 0
            for rows in _read_again(las, decompressed.pieces):
                added = results.fields(start, start + len(rows))
                start += len(rows)
                read = partial(_cloud_of_rows, las, rows)
                yield Piece(rows, self._count_and_deliver(source, read, added, shown, tally))
            if state_of(source) != state:
                raise DataError(f"{source} changed while it was being predicted")

        with writing(target, overwrite=self.overwrite) as file:
            write_pieces(file, target, las, pieces(), self._legends)
            finish()

    def _count_and_deliver(
        self,
        source: Path,
        read: Callable[[], Cloud],
        added: dict[str, Array],
        shown: ShownPoints | None,
        tally: Tally,
    ) -> dict[str, Array]:
        """Count and show some points, and add the field of class codes. `read` gives the points."""
        is_blank, data = _blank_points(added), self.predictor.data
        tally.points += len(is_blank)
        if not (self.delivery or self._table or shown is not None or is_blank.any()):
            return added
        cloud = read()
        if is_blank.any():
            tally.count_unlabelled(
                cloud, is_blank, data.coding if isinstance(data, CloudData) else None
            )
        if shown is not None:
            self._show(source, cloud, added, shown)
        if self.objects and self._table and len(is_blank):
            scales = data.scales if isinstance(data, ScanData) else Scales(None, None)
            frame = self._frame_of(source, cloud)
            self.objects.measure(source, added["instance"], cloud.points, frame, scales)
        if self.delivery is None:
            return added
        field = self.delivery.field
        as_spelled = next((name for name in cloud.fields if is_same_field(name, field)), field)
        values = self.delivery.new_values(self.delivery.old_values(source, cloud), added, tally)
        return added | {as_spelled: values}

    def _frame_of(self, source: Path, cloud: Cloud) -> Frame:
        data = self.predictor.data
        if isinstance(data, ScanData):
            return data.reader.frame_of(source, cloud)
        return Frame(cloud.metres)

    def _show(
        self, source: Path, cloud: Cloud, added: Mapping[str, Array], shown: ShownPoints
    ) -> None:
        data, frame = self.predictor.data, self._frame_of(source, cloud)
        if frame.is_curved:  # all pieces of all files go on one map
            frame = self._maps.setdefault((frame.crs, frame.is_swapped), frame)
        shown.axes, objects = axis_names(frame), None
        if self.objects:
            truth, true = true_classes_and_objects(cloud, data, self.objects.decoder)
            objects = np.column_stack([added["instance"], true])
        else:
            truth = true_classes(cloud, data, self.decoder.names)
        shown.add(frame.points(cloud.points), added["prediction"], truth, objects)


def _blank_points(added: Mapping[str, Array]) -> Array:
    """Mark the points without a prediction: their class is -1, or else all their values are NaN."""
    if "prediction" in added and added["prediction"].dtype.kind == "i":
        return np.asarray(added["prediction"] == -1)
    floats = [np.isnan(values) for values in added.values() if values.dtype.kind == "f"]
    count = max(map(len, added.values()), default=0)
    return np.asarray(np.all(floats, axis=0)) if floats else np.zeros(count, bool)


def _cloud_of_rows(las: LasFile, rows: Array) -> Cloud:
    with collecting():
        return cloud_of(las, rows, crs_of(las))


def _read_again(las: LasFile, read: ReadPieces) -> Iterator[Array]:
    pieces = row_pieces(las, "Writing", read)
    while True:
        with reading(las.path), collecting():
            rows = next(pieces, None)
        if rows is None:
            return
        yield rows


def _added_names(decoders: Decoders) -> list[str]:
    """List the fields that will be added. For a user's decoder only real outputs could tell."""
    ours = (ClassDecoder, ValueDecoder, ObjectDecoder, OffsetDecoder)
    if any(type(own) not in ours for own in decoders.each.values()):
        return []
    decoded = decoders.decode({h: torch.zeros(1, len(d.names)) for h, d in decoders.each.items()})
    fields = decoders.point_fields(Prediction({k: rows.numpy() for k, rows in decoded.items()}))
    return [*fields, *["instance"] * isinstance(decoders.main, ObjectDecoder)]


def _cloud_of(samples: Sequence[Sample]) -> Cloud:
    """For a kind of data that reads files into samples, and not into clouds."""
    numbers = np.repeat(np.arange(len(samples), dtype=np.int32), [len(s.points) for s in samples])
    points = np.concatenate([sample.points for sample in samples])
    more_axes = {f"axis{axis}": points[:, axis] for axis in range(3, points.shape[1])}
    return Cloud(points[:, :3], more_axes | {"sample": numbers})
