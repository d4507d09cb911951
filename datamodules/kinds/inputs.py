"""What a model is asked about: the samples of one file or array, without their targets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import Size

from ..core.errors import DataError
from ..core.samples import Array
from ..formats.cloud import Cloud
from ..formats.guards import reading
from ..formats.remarks import Remark, collecting, report
from ..formats.text import reading_text_as
from ..reading.frames import Frame


@dataclass(frozen=True)
class Input:
    """The samples of one file or array.

    Attributes:
        samples: ready for the kind's collate.
        keys: their names, where the data names them. By default they are numbered.
        cloud: the points that the samples were made from, if they came from one cloud.
        rows: for each sample, which points of that cloud it has; -1 for those in a tile's margin.
        frame: which took a scan's cloud to the samples' level and upright coordinates.
    """

    samples: Sequence[Any]
    keys: Sequence[str] | None = None
    cloud: Cloud | None = None
    rows: Sequence[Array] | None = None
    frame: Frame | None = None


class InputRemarks:
    """Prints what readers say of a model's input: counts for each file, and a statement once."""

    def __init__(self, text_encoding: str | None) -> None:
        self._text_encoding, self._said = text_encoding, set[Remark]()

    @contextmanager
    def reading(self, path: Path) -> Iterator[list[Remark]]:
        with reading(path), reading_text_as(self._text_encoding), collecting() as remarks:
            yield remarks
        report([(path, [remark for remark in remarks if remark not in self._said])])
        self._said.update((words, count) for words, count in remarks if count == 0)


class InputShape(NamedTuple):
    """What a network must know of its input to be built."""

    in_channels: int
    dim: int
    spatial_size: Size | None


def shape_of(inputs: SparseTensor | Tensor) -> InputShape:
    if isinstance(inputs, SparseTensor):
        return InputShape(inputs.features.shape[1], inputs.dim, inputs.spatial_size)
    return InputShape(inputs.shape[1], max(inputs.dim() - 2, 1), tuple(inputs.shape[2:]) or None)


def as_array(values: Any) -> Array:
    return np.asarray(values.detach().cpu() if isinstance(values, Tensor) else values)


def as_points(values: Any) -> Array:
    """`[n, D]` float64 from an array, a tensor or nested lists."""
    try:
        points = as_array(values).astype(np.float64)
    except (ValueError, TypeError) as error:
        raise DataError(f"expected points of shape [n, axes]: {error}") from error
    if points.ndim != 2:
        raise DataError(f"expected points of shape [n, axes], got {list(points.shape)}")
    return points
