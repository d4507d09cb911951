import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sparselight as sl
from helpers import (
    ENGINES,
    assert_same_function,
    by_coordinate,
    densify,
    engine,
    random_sparse,
    sparse,
)
from sparselight import ops

REDUCTIONS = {
    "mean": lambda rows: rows.mean(0),
    "sum": lambda rows: rows.sum(0),
    "max": lambda rows: rows.amax(0),
    "min": lambda rows: rows.amin(0),
    "first": lambda rows: rows[0],
    "last": lambda rows: rows[-1],
}


@pytest.mark.parametrize("name", ENGINES)
@given(st.integers(1, 10), st.integers(1, 80), st.sampled_from(list(REDUCTIONS)))
def test_voxelize_matches_a_loop(name, dim, count, reduce):
    torch.manual_seed(count)
    points, batch = torch.randn(count, dim).double(), torch.randint(2, (count,))
    features = torch.randn(count, 3, requires_grad=True)
    cells = [
        (b, *(int(v // 1.5) for v in p))
        for b, p in zip(batch.tolist(), points.tolist(), strict=True)
    ]
    sites = sorted(set(cells))
    expected = [REDUCTIONS[reduce](features[[cell == site for cell in cells]]) for site in sites]
    with engine(name):
        x, inverse = sl.voxelize(points, features, 1.5, batch, reduce)
        assert list(map(tuple, x.coords.tolist())) == sites
        assert [sites[row] for row in inverse] == cells
        assert_same_function(x.features, torch.stack(expected), [features])


@pytest.mark.usefixtures("each_backend")
def test_voxelize_many_points_matches_unique():
    points = torch.randint(-40, 40, (60_000, 3))
    x, inverse = sl.voxelize(points, torch.ones(len(points), 1), 2, reduce="sum")
    cells, rows, counts = (points // 2).unique(dim=0, return_inverse=True, return_counts=True)
    assert torch.equal(x.coords[:, 1:], cells)
    assert torch.equal(inverse, rows)
    assert torch.equal(x.features[:, 0].long(), counts)


def test_voxelize_keeps_georeferenced_precision():
    points = torch.tensor([[6_277_550.01], [6_277_550.06]], dtype=torch.float64)
    assert sl.voxelize(points, torch.ones(2, 1), 0.05)[0].coords[:, 1].tolist() == [
        125_551_000,
        125_551_001,
    ]


def test_dense_round_trip():
    x = random_sparse((4, 5, 3), 2)
    assert_same_function(x.to_dense(), densify(x), [x.features])
    assert by_coordinate(sl.SparseTensor.from_dense(x.to_dense())) == by_coordinate(x)


def test_an_unbounded_grid_becomes_dense_from_the_origin():
    assert sparse([[0, 2]], [5]).to_dense().tolist() == [[[0, 0, 5]]]
    assert sparse([[0, 2]], [5]).to_dense(4).tolist() == [[[0, 0, 5, 0]]]
    with pytest.raises(ValueError, match=r"row 0 is \[0, -1\]"):
        sparse([[0, -1]], [5]).to_dense()


def test_the_caller_cannot_change_the_sites():
    coords = torch.tensor([[0, 3], [0, 1]])
    x = sl.SparseTensor(torch.ones(2, 1), coords)
    coords += 1
    assert x.coords.tolist() == [[0, 3], [0, 1]]


def test_to_casts_the_features_only_and_keeps_the_parent():
    x = random_sparse((6, 6), 1)
    down = ops.max_pool(x, 2).to(torch.float64)
    assert (down.dtype, down.coords.dtype) == (torch.float64, torch.int64)
    up = ops.conv_transpose(down, torch.ones(1, 1, 2, 2).double(), stride=2)
    assert torch.equal(up.coords, x.coords)
    assert down.to("meta").coords.device.type == "meta"


@pytest.mark.cpu_tensors
def test_kernel_maps_are_built_once_for_tensors_on_the_same_sites(monkeypatch):
    built, original = [], ops.cpu.window_plan
    monkeypatch.setattr(ops.cpu, "window_plan", lambda *a: built.append(1) or original(*a))
    x, weight = random_sparse((6, 6), 2), torch.randn(2, 2, 3, 3)
    y = ops.submanifold_conv(ops.submanifold_conv(x, weight), weight)
    ops.conv_transpose(ops.conv(y, weight, stride=2), weight, stride=2)
    ops.max_pool(x, 3, 2)
    assert len(built) == 2


def test_maps_made_in_inference_mode_serve_training():
    x, weight = random_sparse((6, 6), 2), torch.randn(2, 2, 3, 3, requires_grad=True)
    with torch.inference_mode():
        expected = ops.conv(x, weight).to_dense()
    y = ops.conv(x, weight).to_dense()
    y.sum().backward()
    assert torch.equal(y, expected)


def test_unknown_backend():
    with pytest.raises(ValueError, match="unknown backend 'gpu'"), sl.backend("gpu"):
        pass


@pytest.mark.cpu_tensors
def test_large_results_are_ordinary_tensors():
    x = random_sparse((64, 64), 8, density=1)
    y = ops.submanifold_conv(x, torch.ones(70, 8, 1, 1)).features
    assert y.nbytes > 2**20
    y.relu_().sum().backward()
    assert torch.equal(x.features.grad[:, 0], 70.0 * (y[:, 0] > 0))
    assert torch.equal(pickle.loads(pickle.dumps(y.detach())), y.detach().share_memory_())


@pytest.mark.cpu_tensors
def test_a_large_results_memory_is_reused_only_once_nothing_views_it():
    x, weight = random_sparse((64, 64), 8, density=1), torch.randn(70, 8, 1, 1)
    view = ops.submanifold_conv(x, weight).features.detach()[5:]
    expected = view.clone()
    for scale in range(4):
        ops.submanifold_conv(x, weight * scale)
    assert torch.equal(view, expected)
