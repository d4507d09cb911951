"""The objects of an input that is held whole."""

from collections.abc import Mapping

import numpy as np

from sparselight.datamodules import DataError, Sample
from sparselight.datamodules.core.samples import Array, true_positions
from sparselight.datamodules.kinds.inputs import Input
from sparselight.datamodules.reading.frames import Frame
from sparselight.datamodules.reading.scales import Scales

from ..decoders import Prediction
from .decoders import ObjectDecoder
from .numbering import Found, number_scans
from .shapes import Shapes


def find_objects(
    decoder: ObjectDecoder, given: Input, arrays: Mapping[str, Array]
) -> tuple[dict[str, Array], Found]:
    """Give what `number_scans` does, for `arrays` with a row for each point of an input."""
    if not all(isinstance(sample, Sample) for sample in given.samples):
        raise DataError("objects are found from points; give a Sample or an array, not its sites")
    lengths = [len(sample.points) for sample in given.samples]
    places = given.rows if given.cloud is not None else None
    places = places or np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    keys = given.keys or range(len(lengths))  # the tiles of a scan share theirs
    scans: dict[object, list[tuple[Array, Array]]] = {}
    for key, sample, rows in zip(keys, given.samples, places, strict=True):
        own = np.flatnonzero(rows >= 0)
        scans.setdefault(key, []).append((rows[own], true_positions(sample)[own]))
    return number_scans(decoder, arrays, scans.values())


def with_objects(
    decoder: ObjectDecoder, given: Input, prediction: Prediction, data: object
) -> Prediction:
    """Add the `instances` and the table of objects to an input's prediction."""
    arrays, found = find_objects(decoder, given, prediction.arrays)
    points, frame, scales = located_points(given, data)
    shapes = Shapes.of(arrays["instances"], points, frame, scales)
    table = shapes.table(found, decoder.names, frame, scales)
    return Prediction({**prediction.arrays, **arrays}, table)


def located_points(given: Input, data: object) -> tuple[Array, Frame, Scales]:
    """Give an input's points as they were given, and what takes them to the data's units."""
    plain = Scales(None, None)
    if given.cloud is None or given.rows is None:
        return np.concatenate(list(map(true_positions, given.samples))), Frame(), plain
    return given.cloud.points, given.frame or Frame(), getattr(data, "scales", plain)
