"""Small inputs that sparse libraries are known to get wrong."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch.utils.data import DataLoader

import sparselight as sl
from helpers import (
    CUDA_MODE,
    DEVICE,
    assert_close,
    assert_same_function,
    by_coordinate,
    random_sparse,
    sparse,
)
from sparselight import nn, ops

pytestmark = pytest.mark.usefixtures("each_backend")


def network():
    return nn.Sequential(
        nn.SubmanifoldConv(2, 5, dim=2), nn.BatchNorm(5), nn.ReLU(),
        nn.Conv(5, 6, 2, 2, dim=2), nn.ConvTranspose(6, 4, 2, 2, dim=2),
        nn.MaxPool(2), nn.AvgPool(2), nn.ConvTranspose(4, 4, 2, 2, dim=2, generative=True),
        nn.GlobalAvgPool(), nn.Linear(4, 3),
    )  # fmt: skip


@pytest.mark.parametrize("size", [None, 8])
def test_no_sites(size):
    model = network()[:-2]
    x = sl.SparseTensor(torch.zeros(0, 2, requires_grad=True), torch.zeros(0, 3).long(), size)
    y = model(x)
    y.features.sum().backward()
    assert y.features.shape == (0, 4)
    assert all(torch.equal(p.grad, torch.zeros_like(p)) for p in model.parameters())


def test_the_last_sample_is_empty():
    x = sparse([[0, 1, 1], [1, 2, 2]], [[1, 2], [3, 4]], 8, batch_size=3)
    logits = network()(x)
    assert logits.shape == (3, 3)
    assert logits.isfinite().all()
    assert ops.global_max_pool(x).tolist() == [[1, 2], [3, 4], [0, 0]]


def test_global_mean():
    assert ops.global_avg_pool(sparse([[0, 0], [0, 7]], [[1, 10], [3, 30]])).tolist() == [[2, 20]]


def test_one_site_in_batch_norm():
    layer, x = nn.BatchNorm(2), sparse([[0, 0]], [[3, 4]])
    before = copy.deepcopy(layer.state_dict())
    y = layer(x).features
    y.sum().backward()
    assert y.tolist() == x.features.grad.tolist() == [[0, 0]]
    torch.testing.assert_close(layer.state_dict(), before)


def test_one_coordinate_twice():
    with pytest.raises(ValueError, match=r"rows 0 and 2 are both \[0, 4\].*voxelize"):
        sparse([[0, 4], [0, 1], [0, 4]], [1, 2, 3])


def test_negative_coordinates_round_down():
    y = ops.max_pool(sparse([[0, -1], [0, 0]], [1, 2]), 2)
    assert by_coordinate(y) == {(0, -1): [1], (0, 0): [2]}


def test_sizes_go_down_and_come_back():
    x = sparse([[0, 49], [0, 3]], [1, 2], 50)
    down = nn.Conv(1, 1, 3, 2, dim=1)(x)
    up = nn.ConvTranspose(1, 1, 3, 2, dim=1)(down)
    assert (down.spatial_size, up.spatial_size) == ((24,), (50,))
    assert torch.equal(up.coords, x.coords)


def test_a_size_that_reaches_zero_names_the_layer():
    model = nn.Sequential(nn.MaxPool(2), nn.Sequential(nn.ReLU(), nn.Conv(1, 1, 3, 2, dim=1)))
    with pytest.raises(ValueError, match=r"^layer 1\.1, Conv\(1, 1, .*size from 2 to 0"):
        model(sparse([[0, 0]], [1], 4))


def test_corners_of_huge_grids():
    def corners(last):
        return [[sample, y, x] for sample in range(32) for y in (0, last) for x in (0, last)]

    y = ops.max_pool(sparse(corners(65_535), list(range(128)), 65_536), 2)
    assert y.coords.tolist() == corners(32_767)
    assert y.features.flatten().tolist() == list(range(128))


def test_an_offset_does_not_carry_into_the_next_row_or_sample():
    x = sparse([[0, 0, 3], [0, 1, 0], [1, 0, 0]], [1, 2, 3])
    assert torch.equal(ops.submanifold_conv(x, torch.ones(1, 1, 3, 3)).features, x.features)


def test_non_contiguous_arguments_and_int32_coordinates():
    x = random_sparse((8, 8), 2)
    features = x.features.repeat_interleave(2, dim=1)[:, ::2]
    other = sl.SparseTensor(features, x.coords.int().T.contiguous().T, 8, 2)
    for layer in (nn.SubmanifoldConv(2, 3, dim=2), nn.MaxPool(2), nn.AvgPool(2), nn.BatchNorm(2)):
        expected, actual = layer(x).features, layer(other).features
        upstream = torch.randn(expected.shape[::-1]).T
        (strided,) = torch.autograd.grad(actual, x.features, upstream, retain_graph=True)
        assert torch.equal(actual, expected)
        assert_close(strided, torch.autograd.grad(expected, x.features, upstream.contiguous())[0])


def test_kernels_of_different_shapes_share_no_map():
    x = random_sparse((8, 8), 1, 0.6)
    for shape in ((1, 3), (3, 1), (3, 3)):
        weight, fresh = torch.randn(1, 1, *shape), sl.SparseTensor(x.features, x.coords)
        assert torch.equal(*(ops.submanifold_conv(t, weight).features for t in (x, fresh)))


def test_branches_are_added_by_coordinate():
    a = sparse([[0, 2], [0, 1]], [1, 2], 4)
    assert by_coordinate(a + sparse([[0, 1], [0, 2]], [10, 20], 4)) == {(0, 2): [21], (0, 1): [12]}
    assert (a + sparse([[0, 1]], [10], 4)).coords.tolist() == [[0, 2], [0, 1]]
    b = sparse([[0, 3], [0, 1]], [10, 20], 4)
    assert_same_function((a + b).to_dense(), a.to_dense() + b.to_dense(), [a.features, b.features])
    assert by_coordinate(ops.concat([a, b])) == {(0, 1): [2, 20], (0, 2): [1, 0], (0, 3): [0, 10]}


@pytest.mark.parametrize(("size", "message"), [(4, "same spatial_size"), (None, "same stride")])
def test_branches_of_different_scales_are_refused(size, message):
    x = sparse([[0, 0]], [1], size)
    with pytest.raises(ValueError, match=message):
        x + ops.max_pool(x, 2)


def test_transposed_convolution_needs_somewhere_to_go():
    x, layer = sparse([[0, 0]], [1], 9), nn.ConvTranspose(1, 1, 2, 2, dim=1)
    with pytest.raises(ValueError, match="generative=True"):
        layer(x)
    with pytest.raises(ValueError, match="does not match"):
        layer(ops.max_pool(x, 3, 2))
    with pytest.raises(ValueError, match="does not match"):
        layer(x, target=x)


def test_a_sample_alone_and_in_a_batch():
    model, x = network().eval(), random_sparse((8, 8), 2, samples=3)
    rows = x.coords[:, 0] == 1
    alone = sl.SparseTensor(x.features[rows], x.coords[rows] * torch.tensor([0, 1, 1]), 8)
    assert_close(model(alone)[0], model(x)[1])


def test_dense_to_sparse_and_back():
    dense = torch.tensor([[[0.0, 0, 5, 0]]])
    assert torch.equal(sl.SparseTensor.from_dense(dense).to_dense(), dense)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype, training):
    model, x = network().train(training), random_sparse((8, 8), 2)
    expected = model(x)
    with torch.autocast(DEVICE.type, dtype):
        assert model[0](x).dtype == dtype
        actual = model(x)
    actual.sum().backward()
    assert_close(actual, expected)
    assert all(
        p.grad.dtype == torch.float32 and p.grad.isfinite().all() for p in model.parameters()
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sums_in_float32(dtype):
    count = 70_001  # beyond float16's range and bfloat16's digits
    coords = torch.stack([torch.zeros(count).long(), torch.arange(count)], 1)
    layer = nn.SubmanifoldConv(1, 1, 1, dim=1)
    with torch.autocast(DEVICE.type, dtype):
        x = sl.SparseTensor(torch.ones(count, 1), coords)
        layer(x).features.backward(torch.ones(count, 1))
    assert layer.weight.grad.item() == layer.bias.grad.item() == count
    assert ops.global_avg_pool(x.to(dtype)).item() == 1


def test_copies_and_pickles():
    model, x = network().eval(), random_sparse((8, 8), 2).detach()
    middle = model[:4](x).detach()
    for duplicate in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        assert torch.equal(duplicate(model)(duplicate(x)), model(x))
        assert torch.equal(model[4:](duplicate(middle)), model(x))


def test_nothing_outlives_a_batch_even_without_the_collector():
    model = network()
    gc.disable()
    try:
        x = random_sparse((8, 8), 2)
        model(x).sum().backward()
        maps = list(x._sites._own_maps.values())
        maps += [m for y in x._sites._coarser.values() for m in y._maps_from_origin.values()]
        held = [weakref.ref(t) for t in (x.coords, *(p for m in maps for p in m._plans.values()))]
        del x, maps
        assert len(held) > 2
        assert not any(reference() is not None for reference in held)
    finally:
        gc.enable()


def test_ten_thousand_operations_keep_no_objects():
    x, weight = random_sparse((4, 4), 1).detach(), torch.ones(1, 1, 1, 1)

    def objects_after(operations):
        y = x
        for _ in range(operations // 2):
            y = ops.conv_transpose(ops.conv(y, weight), weight)
        gc.collect()
        return len(gc.get_objects())

    assert -objects_after(100) + objects_after(10_000) < 100


@pytest.mark.skipif(bool(CUDA_MODE), reason="workers load data on the CPU")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    from sparselight.datamodules import Collate, Sample, StrokeEncoder

    samples = [Sample(torch.rand(400, 2).numpy(), 0) for _ in range(8)]
    collate = Collate(StrokeEncoder(size=64, extent=60))
    expected = collate(samples).inputs  # starts this process's threads before the fork
    options = {"num_workers": 1, "multiprocessing_context": start, "timeout": 120}
    (batch,) = DataLoader(samples, 8, collate_fn=collate, **options)
    assert by_coordinate(batch.inputs) == by_coordinate(expected)
