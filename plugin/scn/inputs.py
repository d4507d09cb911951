"""Into and out of SparseConvNet's tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.coordinates import as_coords, group, measure
from sparselight.ops.dispatch import eager
from sparselight.ops.geometry import per_axis, whole_number
from sparselight.ops.selection import find_rows, take_rows
from sparselight.ops.sites import Sites
from sparselight.ops.tensor import check_features, on_sites, unpack
from sparselight.ops.voxels import reduce_rows

from ..nn import BatchBuilder
from ..nn.layer import check_input
from .tensor import Metadata, Module, PointMap, SparseConvNetTensor, unwrap, wrap

_MODES = ("first", "first", "last", "sum", "mean")


class InputLayer(Module):
    """Takes `[coords, features]` or `[coords, features, least batch size]`; samples come last.

    For points on one site, `mode` 0 assumes that there are none, 1 keeps the first, 2 keeps the
    last, 3 sums and 4 averages.
    """

    def __init__(self, dimension: int, spatial_size: Any, mode: int = 3) -> None:
        super().__init__()
        self.dimension = dimension
        self.spatial_size = torch.tensor(per_axis("spatial_size", spatial_size, dimension))
        self.mode = whole_number("mode", mode, 0, 4)

    @eager
    def forward(self, input: Sequence[Any]) -> SparseConvNetTensor:
        if not isinstance(input, Sequence) or len(input) not in (2, 3):
            raise TypeError("expected [coords, features] or [coords, features, batch_size]")
        points, features, least_samples = input[0], input[1], input[2] if len(input) == 3 else 0
        check_features(features)
        if points.shape not in [(len(features), self.dimension + extra) for extra in (0, 1)]:
            raise ValueError(
                f"expected {len(features)} rows of {self.dimension} coordinates, and then perhaps "
                f"the sample; got shape {list(points.shape)}"
            )
        if points.is_floating_point() and points.isfinite().all():
            points = points.long()
        if points.shape[1] == self.dimension:
            points = torch.nn.functional.pad(points, (0, 1))
        coords = as_coords(points.roll(1, 1).to(features.device))
        box, grid = measure(coords, self.spatial_size, None)
        if self.mode == 0:
            firsts = rows = torch.arange(len(coords), device=coords.device)
        else:
            firsts, groups = group(coords, box)
            firsts, by_appearance = firsts.sort()
            rows = by_appearance.argsort()[groups]
        samples = max(grid.batch_size, int(least_samples), 1)
        sites = Sites.of(coords[firsts], self.spatial_size, samples)
        x = on_sites(reduce_rows(features, rows, sites.count, _MODES[self.mode]), sites, None)
        if self.mode in (1, 2):
            numbers = torch.arange(len(rows), device=rows.device)
            kept = reduce_rows(numbers, rows, sites.count, _MODES[self.mode])
            rows = rows.where(kept[rows] == numbers, -1)
        return wrap(x, Metadata((sites,), PointMap(sites, rows)))


class OutputLayer(Module):
    """Each input point's features. In modes 1 and 2, a point that was not kept gets zeros."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        x, metadata = unwrap(input)
        if metadata.points is None or metadata.points.sites.grid.spatial_size != x.spatial_size:
            raise ValueError("expected a tensor that came from an InputLayer and has its size")
        features, sites, _ = unpack(x)
        if sites is not metadata.points.sites:
            features = take_rows(
                features, find_rows(sites, metadata.points.sites.coords.to(x.device))
            )
        return take_rows(features, metadata.points.rows.to(x.device))


class InputBatch(SparseConvNetTensor):
    """A batch that is built a few sites at a time, and is then a network's input as it is."""

    def __init__(self, dimension: int, spatial_size: Any) -> None:
        self._builder = BatchBuilder(dimension, spatial_size)
        self.dimension = dimension
        self.spatial_size = torch.tensor(self._builder.spatial_size)

    def add_sample(self) -> None:
        self._edit().add_sample()

    def set_location(self, location: Any, vector: Any, overwrite: bool = False) -> None:
        self.set_locations(
            torch.as_tensor(location)[None], torch.as_tensor(vector)[None], overwrite
        )

    def set_locations(self, locations: Any, vectors: Any, overwrite: bool = False) -> None:
        coords = torch.as_tensor(locations)
        has_samples = coords.dim() == 2 and coords.shape[1] == self.dimension + 1
        self._edit().set_sites(coords.roll(1, 1) if has_samples else coords, vectors, overwrite)

    def add_sample_from_tensor(self, tensor: Tensor, offset: Any, threshold: float = 0) -> None:
        """`tensor` has its channels last."""
        self._edit().add_dense_sample(tensor.movedim(-1, 0), offset, threshold)

    def precompute_metadata(self, size: int) -> None:
        """Kernel maps take too little time to be worth moving; this only gathers the sites."""
        whole_number("size", size, 2, 3)
        self.batch_size()

    def __getattr__(self, name: str) -> Any:
        if name not in ("features", "metadata"):
            raise AttributeError(f"InputBatch has no attribute {name!r}")
        built = wrap(self._builder.build())
        vars(self).setdefault("features", built.features)
        vars(self).setdefault("metadata", built.metadata)
        return vars(self)[name]

    def _edit(self) -> BatchBuilder:
        vars(self).pop("features", None)
        vars(self).pop("metadata", None)
        return self._builder


class SparseToDense(Module):
    def __init__(self, dimension: int, nPlanes: int) -> None:
        super().__init__()
        self.dimension, self.nPlanes = dimension, nPlanes

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        x, _ = unwrap(input)
        check_input(x.features, self.nPlanes)
        return x.to_dense()


class DenseToSparse(Module):
    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: Tensor) -> SparseConvNetTensor:
        return wrap(SparseTensor.from_dense(input))
