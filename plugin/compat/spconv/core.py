"""spconv's sparse tensor."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from ..checks import FailedCheck, FailedTypeCheck
from .enums import Activation, ConvAlgo
from .indice_data import IndiceData, Side
from .indices import Indices
from .missing import refusing_other_names
from .sites import Sites

__all__ = ["Activation", "ConvAlgo", "IndiceData", "SparseConvTensor", "expand_nd"]
__getattr__ = refusing_other_names(__name__, __all__)

PerAxis = int | Sequence[int]


class SparseConvTensor:
    """Features on the active sites of a batch of grids.

    Every attribute may be assigned, and `indices` edited in place. The indices are checked when a
    layer first needs them: rows may repeat, but must lie within `batch_size`, and at most one past
    the end of `spatial_shape`.
    Tensors that are made from one index tensor share their kernel maps.

    Args:
        features: `[N, C]`.
        indices: `[N, 1 + D]` int32, the sample index first.
        spatial_shape: the grid's size along each of the `D` axes.
        batch_size: the number of samples.
        indice_dict: what earlier layers left under their `indice_key`.
        grid, voxel_num, force_algo: kept for models to read; they have no effect.
        benchmark, enable_timer, permanent_thrust_allocator: accepted; nothing is timed or reserved.

    >>> x = SparseConvTensor(torch.tensor([[5.0]]), torch.tensor([[0, 2]]).int(), [4], 1)
    >>> x.dense()
    tensor([[[0., 0., 5., 0.]]])
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[int],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self.spatial_shape = [int(size) for size in spatial_shape]
        _check_features(features)
        if indices.dtype != torch.int32:
            raise FailedTypeCheck(f"indices must be int32, got {indices.dtype}")
        if indices.shape[1:] != (1 + len(self.spatial_shape),):
            raise FailedCheck(
                f"spatial_shape={self.spatial_shape} needs indices of shape "
                f"[N, {1 + len(self.spatial_shape)}], got {list(indices.shape)}"
            )
        if batch_size < 1:
            raise FailedCheck(f"batch_size must be at least 1, got {batch_size}")
        self._features = features  # models assign this name too
        self._indices = Indices.of(indices)
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid: Tensor | None = torch.empty(0) if grid is None else grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.force_algo = force_algo
        # Models copy these from one tensor to the next.
        self.benchmark_record: dict[str, Any] = {}
        self.thrust_allocator = self.int8_scale = self._timer = None

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """Keep the sites of a dense tensor at which any channel is not zero.

        Args:
            x: `[batch_size, *spatial_shape, C]`, with the channels last.
        """
        is_active = (x != 0).any(-1)
        return cls(x[is_active], is_active.nonzero().int().contiguous(), x.shape[1:-1], len(x))

    @property
    def features(self) -> Tensor:
        """`[N, C]`, a row for each row of `indices`."""
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def indices(self) -> Tensor:
        """`[N, 1 + D]` int32, the sample index first."""
        return self._indices.tensor

    @indices.setter
    def indices(self, indices: Tensor) -> None:
        self._indices = Indices.of(indices)

    @property
    def spatial_size(self) -> int:
        """The number of cells in one sample's grid."""
        return math.prod(map(int, self.spatial_shape))

    @property
    def sparity(self) -> float:
        """The share of all cells that are active, in spconv's spelling."""
        return len(self.indices) / (self.spatial_size * self.batch_size)

    @property
    def is_quantized(self) -> bool:
        """Whether the features are quantised, which no layer here accepts."""
        return self._features.is_quantized

    def shadow_copy(self) -> "SparseConvTensor":
        """Another tensor with the same features, indices and `indice_dict`, none of them copied."""
        copy = object.__new__(SparseConvTensor)
        copy.__dict__.update(self.__dict__)
        copy.spatial_shape = [int(size) for size in self.spatial_shape]
        return copy

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor with other features on the same indices.

        Args:
            feature: `[N, C']`.
        """
        _check_features(feature)
        copy = self.shadow_copy()
        copy._features = feature
        return copy

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """A tensor with some of the rows, and with an empty `indice_dict`.

        Args:
            valid_indices: the numbers of the rows to keep, or a mask of them.
        """
        selected = self.replace_feature(self._features[valid_indices])
        selected.indices = self.indices[valid_indices]
        selected.indice_dict = {}
        return selected

    def find_indice_pair(self, key: Any) -> IndiceData | None:
        """What a layer left in `indice_dict`, or None.

        Args:
            key: that layer's `indice_key`.
        """
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """Write the features into a grid of zeros. Of rows that share a site, one is kept.

        Args:
            channels_first: give `[batch_size, C, *spatial_shape]`. Otherwise `C` comes last.
        """
        _, sites, shape = side_of(self)
        if sites.lookup is not None:
            raise FailedCheck(
                f"an index equals its size in spatial_shape={shape}, so it has no place in a dense "
                "grid; the shape must be one more than the largest index"
            )
        features, where = self._features, sites.row_coords().unbind(1)
        samples, channels = int(self.batch_size), features.shape[1]
        if channels_first:
            grid = features.new_zeros(samples, channels, *shape)
            grid.movedim(1, -1)[where] = features
            return grid
        return features.new_zeros(samples, *shape, channels).index_put_(where, features)

    def minus(self) -> "SparseConvTensor":
        """The tensor with its features negated."""
        return self.replace_feature(-self._features)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        """Add features, or a tensor on the same indices."""
        if isinstance(other, SparseConvTensor):
            check_same_rows([self, other])
            return self.replace_feature(self._features + other._features)
        if isinstance(other, Tensor):
            return self.replace_feature(self._features + other)
        return NotImplemented

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"


def expand_nd(ndim: int, val: PerAxis) -> list[int]:
    """A list with a number for each axis.

    Args:
        ndim: the number of axes.
        val: one number for all of them, or one for each.
    """
    return list(ops.per_axis("val", val, ndim, least=-1))


def side_of(x: SparseConvTensor) -> Side:
    """The indices of `x`, and the sites that they describe now."""
    if not isinstance(x, SparseConvTensor):
        raise FailedTypeCheck(f"expected a SparseConvTensor, got {type(x).__name__}")
    shape = [int(size) for size in x.spatial_shape]
    sites = x._indices.sites(tuple(shape), int(x.batch_size), x.features.device)
    if x.features.shape[0] != sites.row_count:
        raise FailedCheck(f"got {len(x.features)} rows of features for {sites.row_count} indices")
    return Side(x._indices, sites, shape)


def new_side(output: ops.SparseTensor) -> Side:
    """The side of an operator's result that has sites of its own."""
    assert output.spatial_size is not None
    sites = Sites.of_output(output)
    return Side(Indices(sites), sites, list(output.spatial_size))


def layer_output(x: SparseConvTensor, features: Tensor, side: Side) -> SparseConvTensor:
    """What a layer makes of `x`. The keys that it adds must not reach other branches from `x`."""
    output = x.replace_feature(features)
    output._indices = side.indices
    output.spatial_shape = list(side.spatial_shape)
    output.indice_dict = dict(x.indice_dict)
    return output


def check_same_rows(tensors: Sequence[SparseConvTensor]) -> None:
    """Raise unless the tensors have the same sites in the same order."""
    check_same_grid(tensors)
    first = tensors[0]
    for x in tensors[1:]:
        if x._indices is not first._indices and not torch.equal(x.indices, first.indices):
            raise FailedCheck(
                "tensors with different indices cannot be combined row by row; "
                "functional.sparse_add adds them by coordinate"
            )


def check_same_grid(tensors: Sequence[SparseConvTensor]) -> None:
    """Raise unless there are tensors, all with one `batch_size` and `spatial_shape`."""
    grids = {(int(x.batch_size), *map(int, x.spatial_shape)) for x in tensors}
    if len(grids) != 1:
        raise FailedCheck(
            f"expected tensors with the same (batch_size, *spatial_shape), got {sorted(grids)}"
        )


def _check_features(features: Tensor) -> None:
    if features.ndim != 2:
        raise FailedCheck(f"features must have shape [N, C], got {list(features.shape)}")
