import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import sparselight as sl
from helpers import (
    CHANNELS,
    DTYPES,
    ENGINES,
    THREADS,
    assert_same_function,
    at_sites,
    brute_force_pairs,
    dense_function,
    densify,
    engine,
    grids,
    occupancy,
    random_sparse,
    sparse,
)
from sparselight import ops

every_engine = pytest.mark.parametrize("name", ENGINES)


def padded(dense, padding, value):
    return functional.pad(dense, [p for p in reversed(padding) for _ in "lr"], value=value)


@every_engine
@given(grids(), CHANNELS, DTYPES, THREADS, st.booleans())
def test_max_pool_matches_dense(name, grid, channels, dtype, threads, with_ties):
    size, density, window = grid
    x = random_sparse(size, channels, density, dtype=dtype)
    if with_ties:
        x = x.with_features(x.features.detach().round().requires_grad_())
    dense = dense_function("max_pool", len(size))(
        padded(densify(x, -torch.inf), window["padding"], -torch.inf), **{**window, "padding": 0}
    )
    with engine(name, threads):
        y = ops.max_pool(x, **window)
        assert y.spatial_size == dense.shape[2:]
        assert torch.equal(y.coords, dense[:, 0].isfinite().nonzero())
        assert_same_function(y.features, at_sites(dense, y.coords), [x.features])


@every_engine
@given(grids(), CHANNELS, DTYPES, THREADS, st.booleans())
def test_avg_pool_matches_dense(name, grid, channels, dtype, threads, count_inactive):
    size, density, window = grid
    kernel_size, stride, padding, _ = window.values()
    x = random_sparse(size, channels, density, dtype=dtype)
    means, shares = (
        dense_function("avg_pool", len(size))(padded(dense, padding, 0), kernel_size, stride)
        for dense in (densify(x), occupancy(x))
    )
    sites = shares[:, 0].nonzero()
    expected = at_sites(means, sites) / (1 if count_inactive else at_sites(shares, sites))
    with engine(name, threads):
        y = ops.avg_pool(x, kernel_size, stride, padding, count_inactive=count_inactive)
        assert torch.equal(y.coords, sites)
        assert_same_function(y.features, expected, [x.features])


@every_engine
@given(grids(), CHANNELS, DTYPES, THREADS, st.integers(1, 5))
def test_global_pools_match_a_loop(name, grid, channels, dtype, threads, samples):
    x = random_sparse(grid[0], channels, grid[1], samples, dtype)
    for pool, reduce in ((ops.global_avg_pool, torch.mean), (ops.global_max_pool, torch.amax)):
        parts = [x.features[x.coords[:, 0] == sample] for sample in range(samples)]
        expected = torch.stack([reduce(part, 0) if len(part) else part.sum(0) for part in parts])
        with engine(name, threads):
            assert_same_function(pool(x), expected, [x.features])


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("dim", [4, 7, 10])
@pytest.mark.parametrize(
    ("pool", "reduce"), [(ops.max_pool, torch.amax), (ops.avg_pool, torch.mean)]
)
def test_many_dimensions_match_a_loop(dim, pool, reduce):
    coords = functional.pad(torch.randint(-1, 2, (60, dim)), (1, 0)).unique(dim=0)
    x = sl.SparseTensor(torch.randn(len(coords), 3, requires_grad=True), coords)
    window = ([3] + [2] * (dim - 1), [2] * dim, [1] * dim)
    members = {}
    for row, site, _ in brute_force_pairs(coords, *window, [1] * dim):
        members.setdefault(site, []).append(row)
    y = pool(x, *window)
    assert list(map(tuple, y.coords.tolist())) == sorted(members)
    expected = torch.stack([reduce(x.features[members[site]], 0) for site in sorted(members)])
    assert_same_function(y.features, expected, [x.features])


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("options", "values", "grads"),
    [
        ({}, [-1, 2], [0, 1, 1, 0]),
        ({"floor_at_zero": True}, [0, 2], [0, 0, 1, 0]),
        ({"floor_at_zero": True, "gradient_to_ties": True}, [0, 2], [0, 0, 1, 1]),
    ],
)
def test_max_pool_floor_and_ties(options, values, grads):
    x = sparse([[0, 0], [0, 1], [0, 2], [0, 3]], [-3, -1, 2, 2])
    y = ops.max_pool(x, 2, **options).features
    y.sum().backward()
    assert (y.flatten().tolist(), x.features.grad.flatten().tolist()) == (values, grads)


@pytest.mark.usefixtures("each_backend")
def test_max_pool_keeps_nan_and_minus_infinity():
    x = sparse([[0, 0], [0, 1], [0, 2], [0, 4], [0, 5]], [torch.nan, 1, -torch.inf, 1, torch.nan])
    expected = torch.tensor([[torch.nan], [-torch.inf], [torch.nan]])
    torch.testing.assert_close(ops.max_pool(x, 2).features, expected, equal_nan=True)


@every_engine
@given(grids(), st.sampled_from(["sum_pool", "avg_pool", "max_pool"]))
def test_pools_at_given_sites_match_dense(name, grid, kind):
    size, density, window = grid
    x = random_sparse(size, 1, density, dtype=torch.float64)
    options = {key: window[key] for key in ("stride", "padding", "dilation")}
    ones = torch.ones(1, 1, *window["kernel_size"], dtype=torch.float64)
    conv = dense_function("conv", len(size))
    dense, counts = conv(densify(x), ones, **options), conv(occupancy(x), ones, **options)
    if kind == "avg_pool":
        dense = dense / counts.clamp(min=1)
    elif kind == "max_pool":
        grid = padded(densify(x, -torch.inf), window["padding"], -torch.inf)
        maxima = dense_function("max_pool", len(size))(grid, **{**window, "padding": 0})
        dense = maxima.where(counts > 0, 0)
    target = random_sparse(dense.shape[2:], 1, 0.6)
    with engine(name):
        y = getattr(ops, kind)(x, **window, target=target)
        assert torch.equal(y.coords, target.coords)
        assert_same_function(y.features, at_sites(dense, target.coords), [x.features])


@every_engine
def test_dilated_unpooling_and_global_sums(name):
    x = sparse([[0, 0], [0, 1], [0, 2], [2, 2]], [1, 10, 100, 7], spatial_size=4)
    with engine(name):
        pooled = ops.sum_pool(x, 2, 1, dilation=2)
        assert ops.unpool(pooled, 2, 1, dilation=2).features.flatten().tolist() == [101, 10, 101, 7]
        assert ops.global_sum_pool(x).flatten().tolist() == [111, 0, 7]
