"""Pooling over windows and over whole samples."""

from functools import partial

import torch
from torch import Tensor

from sparselight import ops
from sparselight.ops import SparseTensor

from ..placeholder import rows_in_groups
from .core import PerAxis, SparseConvTensor, side_of
from .enums import ConvAlgo
from .missing import refusing_other_names
from .modules import SparseModule
from .window_layer import WindowLayer

__all__ = [
    "SparseAvgPool",
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseMaxPool",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
]
__getattr__ = refusing_other_names(__name__, __all__)


class _Pool(WindowLayer):
    """A pool with an output site for every window that holds a site.

    Args:
        stride: None stands for `kernel_size`.
        subm: must be false.
    """

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis | None = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        if subm:
            raise NotImplementedError(
                "there is no pool with subm=True; use the pools of sparselight.ops with target="
            )
        stride = kernel_size if stride is None else stride
        super().__init__(
            ndim, kernel_size, stride, padding, dilation, indice_key, algo, record_voxel_count, name
        )
        self.subm = subm


class SparseMaxPool(_Pool):
    """Each window's maximum. As in spconv it is never below 0, and ties all get the gradient."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        source = side_of(input)
        x = source.sites.max_rows(input.features)
        pooled = ops.max_pool(x, *self._window(), floor_at_zero=True, gradient_to_ties=True)
        return self._resampled(input, source, pooled)


class SparseAvgPool(_Pool):
    """The mean of the rows in each window. Inactive cells do not count."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        source = side_of(input)
        pool = partial(
            ops.avg_pool,
            kernel_size=self.kernel_size,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
        )
        pooled = pool(source.sites.sum_rows(input.features))
        if source.sites.repeats is not None:
            # So far it is the mean over sites, each of which holds the sum of its rows.
            rows_per_site = pool(source.sites.sum_rows(torch.ones_like(input.features[:, :1])))
            pooled = pooled.with_features(pooled.features / rows_per_site.features)
        return self._resampled(input, source, pooled)


class SparseGlobalMaxPool(SparseModule):
    """The maximum of each sample, as a dense `[batch_size, C]`. An empty sample gives zeros."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        return ops.global_max_pool(_by_sample(input))


class SparseGlobalAvgPool(SparseModule):
    """The mean of each sample, as a dense `[batch_size, C]`. An empty sample gives zeros."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        return ops.global_avg_pool(_by_sample(input))


def _by_sample(x: SparseConvTensor) -> SparseTensor:
    """A tensor with a site for each row of `x`, in that row's sample."""
    sites = side_of(x).sites
    if sites.repeats is None:
        return sites.template.with_features(x.features)
    by_sample = rows_in_groups(sites.row_coords()[:, 0], sites.template.batch_size)
    return by_sample.with_features(x.features)


class _OfFixedAxes(_Pool):
    """The arguments of a pool whose class gives the number of axes."""

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            kernel_size,
            stride,
            padding,
            dilation,
            indice_key,
            algo=algo,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class SparseMaxPool1d(_OfFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over one axis."""

    ndim = 1


class SparseMaxPool2d(_OfFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over two axes."""

    ndim = 2


class SparseMaxPool3d(_OfFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over three axes."""

    ndim = 3


class SparseMaxPool4d(_OfFixedAxes, SparseMaxPool):
    """A `SparseMaxPool` over four axes."""

    ndim = 4


class SparseAvgPool1d(_OfFixedAxes, SparseAvgPool):
    """A `SparseAvgPool` over one axis."""

    ndim = 1


class SparseAvgPool2d(_OfFixedAxes, SparseAvgPool):
    """A `SparseAvgPool` over two axes."""

    ndim = 2


class SparseAvgPool3d(_OfFixedAxes, SparseAvgPool):
    """A `SparseAvgPool` over three axes."""

    ndim = 3
