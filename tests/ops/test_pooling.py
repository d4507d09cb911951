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
