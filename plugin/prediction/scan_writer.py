"""Writing one scan again, with its predictions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from sparselight.datamodules import Cloud, DataError, Sample
from sparselight.datamodules.errors import note
from sparselight.datamodules.features import distinct_names, find_field, is_same_field
from sparselight.datamodules.formats.clouds import check_cloud, check_target, write_with_fields
from sparselight.datamodules.formats.guards import reading
from sparselight.datamodules.formats.las import cloud_of, row_pieces
from sparselight.datamodules.formats.las_header import LasFile, open_las
from sparselight.datamodules.formats.las_writing import LAS_SUFFIXES, Piece, write_pieces
from sparselight.datamodules.formats.remarks import collecting
from sparselight.datamodules.labels import label_fields
from sparselight.datamodules.samples import Array
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.scans.survey import Survey

from ..utils.errors import ConfigError
from ..utils.files import writing
from .decoders import ClassDecoder, Decoder, Prediction, ValueDecoder
from .delivery import Delivery
from .predictor import Predictor
from .shown import ShownPoints
from .streaming import PointResults


class ScanWriter:
    """LAS and LAZ go to LAS or LAZ a piece at a time. Any other scan is held whole.

    Args:
        neighbours: the files that may lend each other their margins.
    """

    def __init__(
        self, predictor: Predictor, delivery: Delivery | None, neighbours: Sequence[Path]
    ) -> None:
        assert predictor.decoder is not None
        self.predictor, self.decoder, self.delivery = predictor, predictor.decoder, delivery
        self._legends = delivery.legends if delivery else {}
        self._names = _added_names(self.decoder) + ([delivery.field] if delivery else [])
        self._survey = None
        data = predictor.data
        # A user's own way to make an input must not be passed by.
        if isinstance(data, ScanData) and type(data).input_from_file is ScanData.input_from_file:
            self._survey = Survey(data, neighbours)

    def check(self, source: Path, target: Path) -> None:
        """Refuse what the source's header shows."""
        check_target(target, source, self._names, self._legends)

    def write(
        self, source: Path, target: Path, table: Path | None, shown: ShownPoints | None
    ) -> Path:
        """Gives the file that was written.

        Args:
            table: takes the scan if the target's format cannot hold it.
            shown: gets points for a picture.
        """
        is_las = target.suffix.lower() in LAS_SUFFIXES
        if is_las and self._survey is not None and self._survey.data.streams(source):
            self._write_in_pieces(self._survey, source, target, shown)
            return target
        given = self.predictor.data.input_from_file(source)
        cloud = given.cloud or _cloud_of(given.samples)
        try:
            check_cloud(target, source, cloud, self._names)
        except (ConfigError, DataError) as error:
            if table is None:
                raise
            note(f"{error}. Writing {table}")
            target = table
        if self.delivery:
            self.delivery.old_values(source, cloud)  # refuses before the work
        ((_, prediction),) = self.predictor.stream([given])
        added = self._completed(source, cloud, self.decoder.point_fields(prediction), shown)
        write_with_fields(target, source, cloud, added, self._legends)
        return target

    def _write_in_pieces(
        self, survey: Survey, source: Path, target: Path, shown: ShownPoints | None
    ) -> None:
        state = _state_of(source)
        with reading(source), collecting():  # its remarks are made when its points are read
            las = open_las(source)
        results = PointResults(self.predictor, source, las.point_count, *survey.tiles(source))

        def pieces() -> Iterator[Piece]:
            start = 0
            for rows in _read_again(las):
                added = results.fields(start, start + len(rows))
                start += len(rows)
                if self.delivery or shown is not None:
                    with collecting():
                        cloud = cloud_of(las, rows, None)
                    added = self._completed(source, cloud, added, shown)
                yield Piece(rows, added)
            if _state_of(source) != state:
                raise DataError(f"{source} changed while it was being predicted")

        with writing(target, overwrite=True) as file:
            write_pieces(file, target, las, pieces(), self._legends)

    def _completed(
        self, source: Path, cloud: Cloud, added: dict[str, Array], shown: ShownPoints | None
    ) -> dict[str, Array]:
        """With the delivery's field."""
        if shown is not None:
            shown.add(cloud.points, added["prediction"], self._truth(cloud))
        if self.delivery is None:
            return added
        field = self.delivery.field
        as_spelled = next((name for name in cloud.fields if is_same_field(name, field)), field)
        values = self.delivery.new_values(self.delivery.old_values(source, cloud), added)
        return added | {as_spelled: values}

    def _truth(self, cloud: Cloud) -> Array:
        """The classes that the scan has already, with -1 for none."""
        data = self.predictor.data
        label = getattr(data, "label", None)
        values = find_field(cloud, [str(label)] if label else label_fields(cloud))
        if values is None:
            return np.full(len(cloud.points), -1)
        number_of = {name: number for number, name in enumerate(self.decoder.names)}
        class_of: Mapping[str, str] = getattr(data, "label_map", None) or {n: n for n in number_of}
        names, places = distinct_names(values)
        return np.array([number_of.get(class_of.get(name, ""), -1) for name in names], int)[places]


def _read_again(las: LasFile) -> Iterator[Array]:
    pieces = row_pieces(las, "Writing")
    while True:
        with reading(las.path), collecting():
            rows = next(pieces, None)
        if rows is None:
            return
        yield rows


def _state_of(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns


def _added_names(decoder: Decoder) -> list[str]:
    """Empty for a user's decoder, as only the network's outputs tell what that is given."""
    if type(decoder) not in (ClassDecoder, ValueDecoder):
        return []
    decoded = decoder.decode(torch.zeros(1, len(decoder.names)))
    return list(decoder.point_fields(Prediction({k: rows.numpy() for k, rows in decoded.items()})))


def _cloud_of(samples: Sequence[Sample]) -> Cloud:
    """For a kind of data that reads files into samples, and not into clouds."""
    numbers = np.repeat(np.arange(len(samples), dtype=np.int32), [len(s.points) for s in samples])
    points = np.concatenate([sample.points for sample in samples])
    more_axes = {f"axis{axis}": points[:, axis] for axis in range(3, points.shape[1])}
    return Cloud(points[:, :3], more_axes | {"sample": numbers})
