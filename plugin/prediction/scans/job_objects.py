"""The objects of one `predict` job: their numbers, which no two share, and their table."""

from pathlib import Path

import numpy as np

from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.core.spool import Spool
from sparselight.datamodules.reading.frames import Frame
from sparselight.datamodules.reading.scales import Scales

from ...utils.errors import ConfigError
from ..objects.decoders import ObjectDecoder
from ..objects.numbering import Found, Numbering
from ..objects.shapes import Shapes
from .object_table import ObjectTable

_MOST_PIECES = 8  # of a file, whose shapes wait to be joined
_LARGEST_NUMBER = 2**32 - 1


class JobObjects:
    """Goes through the job a group at a time. A group is one file, or all files that adjoin.

    All of a group's files are predicted before any is written, since an object may reach into the
    next. Processes take numbers in turn, so they need not wait for each other.

    Attributes:
        numbering, scratch: of the present group. Its files' results share that one scratch file.
        count: the objects that this process has written.
    """

    def __init__(
        self, decoder: ObjectDecoder, table: ObjectTable | None, rank: int, size: int
    ) -> None:
        self.decoder, self.table, self.count = decoder, table, 0
        self._next, self._step = rank + 1, size
        self.begin_group()

    def begin_group(self) -> None:
        self.numbering, self.scratch = Numbering(self.decoder), Spool()
        self._found: Found | None = None
        self._pieces: dict[Path, list[Shapes]] = {}
        self._written: dict[Path, Shapes] = {}
        self._frame: tuple[Frame, Scales] | None = None

    def number_group(self) -> None:
        """Find the objects, once all of the group's tiles are in `numbering`."""
        self._take(self.numbering.finish(self._next, self._step))

    def renumber(self, instances: Array, found: Found) -> Array:
        """Give the job's numbers to the objects of a whole scan, which has them from 1."""
        numbers = self._next + self._step * (found.numbers - 1)
        self._take(found._replace(numbers=numbers))
        return np.append(0, numbers)[instances]

    def measure(
        self, file: Path, instances: Array, written: Array, frame: Frame, scales: Scales
    ) -> None:
        """Add a piece of a file to its objects' shapes. A group keeps the first `frame`."""
        self._frame = self._frame or (frame, scales)
        pieces = self._pieces.setdefault(file, [])
        pieces.append(Shapes.of(instances, written, *self._frame))
        if len(pieces) > _MOST_PIECES:
            pieces[:] = [Shapes.joined(pieces)]

    def keep(self, file: Path) -> None:
        """Let a file's points count, now that it is written."""
        if file in self._pieces:
            self._written[file] = Shapes.joined(self._pieces.pop(file))

    def end_group(self, has_output: bool) -> None:
        if has_output and self._found is not None:
            self.count += len(self._found.numbers)
            if self.table and self._frame and self._written:
                self.table.add(self._written, self._found, *self._frame)
        self.begin_group()

    def _take(self, found: Found) -> None:
        self._found = found
        self._next += self._step * len(found.numbers)
        if self._next - self._step > _LARGEST_NUMBER:
            raise ConfigError(f"a job can number up to {_LARGEST_NUMBER:,} objects; divide it")
