"""spconv's convolutions in terms of ours. Each weight is in spconv's `[out, *kernel, in]`."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from sparselight import ops
from sparselight.ops import SparseTensor

from .indice_data import IndiceData, Window
from .sites import Sites

__all__ = ["inverse", "on_grid", "pointwise", "strided", "submanifold", "transposed"]


def pointwise(features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A kernel of one offset, whose memory spconv reads as `[in, out]` despite its shape."""
    matrix = weight.reshape(features.shape[1], -1)
    return features @ matrix if bias is None else torch.addmm(bias, features, matrix)


def submanifold(
    sites: Sites, features: Tensor, weight: Tensor, bias: Tensor | None, dilation: list[int]
) -> Tensor:
    """A row of output for each row of input.

    Where rows share a site, this follows spconv's CPU build. The centre of the kernel reads the
    row itself. An offset after the centre reads the first row of the neighbouring site. An offset
    before the centre reads all of that site's rows, but writes only to the first row of this one.
    Rows past the grid's end are such first rows of the cells where `sites.lookup` finds them.
    """
    summed = sites.sum_rows(features)
    if sites.repeats is None:
        return ops.submanifold_conv(summed, weight.movedim(-1, 1), bias, dilation).features

    def convolve(x: SparseTensor, offsets: Tensor, target: SparseTensor) -> Tensor:
        part = weight.where(offsets.view(*weight.shape[1:-1], 1), 0).movedim(-1, 1)
        if sites.lookup is None:
            return ops.submanifold_conv(x, part, None, dilation).features
        padding = [size // 2 * step for size, step in zip(part.shape[2:], dilation, strict=True)]
        return ops.conv(x, part, None, 1, padding, dilation, target=target).features

    _, found, first_rows = sites.lookup or (None, summed, sites.repeats.first_rows)
    by_offset = weight.flatten(1, -2)
    offsets = torch.arange(by_offset.shape[1], device=weight.device)
    centre = len(offsets) // 2
    before = convolve(summed, offsets < centre, found)
    after = convolve(
        found.with_features(features.index_select(0, first_rows)), offsets > centre, summed
    )
    own = functional.linear(features, by_offset[:, centre], bias)
    return (own + sites.copy_to_rows(after)).index_add(0, first_rows, before)


def strided(x: SparseTensor, weight: Tensor, bias: Tensor | None, window: Window) -> SparseTensor:
    """An output site for every window that holds an input site."""
    return ops.conv(x, weight.movedim(-1, 1), bias, window.stride, window.padding, window.dilation)


def transposed(
    x: SparseTensor, weight: Tensor, bias: Tensor | None, window: Window, output_padding: list[int]
) -> SparseTensor:
    """An output site for every cell that the kernel reaches."""
    _, stride, padding, dilation = window
    return ops.conv_transpose(
        x,
        weight.movedim(-1, 0),
        bias,
        stride,
        padding,
        dilation,
        generative=True,
        output_padding=output_padding,
    )


def on_grid(output: SparseTensor, shape: Sequence[int]) -> SparseTensor:
    """Drop the sites that lie off the grid that spconv gives a layer's output.

    That leaves no room for a transposed layer's dilation, or for indices past `spatial_shape`.
    """
    if output.spatial_size == tuple(shape):
        return output
    positions = output.coords[:, 1:]
    kept = ((positions >= 0) & (positions < positions.new_tensor(shape))).all(1)
    return SparseTensor(output.features[kept], output.coords[kept], shape, output.batch_size)


def inverse(data: IndiceData, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """From the output rows of the layer that left `data`, back to its input rows."""
    x, sites = data.target.sites.sum_rows(features), data.source.sites
    steps = (data.stride, data.padding, data.dilation)
    if data.is_transposed:
        # Without its size, since spconv's differs from the one that the operator would expect.
        x = SparseTensor(x.features, x.coords, batch_size=x.batch_size)
        output = ops.conv(x, weight.movedim(-1, 1), bias, *steps, target=sites.template)
    else:
        output = ops.conv_transpose(x, weight.movedim(-1, 0), bias, *steps, target=sites.template)
    return sites.copy_to_rows(output.features)
