"""The stand-in against spconv's own CPU build. `make test-spconv` installs that."""

import importlib
import inspect

import pytest
import torch
from spconv_cases import RandomNetwork, by_coordinate, random_rows, random_tensor, small_unet
from torch.testing import assert_close

from sparselight.compat import spconv as ours

real = pytest.importorskip("spconv.pytorch")
real_utils = importlib.import_module("spconv.pytorch.utils")


@pytest.fixture(autouse=True)
def _usable_on_the_cpu(monkeypatch):
    """Its backward pass asks for a CUDA stream, and its threads race."""
    monkeypatch.setattr(real.ops, "get_current_stream", lambda: 0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def results(library, network, features, indices, shape):
    """In float64, so that rounding can hide no difference."""
    x = library.SparseConvTensor(features.double().requires_grad_(), indices.clone(), shape, 2)
    y = network.double()(x)
    sorted_indices, output = by_coordinate(y)
    output.backward(torch.arange(output.numel()).double().sin().view_as(output))
    gradients = {name: value.grad for name, value in network.named_parameters()}
    found = {"indices": sorted_indices, "output": output, "input gradient": x.features.grad}
    return found | gradients | dict(network.named_buffers()), y.spatial_shape, set(y.indice_dict)


def assert_agree(our_network, real_network, *rows):
    actual, *our_structure = results(ours, our_network, *rows)
    expected, *real_structure = results(real, real_network, *rows)
    assert our_structure == real_structure
    assert_close(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    drawn = [RandomNetwork(library, seed) for library in (ours, real)]
    source, target = drawn if seed % 5 < 2 else drawn[::-1]
    target.network.load_state_dict(source.network.state_dict(), strict=True)
    rows = random_rows(source.shape, repeats=0 if seed % 3 else 12)
    assert_agree(drawn[0].network, drawn[1].network, *rows, source.shape)


@pytest.mark.parametrize("seed", range(24))
def test_a_shape_that_is_the_largest_index(seed):
    drawn = [RandomNetwork(library, seed) for library in (ours, real)]
    drawn[1].network.load_state_dict(drawn[0].network.state_dict())
    shape = drawn[0].shape
    rows = random_rows([size + 1 for size in shape], repeats=0 if seed % 3 else 12)
    assert_agree(drawn[0].network, drawn[1].network, *rows, shape)


def test_tied_maxima_on_one_site_each_get_the_gradient():
    features, indices = random_rows([6], repeats=20)
    pools = [library.SparseMaxPool1d(3, 2, 1) for library in (ours, real)]
    assert_agree(*pools, features.round(), indices, [6])


def test_a_seed_draws_the_same_state():
    states = []
    for library in (ours, real):
        torch.manual_seed(1)
        network = small_unet(library)
        network.add(library.SparseConv2d(2, 2, 2, record_voxel_count=True))
        network.add(library.SparseMaxPool2d(2, record_voxel_count=True))
        states.append(network.state_dict())
    assert_close(*states)


def test_every_exported_class_has_its_arguments():
    def arguments(function):
        return [
            (p.name, getattr(p.default, "name", p.default))
            for p in inspect.signature(function).parameters.values()
        ]

    pairs = [
        (getattr(ours, n), v)
        for n, v in vars(real).items()
        if "spconv" in str(v) and inspect.isclass(v)
    ]
    pairs += [(ours.conv.SparseConvolution, real.conv.SparseConvolution)]
    pairs += [(ours.pool.SparseMaxPool, real.pool.SparseMaxPool)]
    assert len(pairs) > 35
    for own, theirs in pairs:
        assert arguments(own.__init__) == arguments(theirs.__init__), theirs


@pytest.mark.parametrize(("repeats", "filled"), [(0, [7, 8]), (9, [7, 8]), (0, [8, 9])])
@pytest.mark.parametrize("kind", ["SubMConv2d", "SparseConv2d", "SparseConvTranspose2d"])
def test_indice_pairs(kind, repeats, filled):
    features, indices = random_rows(filled, repeats=repeats)
    found = []
    for library in (ours, real):
        layer = getattr(library, kind)(3, 2, 3, (2, 1), (1, 0), (1, 2), indice_key="key")
        data = layer(library.SparseConvTensor(features, indices, [7, 8], 2)).indice_dict["key"]
        assert data.indices is indices
        rows_in, rows_out = data.indice_pairs.long()
        written = data.out_indices[rows_out].masked_fill(rows_out[..., None] < 0, -1)
        shapes = (data.spatial_shape, data.out_spatial_shape, data.ksize, data.stride)
        found.append((rows_in, written, data.indice_pair_num, shapes, data.is_subm))
    assert_close(*found)


@pytest.mark.parametrize(
    "second",
    [
        lambda library: library.SubMConv2d(3, 3, (1, 3), indice_key="subm"),
        lambda library: library.SubMConv2d(3, 3, 3, dilation=2, indice_key="subm"),
        lambda library: library.SubMConv2d(3, 3, 3, indice_key="subm"),
        lambda library: library.SubMConv2d(3, 3, 3, indice_key="down"),
        lambda library: library.SubMConv2d(3, 3, 2),
        lambda library: library.SparseConv2d(3, 3, 3, 2, indice_key="down"),
        lambda library: library.SparseMaxPool2d(2, indice_key="down"),
        lambda library: library.SparseInverseConv2d(3, 3, 2, "down"),
        lambda library: library.SparseInverseConv2d(3, 3, 3, "subm"),
        lambda library: library.SparseInverseConv2d(3, 3, 3, "other"),
        lambda library: library.SparseConv2d(3, 3, 5),
    ],
)
@pytest.mark.parametrize("library", [ours, real], ids=["ours", "real"])
def test_both_refuse(library, second):
    x = library.SubMConv2d(3, 3, 3, indice_key="subm")(random_tensor(library, (9, 9)))
    x = library.SparseConv2d(3, 3, 3, 2, indice_key="down")(x)
    errors = ValueError if library is ours else (AssertionError, ValueError, RuntimeError)
    with pytest.raises(errors):
        second(library)(x)


def test_keys_after_an_edit_that_keeps_the_neighbours_and_add_input():
    features, indices = random_rows([6, 6])
    outputs = []
    for library in (ours, real):
        torch.manual_seed(1)
        subm = library.SubMConv2d(3, 3, 3, indice_key="subm")
        x = subm(library.SparseConvTensor(features, indices.clone(), [12, 12], 2))
        x.indices[:, 1:] += 3
        x = subm(x, add_input=x)
        coarse = library.SparseConv2d(3, 3, 2, 2, indice_key="down")(x)
        coarse.indices[:, 1:] -= 1
        y = library.SparseInverseConv2d(3, 3, 2, "down")(coarse)
        outputs.append((y.indices, y.features))
    assert_close(*outputs)


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, about spconv's code
def test_sparse_add_and_dense():
    rows = [random_rows([5, 6]) for _ in range(3)]
    outputs = []
    for library in (ours, real):
        terms = [library.SparseConvTensor(*pair, [5, 6], 2) for pair in rows]
        total = library.functional.sparse_add(*terms)
        again = library.SparseConvTensor.from_dense(total.dense(channels_first=False))
        outputs.append((total.indices, again.indices, again.dense()))
    assert_close(*outputs)


@pytest.mark.parametrize("most_voxels", [40, 5000])
def test_point_to_voxel(most_voxels):
    points = (torch.rand(3000, 4) * 30 - 10).round() / 10  # many lie on a voxel's boundary
    outputs = []
    for utils in (ours.utils, real_utils):
        generator = utils.PointToVoxel([0.1, 0.3, 0.7], [0, -0.6, -1, 1.5, 1, 2], 4, most_voxels, 3)
        *voxels, ids = generator.generate_voxel_with_id(points)
        gathered = utils.gather_features_by_pc_voxel_id(voxels[1], ids, -7)
        outputs.append((voxels, ids, gathered, generator.grid_size, generator.coors_range))
    assert_close(*outputs, rtol=0, atol=0)
