"""The file that `predict objects=PATH` writes: a row for each object, as CSV or GeoJSON."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.core.spool import Spool
from sparselight.datamodules.formats.guards import broken
from sparselight.datamodules.reading.frames import Frame, Located
from sparselight.datamodules.reading.globes import to_wgs84
from sparselight.datamodules.reading.scales import Scales
from sparselight.datamodules.scans.survey import Gather

from ...utils.errors import ConfigError
from ...utils.files import csv_line
from ..objects.decoders import ObjectDecoder
from ..objects.numbering import Found
from ..objects.shapes import COLUMNS, Shapes, signed_areas

_ROWS_AT_A_TIME = 5000
_SENT_BYTES = 2**19  # from one process to the others
_MARGIN = 0.02  # of a cell, around an outline, so that even a single point's has an area
_DEGREE_DIGITS = 8  # about a millimetre


class ObjectTable:
    """Collects the rows on the disk, until all scans are written."""

    def __init__(self, path: Path, decoder: ObjectDecoder) -> None:
        if path.suffix.lower() not in (".csv", ".geojson"):
            raise ConfigError(f"objects must be a .csv or a .geojson file, got {path}")
        self.path, self._decoder, self._rows = path, decoder, Spool()
        self._is_map = path.suffix.lower() == ".geojson"

    def check(self, source: Path, located: Located) -> None:
        """Refuse a scan whose objects a map could not place."""
        if self._is_map and located.place is None:
            cause = "its CRS does not say" if located.frame.crs else "it has no CRS to say"
            raise broken(
                source,
                f"{cause} where on Earth it lies, which {self.path.name} needs. Name one for files "
                "that have none, as in data.crs=EPSG:32611, or write the objects as .csv",
            )

    def add(self, files: Mapping[Path, Shapes], found: Found, frame: Frame, scales: Scales) -> None:
        """Add the objects of one file, or of files that adjoin."""
        shapes, names = Shapes.joined(list(files.values())), np.array(list(map(str, files)), object)
        most, homes = np.zeros(len(shapes.numbers)), np.zeros(len(shapes.numbers), int)
        for place, own in enumerate(files.values()):
            rows = shapes.numbers.searchsorted(own.numbers)
            homes[rows[own.sums[:, 0] > most[rows]]] = place
            most[rows] = np.maximum(most[rows], own.sums[:, 0])
        for start in range(0, len(shapes.numbers), _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            table = shapes.select(part).table(found, self._decoder.names, frame, scales)
            cells = zip(*starmap(_plain, table.items()), names[homes[part]], strict=True)
            lines = (f"{csv_line(row)}\n" for row in cells)
            if self._is_map:
                margin = _MARGIN * self._decoder.settings.cell[0]
                rings = _rings(shapes.select(part).outlines(frame, scales, margin), frame)
                lines = (_feature(*pair) for pair in zip(cells, rings, strict=True))
            self._rows.append("".join(lines).encode(errors="replace"))

    def pieces(self, gather: Gather, rank: int) -> Iterator[bytes]:
        """Give the rows of all processes. Each of them must read this to its end."""
        for sender, size in enumerate(gather(self._rows.size)):
            for start in range(0, size, _SENT_BYTES):
                own = self._rows.spans([(start, start + _SENT_BYTES)]) if sender == rank else b""
                yield gather(own.decode("latin-1"))[sender].encode("latin-1")

    def write(self, file: BinaryIO, pieces: Iterator[bytes]) -> None:
        if self._is_map:
            file.write(b'{"type": "FeatureCollection", "features": [')
            file.write(next(pieces, b"").removeprefix(b","))
        else:
            file.write(f"{csv_line([*COLUMNS, 'file'])}\n".encode())
        file.writelines(pieces)
        file.write(b"\n]}\n" * self._is_map)


def _plain(name: str, column: Array) -> list[Any]:
    """Round away the noise of arithmetic. A coordinate keeps a millimetre, also in degrees."""
    values: list[Any] = column.tolist()
    if column.dtype.kind != "f":
        return values
    digits = 12 if name[0] in "xyz" else 6
    return [float(f"{round(value, 9):.{digits}g}") for value in values]


def _rings(outlines: Array, frame: Frame) -> list[Any]:
    """Close each outline, in longitude and latitude and against the clock, as GeoJSON has them."""
    assert frame.crs is not None
    x, y, z = outlines.reshape(-1, 3).T
    degrees = to_wgs84(frame.crs, *((y, x) if frame.is_swapped else (x, y)), z)
    rings = np.stack(degrees, axis=1).reshape(len(outlines), -1, 2)
    rings[..., 0] = np.unwrap(rings[..., 0], period=360)  # an object on the antimeridian
    is_clockwise = signed_areas(rings) < 0
    rings[is_clockwise] = rings[is_clockwise, ::-1]
    return list(np.hstack([rings, rings[:, :1]]).round(_DEGREE_DIGITS).tolist())


def _feature(cells: Sequence[Any], ring: list[Any]) -> str:
    properties = dict(zip([*COLUMNS, "file"], cells, strict=True))
    geometry = {"type": "Polygon", "coordinates": [ring]}
    feature = {"type": "Feature", "id": cells[0], "properties": properties, "geometry": geometry}
    return f",\n{json.dumps(feature)}"
