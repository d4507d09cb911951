"""Submanifold, strided and transposed convolution."""

import torch
from torch import Tensor

from .common.geometry import MAX_DIM, Geometry, PerAxis, Size, per_axis, whole_number
from .common.int8_weight import Int8Weight
from .common.precision import cast
from .convolution_op import check_parameters, convolve_along
from .core.coordinates import require_tensor
from .core.routes import Route, route_down, route_in_place, route_up
from .core.tensor import SparseTensor, on_sites
from .core.traced.maps import WindowMap
from .int8_convolution import convolve_int8
from .runtime.dispatch import eager_unless_planned, run


@eager_unless_planned
def submanifold_conv(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> SparseTensor:
    """Convolve at the input's sites only, so that the set of active sites does not grow.

    At those sites the result is that of torch's convolution with `padding="same"` on the
    zero-filled input. As there, an even kernel reaches further towards higher coordinates.

    Args:
        x: `[N, in_channels]` features on a grid with `D` axes.
        weight: `[out_channels, in_channels / groups, *kernel_size]`, with `D` kernel axes.
        bias: `[out_channels]`, added at every site.
        dilation: the distance between the kernel's taps, as one number or one for each axis.
        groups: the number of groups of channels that are convolved separately.

    Returns:
        `[N, out_channels]` features on the sites of `x`, in the same order.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0, 3.0]]]))
    >>> submanifold_conv(x, torch.tensor([[[1.0, 10.0, 100.0]]])).features.flatten()
    tensor([210.,  21.,  30.])
    """
    kernel_size = _kernel_size(weight)
    geometry = Geometry.centred(len(kernel_size), kernel_size, dilation)
    return convolve(x, route_in_place(x, geometry), weight, bias, groups)


@eager_unless_planned
def conv(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    target: SparseTensor | None = None,
) -> SparseTensor:
    """Convolve, making an output site for every window that holds an active site.

    At those sites the result is that of torch's convolution on the zero-filled input, and the
    spatial size follows torch's rule. The result remembers the sites of `x` for `conv_transpose`.
    `stride`, `padding` and `dilation` each take one number, or one for each axis.

    Args:
        x: `[N, in_channels]` features on a grid with `D` axes.
        weight: `[out_channels, in_channels / groups, *kernel_size]`, with `D` kernel axes.
        bias: `[out_channels]`, added at every output site.
        stride: the step from one window to the next.
        padding: the number of inactive cells that are added at both ends of an axis.
        dilation: the distance between the kernel's taps.
        groups: the number of groups of channels that are convolved separately.
        target: a tensor on the output's grid, at whose sites to compute instead. Its features are
            not used.

    Returns:
        `[M, out_channels]` features on sorted sites, or on those of `target` in their order.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0, 0.0, 0.0, 3.0]]]))
    >>> y = conv(x, torch.tensor([[[1.0, 10.0]]]), stride=2)
    >>> y.coords.tolist(), y.features.flatten()
    ([[0, 0], [0, 2]], tensor([21., 30.]))
    """
    kernel_size = _kernel_size(weight)
    geometry = Geometry.of(len(kernel_size), kernel_size, stride, padding, dilation)
    return convolve(x, route_down(x, geometry, target), weight, bias, groups)


@eager_unless_planned
def conv_transpose(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    generative: bool = False,
    output_padding: PerAxis = 0,
    target: SparseTensor | None = None,
) -> SparseTensor:
    """Apply a transposed convolution, by default at the sites that `x` was downsampled from.

    At its output sites the result is that of torch's transposed convolution on the zero-filled
    input. Without `target` or `generative`, the kernel size, stride, padding and dilation must be
    those of the convolution or pool that made the sites of `x`. `stride`, `padding`, `dilation`
    and `output_padding` each take one number, or one for each axis.

    Args:
        x: `[N, in_channels]` features on a grid with `D` axes.
        weight: `[in_channels, out_channels / groups, *kernel_size]`, with `D` kernel axes.
        bias: `[out_channels]`, added at every output site.
        stride: the step in the output for one step in the input.
        padding: the number of cells that are cut from both ends of an axis of the output.
        dilation: the distance between the kernel's taps.
        groups: the number of groups of channels that are convolved separately.
        generative: make a site at every cell of the output's grid that the kernel reaches.
        output_padding: cells added at the high end of a bounded output grid; needs `generative`.
        target: a tensor on the output's grid, at whose sites to compute instead, even with
            `generative`. Its features are not used.

    Returns:
        `[M, out_channels]` features. Generated sites are sorted, and others keep their order.

    >>> x = SparseTensor.from_dense(torch.tensor([[[0.0, 0.0, 0.0, 2.0]]]))
    >>> coarse, weight = conv(x, torch.ones(1, 1, 2), stride=2), torch.tensor([[[1.0, 10.0]]])
    >>> conv_transpose(coarse, weight, stride=2).to_dense()
    tensor([[[ 0.,  0.,  0., 20.]]])
    >>> conv_transpose(coarse, weight, stride=2, generative=True).to_dense()
    tensor([[[ 0.,  0.,  2., 20.]]])
    """
    kernel_size = _kernel_size(weight)
    geometry = Geometry.of(len(kernel_size), kernel_size, stride, padding, dilation)
    growth = grid_growth(geometry, generative, output_padding)
    return convolve(x, route_up(x, geometry, target, growth), weight, bias, groups)


def grid_growth(geometry: Geometry, generative: bool, output_padding: PerAxis) -> Size | None:
    """The checked `output_padding` of a generative convolution; None for any other."""
    growth = per_axis("output_padding", output_padding, geometry.dim, least=0)
    if any(growth) and not generative:
        raise ValueError("output_padding needs generative=True; other sites bring their own size")
    return growth if generative else None


def convolve(
    x: SparseTensor, route: Route, weight: Tensor | Int8Weight, bias: Tensor | None, groups: int
) -> SparseTensor:
    """Convolve along a route; a reversed route takes the weights of a transposed convolution."""
    if isinstance(weight, Int8Weight):
        return convolve_int8(x, route, weight, bias)
    kernel_map, transposed = route.kernel_map, route.reverse
    features = autocast_features(x.features, weight)
    if weight.dim() < 3 or weight.numel() == 0 or weight.shape[2:].numel() != kernel_map.volume:
        raise ValueError(
            f"a weight of shape {list(weight.shape)} does not fit {kernel_map.volume} offsets"
        )
    groups = whole_number("groups", groups)
    if type(kernel_map) is WindowMap:
        check_parameters(features, weight, bias, groups, transposed)
        output = kernel_map.convolve(features, weight, bias, groups, transposed)
        return on_sites(output, route.sites, route.parent)

    def compute(backend: str, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return convolve_along(route, features, weight, bias, groups, backend)

    output = run("convolution", compute, features, weight, bias, pairs=kernel_map.pairs)
    return on_sites(output, route.sites, route.parent)


def _kernel_size(weight: Tensor) -> Size:
    require_tensor("weight", weight)
    if not 3 <= weight.dim() <= 2 + MAX_DIM:
        raise ValueError(
            f"weight must have two channel axes and 1 to {MAX_DIM} kernel axes, "
            f"got shape {list(weight.shape)}"
        )
    return tuple(weight.shape[2:])


def autocast_features(features: Tensor, weight: Tensor) -> Tensor:
    """Only the features are cast, so that weight gradients are summed and kept in float32."""
    device = "cpu" if features.is_cpu else features.device.type
    has_autocast = features.is_cpu or torch.amp.is_autocast_available(device)
    if has_autocast and torch.is_autocast_enabled(device):
        half = torch.get_autocast_dtype(device)
        if features.dtype != torch.float64 and weight.dtype in (torch.float32, half):
            return cast(features, half)
    if features.dtype != weight.dtype:
        raise TypeError(f"the features are {features.dtype}, but the weight is {weight.dtype}")
    return features
