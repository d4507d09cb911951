"""Convolution and pooling with SparseConvNet's sizes and weight layout."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import Geometry, format_size, per_axis, whole_number
from sparselight.ops.convolution import convolve
from sparselight.ops.core.routes import Route, route_down, route_in_place, route_up
from sparselight.ops.core.tensor import on_sites
from sparselight.ops.runtime.dispatch import backend_name, eager

from .counters import count
from .tensor import Metadata, Module, SparseConvNetTensor, unwrap, wrap


class Windowed(Module):
    """A layer that slides a window over the grid, without padding.

    Args:
        dimension: the number of spatial axes.
        size: the window's size, as one number or one for each axis.
        stride: the step from one window to the next, likewise.
    """

    upsamples: ClassVar[bool] = False

    def __init__(self, dimension: int, size: Any, stride: Any) -> None:
        super().__init__()
        self.dimension = dimension
        self.geometry = Geometry.of(dimension, size, stride)

    def input_spatial_size(self, out_size: Any) -> Tensor:
        """The input size that gives an output size, as a `[dimension]` tensor.

        Args:
            out_size: the output's size, as one number or one for each axis.
        """
        size = per_axis("out_size", out_size, self.dimension)
        if self.upsamples:
            return torch.tensor(self._coarse_size(size))
        return torch.tensor(self.geometry.fine_size(size))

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

    def _upsampling_target(
        self, x: SparseTensor, metadata: Metadata
    ) -> tuple[SparseTensor, Metadata]:
        """A tensor on the sites that the batch had at this layer's output size; its metadata."""
        self._check_axes(x.spatial_size)
        metadata = metadata.at_size(self.geometry.fine_size(x.spatial_size or ()), x.device)
        sites = metadata.ancestors[-1]
        return on_sites(x.features.new_empty(sites.count, 1), sites, None), metadata

    def _check_axes(self, size: Any) -> None:
        if len(size) != self.dimension:
            raise ValueError(f"expected an input with {self.dimension} axes, got {len(size)}")


class Convolution(Windowed):
    """A strided convolution, with an output site for every window that holds an active site.

    It takes `[N, nIn]` features to `[M, nOut]` on sorted sites. An axis of size `n` becomes
    `(n - filter_size) / filter_stride + 1`, which must be whole; `input_spatial_size` finds sizes
    that fit. The weight is `[kernel volume, groups, nIn / groups, nOut / groups]`.

    Args:
        dimension: the number of spatial axes.
        nIn: the number of input channels.
        nOut: the number of output channels.
        filter_size: the kernel's size, as one number or one for each axis.
        filter_stride: the step from one window to the next, likewise.
        bias: learn a bias for each output channel.
        groups: the number of groups of channels that are convolved separately. It must divide
            `nIn` and `nOut`.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(2)(torch.ones(1, 3, 5, 7))
    >>> scn.Convolution(2, 3, 8, 3, 2, False)(x)
    SparseConvNetTensor(features=[6, 8], spatial_size=tensor([2, 3]))
    """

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
        """Convolve to `[M, nOut]` features, and add the work to the package's counters.

        Args:
            input: `[N, nIn]` features on a grid with `dimension` axes.
        """
        x, metadata = unwrap(input)
        route, metadata = self._route(x, metadata)
        # To torch's layout: [in, out / groups, ...] if transposed, else [out, in / groups, ...].
        axes = (1, 2, 3, 0) if route.reverse else (1, 3, 2, 0)
        weight = self.weight.permute(axes).flatten(0, 1).unflatten(2, self.geometry.kernel_size)
        y = convolve(x, route, weight, self.bias, self.groups)
        pairs = route.kernel_map.pairs(backend_name(x.device))
        count(pairs * self.nIn * self.nOut // self.groups, y.features.numel())
        return wrap(y, metadata)

    def extra_repr(self) -> str:
        return f"{self.nIn}, {self.nOut}, {super().extra_repr()}"

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        self._coarse_size(x.spatial_size)  # raises unless the windows fit
        return route_down(x, self.geometry), metadata


class SubmanifoldConvolution(Convolution):
    """A convolution at the input's sites only, so that the set of active sites does not grow.

    It takes `[N, nIn]` features to `[N, nOut]` on the same sites. An even kernel reaches further
    towards lower coordinates, the opposite of torch's. The weight has the layout of
    `Convolution`'s. `ValidConvolution` is another name for this class.

    Args:
        dimension: the number of spatial axes.
        nIn: the number of input channels.
        nOut: the number of output channels.
        filter_size: the kernel's size, as one number or one for each axis.
        bias: learn a bias for each output channel.
        groups: the number of groups of channels that are convolved separately. It must divide
            `nIn` and `nOut`.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(2)(torch.eye(4)[None, None])
    >>> scn.SubmanifoldConvolution(2, 1, 8, 3, False)(x)
    SparseConvNetTensor(features=[4, 8], spatial_size=tensor([4, 4]))
    """

    def __init__(
        self, dimension: int, nIn: int, nOut: int, filter_size: Any, bias: bool, groups: int = 1
    ) -> None:
        super().__init__(dimension, nIn, nOut, filter_size, 1, bias, groups)
        origin = tuple(size // 2 for size in self.geometry.kernel_size)
        self.geometry = self.geometry._replace(padding=origin)

    def input_spatial_size(self, out_size: Any) -> Tensor:
        """The output size itself, as a `[dimension]` tensor.

        Args:
            out_size: the output's size, as one number or one for each axis.
        """
        return torch.tensor(per_axis("out_size", out_size, self.dimension))

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        return route_in_place(x, self.geometry), metadata


ValidConvolution = SubmanifoldConvolution


class Deconvolution(Convolution):
    """A transposed convolution that returns to the sites that the batch had at the output's size.

    It takes `[N, nIn]` features to `[M, nOut]`, and an axis of size `n` to
    `(n - 1) * filter_stride + filter_size`. If the batch never had that size, it raises an error.

    Args:
        dimension: the number of spatial axes.
        nIn: the number of input channels.
        nOut: the number of output channels.
        filter_size: the kernel's size, as one number or one for each axis.
        filter_stride: the step in the output for one step in the input, likewise.
        bias: learn a bias for each output channel.
        groups: the number of groups of channels that are convolved separately.

    >>> from sparselight import scn
    >>> coarse = scn.MaxPooling(2, 2, 2)(scn.DenseToSparse(2)(torch.eye(4)[None, None]))
    >>> scn.Deconvolution(2, 1, 8, 2, 2, False)(coarse)
    SparseConvNetTensor(features=[4, 8], spatial_size=tensor([4, 4]))
    """

    upsamples = True

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        target, metadata = self._upsampling_target(x, metadata)
        return route_up(x, self.geometry, target), metadata


class FullConvolution(Convolution):
    """A transposed convolution that makes a site at every cell that its kernel reaches.

    It takes `[N, nIn]` features to `[M, nOut]` on sorted sites, and an axis of size `n` to
    `(n - 1) * filter_stride + filter_size`. Later layers cannot return to the sites before it.
    `TransposeConvolution` is another name for this class.

    Args:
        dimension: the number of spatial axes.
        nIn: the number of input channels.
        nOut: the number of output channels.
        filter_size: the kernel's size, as one number or one for each axis.
        filter_stride: the step in the output for one step in the input, likewise.
        bias: learn a bias for each output channel.
        groups: the number of groups of channels that are convolved separately.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(2)(torch.eye(2)[None, None])
    >>> scn.FullConvolution(2, 1, 3, 2, 2, False)(x)
    SparseConvNetTensor(features=[8, 3], spatial_size=tensor([4, 4]))
    """

    upsamples = True

    def _route(self, x: SparseTensor, metadata: Metadata) -> tuple[Route, Metadata]:
        route = route_up(x, self.geometry, output_padding=(0,) * self.dimension)
        return route, Metadata((route.sites,), metadata.points)


TransposeConvolution = FullConvolution


class Pooling(Windowed):
    """What the pooling layers share. Those that downsample define `_pool`."""

    def __init__(
        self, dimension: int, pool_size: Any, pool_stride: Any, nFeaturesToDrop: int = 0
    ) -> None:
        super().__init__(dimension, pool_size, pool_stride)
        self.pool_size = torch.tensor(self.geometry.kernel_size)
        self.pool_stride = torch.tensor(self.geometry.stride)
        self.nFeaturesToDrop = whole_number("nFeaturesToDrop", nFeaturesToDrop, least=0)

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """Pool or unpool to `[M, C - nFeaturesToDrop]` features.

        Args:
            input: `[N, C]` features on a grid with `dimension` axes.
        """
        x, metadata = unwrap(input)
        x = x.with_features(x.features[:, self.nFeaturesToDrop :])
        window = (self.geometry.kernel_size, self.geometry.stride)
        if self.upsamples:
            target, metadata = self._upsampling_target(x, metadata)
            return wrap(ops.unpool(x, *window, target=target), metadata)
        self._coarse_size(x.spatial_size)  # raises unless the windows fit
        return wrap(self._pool(x, *window), metadata)

    def _pool(self, x: SparseTensor, size: Any, stride: Any) -> SparseTensor:
        raise NotImplementedError


class MaxPooling(Pooling):
    """Takes each channel's maximum over every window that holds an active site, but at least 0.

    Every input that equals the output takes the whole gradient. `[N, C]` features become
    `[M, C - nFeaturesToDrop]` on sorted sites. The windows must fit the grid, as in `Convolution`.

    Args:
        dimension: the number of spatial axes.
        pool_size: the window's size, as one number or one for each axis.
        pool_stride: the step from one window to the next, likewise.
        nFeaturesToDrop: the number of leading channels to leave out.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[1.0, 3.0, -2.0, -1.0]]]))
    >>> scn.MaxPooling(1, 2, 2)(x).features.flatten()
    tensor([3., 0.])
    """

    def _pool(self, x: SparseTensor, size: Any, stride: Any) -> SparseTensor:
        return ops.max_pool(x, size, stride, floor_at_zero=True, gradient_to_ties=True)


class AveragePooling(Pooling):
    """Sums every window that holds an active site, and divides by the window's whole volume.

    `[N, C]` features become `[M, C - nFeaturesToDrop]` on sorted sites. The windows must fit the
    grid, as in `Convolution`.

    Args:
        dimension: the number of spatial axes.
        pool_size: the window's size, as one number or one for each axis.
        pool_stride: the step from one window to the next, likewise.
        nFeaturesToDrop: the number of leading channels to leave out.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[1.0, 3.0, 0.0, 8.0]]]))
    >>> scn.AveragePooling(1, 2, 2)(x).features.flatten()
    tensor([2., 4.])
    """

    def _pool(self, x: SparseTensor, size: Any, stride: Any) -> SparseTensor:
        return ops.avg_pool(x, size, stride, count_inactive=True)


class UnPooling(Pooling):
    """Returns to the sites at the finer size, and gives each the sum of the windows that cover it.

    `[N, C]` features become `[M, C - nFeaturesToDrop]`. An axis of size `n` becomes
    `(n - 1) * pool_stride + pool_size`, a size that the batch must have had before.

    Args:
        dimension: the number of spatial axes.
        pool_size: the window's size, as one number or one for each axis.
        pool_stride: the step from one window to the next, likewise.
        nFeaturesToDrop: the number of leading channels to leave out.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[1.0, 3.0, 0.0, 8.0]]]))
    >>> scn.UnPooling(1, 2, 2)(scn.MaxPooling(1, 2, 2)(x)).features.flatten()
    tensor([3., 3., 8.])
    """

    upsamples = True
