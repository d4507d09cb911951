"""What a `Predictor` does to one array of points before the network, as part of a graph."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from sparselight.datamodules import DataKind, StrokeEncoder, VoxelEncoder
from sparselight.datamodules.kinds.cloud_data import CloudData
from sparselight.datamodules.kinds.shapes import ShapeData
from sparselight.datamodules.reading.features import is_of_returns
from sparselight.datamodules.transforms.points import always_applies
from sparselight.ops import SparseTensor
from sparselight.ops.core.traced.keys import bounds, true_rows

from .encoders import POINT_ENCODERS, draw_strokes
from .errors import ExportError
from .fields import Fields, is_finite
from .probes import random_walks


class Prepared(NamedTuple):
    x: SparseTensor
    point_sites: Tensor  # the row of each usable point's site
    is_usable: Tensor  # for each point: whether it is finite, and has the features that it needs
    is_seen: Tensor | None = None  # for each usable point: whether training saw its categories


class Preparation(Protocol):
    """For one kind of data. `inputs` are the names of the graph's inputs."""

    inputs: Sequence[str]

    def prepare(self, *inputs: Tensor) -> Prepared: ...

    def metadata(self) -> dict[str, Any]:
        """What a caller must know to make the inputs."""

    def random_inputs(self, generator: np.random.Generator) -> tuple[Tensor, ...]: ...

    def predictor_arguments(self, *inputs: Tensor) -> dict[str, Any]:
        """The same inputs, as a `Predictor` takes them."""


def preparation_of(data: DataKind, dim: int) -> Preparation:
    """Or raise an `ExportError` that names the part which a graph cannot hold."""
    encoder = type(data.encoder)
    if fixed := next(filter(always_applies, data.transforms), None):
        obstacle = f"the transform {type(fixed).__name__}"
    elif type(data.encoder) is StrokeEncoder:
        return _Drawings(data.encoder)
    elif data.encoder is not None and encoder not in POINT_ENCODERS:
        obstacle = f"the encoder {encoder.__name__}"
    elif not isinstance(data, CloudData):
        obstacle = f"data={data.kind_name}"
    else:
        return _Clouds(data, dim)
    raise ExportError(
        f"cannot put {obstacle} inside the graph: prepare covers strokes, shapes and scans with "
        "sparselight's own encoders. Without it the graph takes coords and features"
    )


class _Drawings:
    inputs: Sequence[str] = ("points", "strokes")

    def __init__(self, encoder: StrokeEncoder) -> None:
        self._encoder = encoder

    def prepare(self, *inputs: Tensor) -> Prepared:
        is_usable = is_finite(inputs[0])
        return Prepared(*draw_strokes(self._encoder, *_usable(is_usable, *inputs)), is_usable)

    def metadata(self) -> dict[str, Any]:
        return {}

    def random_inputs(self, generator: np.random.Generator) -> tuple[Tensor, ...]:
        strokes = np.sort(generator.integers(3, size=generator.integers(10, 30)))
        return torch.tensor(generator.normal(size=(len(strokes), 2))), torch.tensor(strokes)

    def predictor_arguments(self, *inputs: Tensor) -> dict[str, Any]:
        points, strokes = inputs
        return {"strokes": points.split(strokes.unique_consecutive(return_counts=True)[1].tolist())}


class _Clouds:
    def __init__(self, data: CloudData, dim: int) -> None:
        self._data, self._dim = data, dim
        self._fields = Fields(data.coding, data.any_sensor, data.coding.seen, dim)
        self.inputs: Sequence[str] = ("points", "fields") if self._fields.names else ("points",)

    def prepare(self, *inputs: Tensor) -> Prepared:
        points, encoder = inputs[0], self._data.encoder
        values = self._fields.values(points, inputs[1] if self._fields.names else None)
        is_usable = is_finite(points) & self._fields.are_usable(values)
        points, values = _usable(is_usable, points, values)
        if isinstance(self._data, ShapeData):  # it keeps a shape in float32, from its own corner
            points = (points - bounds(points, math.inf)[0]).float().double()
        encode = POINT_ENCODERS[type(encoder)]
        is_seen = self._fields.is_seen(values) if self._fields.codes else None
        return Prepared(*encode(encoder, points, self._fields.features(values)), is_usable, is_seen)

    def metadata(self) -> dict[str, Any]:
        return {"fields": self._fields.names, "categories": self._fields.codes}

    def random_inputs(self, generator: np.random.Generator) -> tuple[Tensor, ...]:
        encoder, coding = self._data.encoder, self._data.coding
        cells = random_walks(generator, self._dim)
        side = encoder.voxel_size if isinstance(encoder, VoxelEncoder) else 1
        points = (cells + generator.random(cells.shape)) * np.asarray(side)
        columns = []
        for name in self._fields.names:
            if name in self._fields.codes:
                columns.append(generator.choice(self._fields.seen_codes[name], len(points)))
            elif is_of_returns(name):
                columns.append(generator.integers(1, 4, len(points)))
            else:
                place = coding.names.index(name)
                columns.append(generator.normal(coding.mean[place], coding.std[place], len(points)))
        arrays = [points, np.column_stack(columns)] if columns else [points]
        return tuple(torch.tensor(array, dtype=torch.float64) for array in arrays)

    def predictor_arguments(self, *inputs: Tensor) -> dict[str, Any]:
        fields = {
            name: inputs[1][:, place].numpy() for place, name in enumerate(self._fields.names)
        }
        for name, codes in self._fields.codes.items():
            text_of = {code: text for text, code in codes.items()}
            if name in fields:
                fields[name] = np.array([text_of[code] for code in fields[name].tolist()])
        return {"input": inputs[0].numpy(), "fields": fields}


def _usable(is_usable: Tensor, *matrices: Tensor) -> list[Tensor]:
    rows = true_rows(is_usable)
    return [matrix.index_select(0, rows) for matrix in matrices]
