"""The operators that `torch.export` records, run at once and compared with the compiled ones."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sparselight as sl
from exporting import (
    TOLERANCE,
    as_if_exporting,
    at_full_size,
    hard_inputs,
    packaged,
    random_sites,
    rows_of,
)
from helpers import FAMILIES, assert_close, grids, random_sparse, widths
from sparselight import ops
from sparselight.ops.core.tensor import sites_of
from sparselight.ops.core.traced.sites import TracedSites


def assert_traced_alike(function, coords, features, size=None):
    expected = function(sl.SparseTensor(features, coords, size))
    with as_if_exporting():
        actual = function(sl.SparseTensor(features, coords, size))
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, sl.SparseTensor):
            assert type(sites_of(ours)) is TracedSites
            assert torch.equal(ours.coords, theirs.coords)
            assert ours.spatial_size == theirs.spatial_size
            ours, theirs = ours.features, theirs.features
        assert_close(ours, theirs)


def drawn_input(size, density, channels, is_bounded):
    x = random_sparse(size, channels, density).detach()
    shift = 0 if is_bounded else torch.tensor([0, *[-(2**40) - 3] * len(size)])
    return x.coords + shift, x.features, size if is_bounded else None


@given(grids(), widths(), st.booleans())
def test_convolutions(grid, widths, is_bounded):
    (size, density, window), (inputs, outputs, groups) = grid, widths
    kernel = window.pop("kernel_size")
    weight, bias = torch.randn(outputs, inputs // groups, *kernel), torch.randn(outputs)

    def convolutions(x):
        coarse = ops.conv(x, weight, bias, **window, groups=groups)
        return (
            ops.submanifold_conv(x, weight, bias, window["dilation"], groups),
            coarse,
            ops.conv_transpose(coarse, weight, None, **window, groups=groups),
            ops.conv_transpose(coarse, weight, None, **window, groups=groups, generative=True),
        )

    assert_traced_alike(convolutions, *drawn_input(size, density, inputs, is_bounded))


@given(grids(), st.booleans())
def test_pools(grid, is_bounded):
    size, density, window = grid

    def pools(x):
        coarse = ops.max_pool(x, **window)
        few = ops.prune(x, x.features[:, 0] > 0.5)
        return (
            coarse,
            ops.max_pool(x, **window, floor_at_zero=True),
            ops.max_pool(few, **window, target=coarse),
            ops.avg_pool(x, **window),
            ops.avg_pool(x, **window, count_inactive=True),
            ops.unpool(coarse, **window),
            ops.global_max_pool(few),
            ops.broadcast(ops.global_avg_pool(few), x),
        )

    assert_traced_alike(pools, *drawn_input(size, density, 3, is_bounded))


def test_unions_have_the_same_order_of_rows():
    def unions(x):
        first, second = (ops.prune(x, x.features[:, column] > 0) for column in (0, 1))
        return first + second, ops.concat([x, second]), ops.concat([second, x, first])

    for coords, features in hard_inputs(2):
        assert_traced_alike(unions, coords, features)


@pytest.mark.parametrize("reduce", ["mean", "sum", "max", "min", "first", "last"])
@pytest.mark.parametrize("keep_order", [False, True])
def test_voxelize(reduce, keep_order):
    points, features, batch = torch.randn(300, 2), torch.randn(300, 3), torch.randint(3, (300,))

    def voxels(_):
        x, inverse = sl.voxelize(points, features, (0.5, 0.3), batch, reduce, keep_order=keep_order)
        return x, inverse.float(), ops.submanifold_conv(x, torch.ones(1, 3, 3, 3))

    assert_traced_alike(voxels, *random_sites(1, 2))


def test_a_network_that_is_optimised_for_inference():
    fast = sl.optimize_for_inference(packaged("unet", "widths=[4,8]"))
    assert_traced_alike(lambda x: [fast(x)], *random_sites(50, 2))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("size", [None, 48])
def test_packaged_networks(family, size):
    network, inputs = at_full_size(family, size)
    for coords, features in inputs:
        with as_if_exporting():
            actual = rows_of(network, coords, features, size)
        assert_close(actual, rows_of(network, coords, features, size), TOLERANCE)
