"""Convolution and pooling with SparseConvNet's sizes and weight layout."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.convolution import convolve
from sparselight.ops.dispatch import backend_name, eager
from sparselight.ops.geometry import Geometry, format_size, per_axis, whole_number
from sparselight.ops.resampling import Route, route_down, route_in_place, route_up
from sparselight.ops.tensor import on_sites

from .counters import count
from .tensor import Metadata, Module, SparseConvNetTensor, unwrap, wrap


class Windowed(Module):
    up: ClassVar[bool] = False

    def __init__(self, dimension: int, size: Any, stride: Any) -> None:
        super().__init__()
        self.dimension = dimension
        self.geometry = Geometry.of(dimension, size, stride)

    def input_spatial_size(self, out_size: Any) -> Tensor:
        size = per_axis("out_size", out_size, self.dimension)
        return torch.tensor(self._coarse_size(size) if self.up else self.geometry.fine_size(size))

    def extra_repr(self) -> str:
        return f"size={self.geometry.kernel_size}, stride={self.geometry.stride}"

    def _coarse_size(self, fine: Any) -> tuple[int, ...]:
        self._check_axes(fine)
        coarse = self.geometry.coarse_size(fine)
        if min(coarse) < 1 or self.geometry.fine_size(coarse) != fine:
            raise ValueError(
                f"the windows do not fit the spatial size {format_size(fine)} exactly; "
                "input_spatial_size gives a size that fits"
            )
        return coarse

    def _earlier(self, x: SparseTensor, metadata: Metadata) -> tuple[SparseTensor, Metadata]:
        """The sites that the batch had at the size which this layer returns to."""
        self._check_axes(x.spatial_size)
        metadata = metadata.at(self.geometry.fine_size(x.spatial_size or ()), x.device)
        sites = metadata.ancestors[-1]
        return on_sites(x.features.new_empty(sites.count, 1), sites, None), metadata

    def _check_axes(self, size: Any) -> None:
        if len(size) != self.dimension:
            raise ValueError(f"expected an input with {self.dimension} axes, got {len(size)}")


class Convolution(Windowed):
    """The weight is `[kernel volume, groups, nIn / groups, nOut / groups]`."""

    def __init__(
        self,
        dimension: int,
        nIn: int,
        nOut: int,
        filter_size: Any,
        filter_stride: Any,
        bias: bool,
        groups: int = 1,
    ) -> None:
        super().__init__(dimension, filter_size, filter_stride)
        self.nIn, self.nOut = whole_number("nIn", nIn), whole_number("nOut", nOut)
        self.groups = whole_number("groups", groups)
        if nIn % groups or nOut % groups:
            raise ValueError(f"groups={groups} must divide nIn={nIn} and nOut={nOut}")
        self.filter_size = torch.tensor(self.geometry.kernel_size)
        self.filter_stride = torch.tensor(self.geometry.stride)
        self.filter_volume = self.geometry.volume
        weight = torch.empty(self.filter_volume, groups, nIn // groups, nOut // groups)
        self.weight = nn.Parameter(weight.normal_(0, math.sqrt(2 * groups / nIn / len(weight))))
        self.bias = nn.Parameter(torch.zeros(nOut)) if bias else None

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        x, metadata = unwrap(input)
        route, metadata = self._route(x, metadata)
        axes = (1, 2, 3, 0) if route.reverse else (1, 3, 2, 0)
        weight = self.weight.permute(axes).flatten(0, 1).unflatten(2, self.geometry.kernel_size)
        y = convolve(x, route, weight, self.bias, self.groups)
        pairs = route.kernel_map.pairs(backend_name(x.device))
        count(pairs * self.nIn * self.nOut // self.groups, y.features.numel())
        return wrap(y, metadata)

    def extra_repr(self) -> str:
        return f"{self.nIn}, {self.nOut}, {super().extra_repr()}"

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        self._coarse_size(x.spatial_size)
        return route_down(x, self.geometry), metadata


class SubmanifoldConvolution(Convolution):
    """An even kernel reaches further towards lower coordinates, the opposite of torch's."""

    def __init__(
        self, dimension: int, nIn: int, nOut: int, filter_size: Any, bias: bool, groups: int = 1
    ) -> None:
        super().__init__(dimension, nIn, nOut, filter_size, 1, bias, groups)
        origin = tuple(size // 2 for size in self.geometry.kernel_size)
        self.geometry = self.geometry._replace(padding=origin)

    def input_spatial_size(self, out_size: Any) -> Tensor:
        return torch.tensor(per_axis("out_size", out_size, self.dimension))

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        return route_in_place(x, self.geometry), metadata


ValidConvolution = SubmanifoldConvolution


class Deconvolution(Convolution):
    """Returns to the sites that the batch had at the output's size."""

    up = True

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        target, metadata = self._earlier(x, metadata)
        return route_up(x, self.geometry, target), metadata


class FullConvolution(Convolution):
    """A transposed convolution that makes every site it reaches."""

    up = True

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        route = route_up(x, self.geometry, output_padding=(0,) * self.dimension)
        return route, Metadata((route.sites,), metadata.points)


class Pooling(Windowed):
    def __init__(
        self, dimension: int, pool_size: Any, pool_stride: Any, nFeaturesToDrop: int = 0
    ) -> None:
        super().__init__(dimension, pool_size, pool_stride)
        self.pool_size = torch.tensor(self.geometry.kernel_size)
        self.pool_stride = torch.tensor(self.geometry.stride)
        self.nFeaturesToDrop = whole_number("nFeaturesToDrop", nFeaturesToDrop, least=0)

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        x, metadata = unwrap(input)
        x = x.with_features(x.features[:, self.nFeaturesToDrop :])
        window = (self.geometry.kernel_size, self.geometry.stride)
        if self.up:
            target, metadata = self._earlier(x, metadata)
            return wrap(ops.unpool(x, *window, target=target), metadata)
        self._coarse_size(x.spatial_size)
        return wrap(self._pool(x, *window), metadata)

    def _pool(self, x: SparseTensor, size: Any, stride: Any) -> SparseTensor:
        raise NotImplementedError


class MaxPooling(Pooling):
    """Never below zero. Every input that equals the output takes the whole gradient."""

    def _pool(self, x: SparseTensor, size: Any, stride: Any) -> SparseTensor:
        return ops.max_pool(x, size, stride, floor_at_zero=True, gradient_to_ties=True)


class AveragePooling(Pooling):
    """Divides by the window's volume."""

    def _pool(self, x: SparseTensor, size: Any, stride: Any) -> SparseTensor:
        return ops.avg_pool(x, size, stride, count_inactive=True)


class UnPooling(Pooling):
    """Gives each earlier site the sum of the windows that cover it."""

    up = True
