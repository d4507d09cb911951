"""Into and out of SparseConvNet's tensors."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from sparselight.ops import SparseTensor, find_rows, take_rows
from sparselight.ops.common.geometry import per_axis, whole_number
from sparselight.ops.core.coordinates import as_coords, measure
from sparselight.ops.core.sites import Sites
from sparselight.ops.core.tensor import check_features, on_sites, unpack
from sparselight.ops.runtime.dispatch import eager
from sparselight.ops.voxels import reduce_rows

from ..nn import BatchBuilder
from ..nn.layer import check_input
from .tensor import Metadata, Module, PointMap, SparseConvNetTensor, unwrap, wrap


class InputLayer(Module):
    """Turns points with integer coordinates and features into a `SparseConvNetTensor`.

    The sites come in the order of their first points. `OutputLayer` returns to the points.

    Args:
        dimension: the number of spatial axes.
        spatial_size: the grid's size, as one number or one for each axis. A point outside it is
            an error.
        mode: what to do with several points on one site. 0 refuses them, 1 keeps the first,
            2 keeps the last, 3 sums them and 4 averages them.

    >>> from sparselight import scn
    >>> coords, features = torch.tensor([[3], [0], [3]]), torch.tensor([[1.0], [2.0], [5.0]])
    >>> x = scn.InputLayer(1, 4, mode=4)([coords, features])
    >>> x.get_spatial_locations().tolist(), x.features.tolist()
    ([[3, 0], [0, 0]], [[3.0], [2.0]])
    """

    _reduction_of_mode: ClassVar[tuple[str, ...]] = ("first", "first", "last", "sum", "mean")
    device: torch.device | None = None

    def __init__(self, dimension: int, spatial_size: Any, mode: int = 3) -> None:
        super().__init__()
        self.dimension = dimension
        self.spatial_size = torch.tensor(per_axis("spatial_size", spatial_size, dimension))
        self.mode = whole_number("mode", mode, 0, 4)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """As for any module. Given a device, the layer moves the features of its inputs there.

        Args:
            *args, **kwargs: those of `torch.nn.Module.to`.
        """
        device = args[0] if args else kwargs.get("device")
        if isinstance(device, str | int | torch.device):
            self.device = torch.device(device)
        return super().to(*args, **kwargs)

    @eager
    def forward(self, input: Any) -> SparseConvNetTensor:
        """Merge `P` points into `N` sites with `[N, C]` features.

        Args:
            input: `[coords, features]` or `[coords, features, batch_size]`. `coords` is
                `[P, dimension]` for one sample, or `[P, dimension + 1]` with the sample index
                last; fractions are cut off. `features` is `[P, C]`. The batch has at least
                `batch_size` samples. An `InputLayerInput` serves too.
        """
        if _count_parts(input) not in (2, 3):
            raise TypeError("expected [coords, features] or [coords, features, batch_size]")
        points, features = input[0], input[1]
        least_samples = input[2] if len(input) == 3 else 0
        check_features(features)
        features = features.to(self.device)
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
        grid = grid._replace(batch_size=max(grid.batch_size, int(least_samples), 1))
        if self.mode == 0:
            sites, rows = Sites.of(coords, *grid), torch.arange(len(coords), device=coords.device)
        else:
            sites, rows = Sites.merging(coords, box, grid, keep_order=True)
        reduction = self._reduction_of_mode[self.mode]
        x = on_sites(reduce_rows(features, rows, sites.count, reduction), sites, None)
        if self.mode in (1, 2):
            # Only the point that was kept gets its site's features back from OutputLayer.
            numbers = torch.arange(len(rows), device=rows.device)
            kept = reduce_rows(numbers, rows, sites.count, reduction)
            rows = rows.where(kept[rows] == numbers, -1)
        return wrap(x, Metadata((sites,), PointMap(sites, rows)))


class OutputLayer(Module):
    """Gives each point that went into `InputLayer` the features of its site.

    In modes 1 and 2, a point that was not kept gets zeros. So does one whose site is not active.

    Args:
        dimension: the number of spatial axes. It is stored, and has no effect.

    >>> from sparselight import scn
    >>> coords, features = torch.tensor([[3], [0], [3]]), torch.tensor([[1.0], [2.0], [5.0]])
    >>> scn.OutputLayer(1)(scn.InputLayer(1, 4)([coords, features])).flatten()
    tensor([6., 2., 6.])
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        """A dense `[P, C]` tensor, with its rows in the order of the points.

        Args:
            input: `[N, C]` features that derive from an `InputLayer` and have its spatial size.
        """
        x, metadata = unwrap(input)
        if metadata.points is None or metadata.points.sites.grid.spatial_size != x.spatial_size:
            raise ValueError("expected a tensor that came from an InputLayer and has its size")
        features, sites, _ = unpack(x)
        if sites is not metadata.points.sites:
            features = take_rows(features, find_rows(x, metadata.points.sites.coords.to(x.device)))
        return take_rows(features, metadata.points.rows.to(x.device))


class BLInputLayer(InputLayer):
    """As `InputLayer`, for samples that are padded to one length: batch by length.

    `prepare_BLInput` pads them, and `BLOutputLayer` returns to that layout.

    Args:
        dimension: the number of spatial axes.
        spatial_size: the grid's size, as one number or one for each axis.
        mode: what to do with several points on one site. 0 refuses them, 1 keeps the last,
            2 keeps the first, 3 sums them and 4 averages them. `InputLayer` has 1 and 2 the other
            way round, as in SparseConvNet.

    >>> from sparselight import scn
    >>> coords = torch.tensor([[[3], [0]], [[2], [-1]]])
    >>> scn.BLInputLayer(1, 4)([coords, torch.ones(2, 2, 1)]).get_spatial_locations().tolist()
    [[3, 0], [0, 0], [2, 1]]
    """

    _reduction_of_mode = ("first", "last", "first", "sum", "mean")

    @eager
    def forward(self, input: Any) -> SparseConvNetTensor:
        """Merge the points of `B` samples into `N` sites with `[N, C]` features.

        Args:
            input: `[coords, features]`, of shapes `[B, L, dimension]` and `[B, L, C]`. A point
                whose first coordinate is negative is padding.
        """
        if _count_parts(input) != 2:
            raise TypeError("expected [coords, features]")
        points, features = input[0], input[1]
        if features.dim() != 3 or points.shape != (*features.shape[:2], self.dimension):
            raise ValueError(
                f"expected coords [B, L, {self.dimension}] and features [B, L, C]; "
                f"got shapes {list(points.shape)} and {list(features.shape)}"
            )
        samples, length, _ = features.shape
        # Fractions are cut towards zero, so only -1 and below count as negative.
        is_point = ~(points[:, :, 0].float() <= -1)
        coords = torch.cat([points[is_point], is_point.nonzero()[:, :1]], 1)
        x = super().forward([coords, features[is_point.to(features.device)], samples])
        sites, rows, _ = x.metadata.points
        padded_rows = rows.new_full((samples * length,), -1)
        padded_rows[is_point.flatten().to(rows.device)] = rows
        x.metadata = replace(x.metadata, points=PointMap(sites, padded_rows, (samples, length)))
        return x


class BLOutputLayer(OutputLayer):
    """Gives each point that went into `BLInputLayer` the features of its site.

    Padding gets zeros. In modes 1 and 2, so does a point that was not kept.

    Args:
        dimension: the number of spatial axes. It is stored, and has no effect.

    >>> from sparselight import scn
    >>> x = scn.BLInputLayer(1, 4)([torch.tensor([[[3], [3], [-1]]]), torch.ones(1, 3, 1)])
    >>> scn.BLOutputLayer(1)(x).tolist()
    [[[2.0], [2.0], [0.0]]]
    """

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        """A dense `[B, L, C]` tensor.

        Args:
            input: `[N, C]` features that derive from a `BLInputLayer` and have its spatial size.
        """
        points = unwrap(input)[1].points
        if points is None or points.padded_shape is None:
            raise ValueError("expected a tensor that came from a BLInputLayer")
        per_point = super().forward(input)
        return per_point.view(*points.padded_shape, per_point.shape[1])


class InputBatch(SparseConvNetTensor):
    """A batch that is built a few sites at a time, and is then a network's input as it is.

    Its `[N, C]` features have their rows in the order in which the sites were first set.

    Args:
        dimension: the number of spatial axes.
        spatial_size: the grid's size, as one number or one for each axis.

    >>> from sparselight import scn
    >>> batch = scn.InputBatch(1, 3)
    >>> batch.add_sample()
    >>> batch.set_location([2], [5.0])
    >>> scn.SparseToDense(1, 1)(batch)
    tensor([[[0., 0., 5.]]])
    """

    def __init__(self, dimension: int, spatial_size: Any) -> None:
        self._builder = BatchBuilder(dimension, spatial_size)
        self.dimension = dimension
        self.spatial_size = torch.tensor(self._builder.spatial_size)

    def add_sample(self) -> None:
        """Start an empty sample, which the next sites join."""
        self._edit().add_sample()

    def set_location(self, location: Any, vector: Any, overwrite: bool = False) -> None:
        """Set the features of one site.

        Args:
            location: `[dimension]` integers, a site of the latest sample; or `[dimension + 1]`,
                with the sample index last.
            vector: `[C]`, its features.
            overwrite: replace the features of a site that is set already. Otherwise they stay.
        """
        self.set_locations(
            torch.as_tensor(location)[None], torch.as_tensor(vector)[None], overwrite
        )

    def set_locations(self, locations: Any, vectors: Any, overwrite: bool = False) -> None:
        """Set the features of several sites.

        Args:
            locations: `[n, dimension]` integers, sites of the latest sample; or
                `[n, dimension + 1]` with the sample index last, which adds samples as needed.
            vectors: `[n, C]`, their features.
            overwrite: replace the features of sites that are set already. Otherwise they stay.
        """
        coords = torch.as_tensor(locations)
        has_samples = coords.dim() == 2 and coords.shape[1] == self.dimension + 1
        self._edit().set_sites(coords.roll(1, 1) if has_samples else coords, vectors, overwrite)

    def add_sample_from_tensor(self, tensor: Tensor, offset: Any, threshold: float = 0) -> None:
        """Add a sample from a dense tensor. Cells that fall outside the grid are left out.

        Args:
            tensor: `[*size, C]`, with its channels last.
            offset: where its first cell lands, as one number or one for each axis.
            threshold: a cell becomes a site if the magnitude of any channel is above this.
        """
        self._edit().add_dense_sample(tensor.movedim(-1, 0), offset, threshold)

    def precompute_metadata(self, size: int) -> None:
        """Gather the sites now. Kernel maps are quick to build, so they wait until they are used.

        Args:
            size: the size of the network's pooling windows, 2 or 3. It is only checked.
        """
        whole_number("size", size, 2, 3)
        self.batch_size()

    # SparseConvNet's older spellings. Those that end in `_` skip the bounds check there.
    addSample = add_sample
    setLocation = setLocation_ = set_location_ = set_location
    setLocations = setLocations_ = set_locations_ = set_locations
    addSampleFromTensor = add_sample_from_tensor
    precomputeMetadata = precompute_metadata

    def __getattr__(self, name: str) -> Any:
        """Build `features` and `metadata` when they are first read after an edit."""
        if name not in ("features", "metadata"):
            raise AttributeError(f"InputBatch has no attribute {name!r}")
        built = wrap(self._builder.build())
        vars(self).setdefault("features", built.features)
        vars(self).setdefault("metadata", built.metadata)
        return vars(self)[name]

    def _edit(self) -> BatchBuilder:
        """The builder, after dropping what was built from it."""
        vars(self).pop("features", None)
        vars(self).pop("metadata", None)
        return self._builder


class SparseToDense(Module):
    """Writes a sparse tensor's features into a dense grid of zeros.

    Args:
        dimension: the number of spatial axes. It is stored, and has no effect.
        nPlanes: the number of channels that the input must have.

    >>> from sparselight import scn
    >>> x = scn.InputLayer(1, 3)([torch.tensor([[1]]), torch.tensor([[5.0]])])
    >>> scn.SparseToDense(1, 1)(x)
    tensor([[[0., 5., 0.]]])
    """

    def __init__(self, dimension: int, nPlanes: int) -> None:
        super().__init__()
        self.dimension, self.nPlanes = dimension, nPlanes

    @eager
    def forward(self, input: SparseConvNetTensor) -> Tensor:
        """A dense `[batch_size, nPlanes, *spatial_size]` tensor.

        Args:
            input: `[N, nPlanes]` features.
        """
        x, _ = unwrap(input)
        check_input(x.features, self.nPlanes)
        return x.to_dense()


class DenseToSparse(Module):
    """Keeps the sites of a dense tensor at which any channel is not zero.

    Args:
        dimension: the number of spatial axes. It is stored; the input's shape decides.

    >>> from sparselight import scn
    >>> scn.DenseToSparse(1)(torch.tensor([[[0.0, 5.0, 0.0]]])).get_spatial_locations()
    tensor([[1, 0]])
    """

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    @eager
    def forward(self, input: Tensor) -> SparseConvNetTensor:
        """A tensor with `[N, C]` features on sorted sites.

        Args:
            input: a dense `[batch, C, *spatial_size]` tensor.
        """
        return wrap(SparseTensor.from_dense(input))


def _count_parts(input: object) -> int:
    """The length of a list, or of a script's own class that acts as one; otherwise 0."""
    return len(input) if isinstance(input, Sized) and not isinstance(input, Tensor | Mapping) else 0
