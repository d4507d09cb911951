"""The stand-in's layers, against dense torch."""

import copy
import gc
import pickle
import runpy
import weakref
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from spconv_cases import random_tensor, small_unet
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from helpers import run_python
from sparselight.compat import spconv
from sparselight.compat.spconv.module_names import MODULES


def at_sites(dense, x):
    return dense.movedim(1, -1)[x.indices.long().unbind(1)]


def occupancy(x):
    return x.replace_feature(torch.ones(len(x.features), 1)).dense()


def assert_same_with_gradients(y, dense, leaves):
    expected = at_sites(dense, y)
    assert (y.indices.dtype, y.spatial_shape) == (torch.int32, list(dense.shape[2:]))
    assert_close(y.features, expected)
    grad = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(z, leaves, grad) for z in (y.features, expected)))


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("kind", ["SubMConv", "SparseConv", "SparseConvTranspose"])
def test_convolutions(kind, ndim):
    x = random_tensor(spconv, (9, 6, 5)[:ndim], dtype=torch.float64)
    kernel, stride, padding = (3, 1, 3)[:ndim], (2, 1, 2)[:ndim], (1, 0, 2)[:ndim]
    layer = getattr(spconv, f"{kind}{ndim}d")(3, 4, kernel, stride, padding).double().eval()
    y = layer(x)
    convolve = getattr(functional, f"conv{'_transpose' * layer.transposed}{ndim}d")
    if layer.subm:
        stride, padding = 1, "same"
        assert y.indices is x.indices
    else:
        reached = convolve(occupancy(x), torch.ones(1, 1, *kernel), None, stride, padding)
        assert torch.equal(occupancy(y) > 0, reached > 0)
    weight = layer.weight.movedim(-1, 0 if layer.transposed else 1)
    dense = convolve(x.dense(), weight, layer.bias, stride, padding)
    assert_same_with_gradients(y, dense, [x.features, *layer.parameters()])


def test_an_inverse_convolution_returns_to_the_rows_of_its_key():
    x = random_tensor(spconv, (7, 9), dtype=torch.float64)
    coarse = spconv.SparseMaxPool2d(3, 2, 1, indice_key="down")(x)
    layer = spconv.SparseInverseConv2d(3, 4, 3, "down").double()
    y = layer(coarse)
    assert (y.indices is x.indices, x.indice_dict) == (True, {})
    weight = layer.weight.movedim(-1, 0)
    dense = functional.conv_transpose2d(coarse.dense(), weight, layer.bias, 2, 1)
    assert_same_with_gradients(y, dense, list(layer.parameters()))


def test_a_kernel_of_one_reads_its_memory_as_in_by_out_unless_strided():
    x = random_tensor(spconv)
    layer = spconv.SubMConv2d(3, 4, 1, padding=1, indice_key="unused")
    assert_close(layer(x).features, x.features @ layer.weight.view(3, 4) + layer.bias)
    assert layer(x).indice_dict == {}
    strided = spconv.SparseConv2d(3, 4, 1, 2, bias=False)
    assert_close(
        strided(x).dense(), functional.conv2d(x.dense(), strided.weight.view(4, 3, 1, 1), stride=2)
    )


@pytest.mark.parametrize("repeats", [0, 8])
def test_pools(repeats):
    x = random_tensor(spconv, (6, 8), repeats=repeats)
    maxima, means = spconv.SparseMaxPool2d(2)(x), spconv.SparseAvgPool2d(2)(x)
    windows = x.indices // torch.tensor([1, 2, 2])
    members = [x.features[(windows == site).all(1)] for site in means.indices]
    assert_close(maxima.features, torch.stack([rows.amax(0).relu() for rows in members]))
    assert_close(means.features, torch.stack([rows.mean(0) for rows in members]))

    x.batch_size = 3
    samples = [x.features[x.indices[:, 0] == i] for i in range(2)] + [torch.zeros(1, 3)]
    assert_close(spconv.SparseGlobalMaxPool()(x), torch.stack([s.amax(0) for s in samples]))
    assert_close(spconv.SparseGlobalAvgPool()(x), torch.stack([s.mean(0) for s in samples]))


def test_rows_that_share_a_site():
    indices = torch.tensor([[0, 0], [0, 0], [0, 1], [0, 1]]).int()
    x = spconv.SparseConvTensor(torch.tensor([[1.0], [2.0], [3.0], [4.0]]), indices, [3], 1)
    layers = [
        spconv.SubMConv1d(1, 1, 3, bias=False),
        spconv.SparseConv1d(1, 1, 3, bias=False, indice_key="down"),
        spconv.SparseInverseConv1d(1, 1, 3, "down", bias=False),
    ]
    for layer in layers:
        layer.weight.data = torch.tensor([1.0, 10.0, 100.0]).view(1, 3, 1)
    assert layers[0](x).features.flatten().tolist() == [310, 320, 33, 40]
    assert layers[2](layers[1](x)).features.flatten().tolist() == [73, 73, 730, 730]


def test_activation_add_input_and_a_reshaped_weight():
    x = random_tensor(spconv)
    leaky = {"act_type": spconv.core.Activation.LeakyReLU, "act_alpha": 0.25}
    layer = spconv.conv.SparseConvolution(2, 3, 3, subm=True, **leaky)
    plain = spconv.SubMConv2d(3, 3, 3)
    plain.load_state_dict(layer.state_dict())
    plain.weight.data = plain.weight.data.view(3, 9, 3)
    with pytest.raises(ValueError, match="for evaluation only"):
        layer(x)
    assert_close(layer.eval()(x).features, functional.leaky_relu(plain(x).features, 0.25))
    assert_close(plain(x, x).features, plain(x).features + x.features)


def test_the_count_of_voxels_is_optional_in_a_checkpoint():
    layer = spconv.SparseConv2d(3, 4, 2, 2, record_voxel_count=True)
    layer.load_state_dict(spconv.SparseConv2d(3, 4, 2, 2).state_dict(), strict=True)
    counts = [len(layer(random_tensor(spconv, density=d)).features) for d in (0.9, 0.1)]
    assert layer.state_dict()["max_num_voxels_during_training"].tolist() == [max(counts)]


@pytest.mark.parametrize(("layout", "axes"), [("RSKC", (1, 0, 2)), ("RSCK", (1, 2, 0))])
def test_an_older_layout_loads(layout, axes, monkeypatch):
    monkeypatch.setattr(spconv.constants, "SAVED_WEIGHT_LAYOUT", layout)
    layer, weight = spconv.SubMConv1d(2, 4, 3, bias=False), torch.randn(4, 3, 2)
    layer.load_state_dict({"weight": weight.permute(axes)})
    assert torch.equal(layer.weight, weight)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: spconv.SubMConv2d(3, 3, 3, groups=3), "groups must be 1"),
        (lambda x: spconv.SubMConv2d(3, 3, (3, 3, 3)), "kernel_size needs one value or 2"),
        (lambda x: spconv.SubMConv2d(3, 3, 2)(x), "must be odd"),
        (lambda x: spconv.SubMConv2d(4, 3, 1)(x), "expected 4 input channels"),
        (lambda x: spconv.SubMConv3d(3, 3, 3)(x), "3 spatial axes"),
        (lambda x: spconv.SubMConv2d(3, 3, 1)(x, x), "neither act_type nor add_input"),
        (lambda x: spconv.SparseConv2d(3, 3, 1, padding=1), "need a padding of 0"),
        (lambda x: spconv.SubMConv2d(3, 3, 5, indice_key="key")(x), "same kernel size"),
        (lambda x: spconv.SparseConv2d(3, 3, 3, indice_key="key")(x), "already in use"),
        (lambda x: spconv.SparseInverseConv2d(3, 3, 3, "key")(x), "belongs to a submanifold"),
        (lambda x: spconv.SparseInverseConv2d(3, 3, 3, "other")(x), "belongs to no layer"),
    ],
)
def test_errors(call, message):
    x = spconv.SubMConv2d(3, 3, 3, indice_key="key")(random_tensor(spconv))
    with pytest.raises(ValueError, match=message):
        call(x)


def test_sequential_names_its_modules():
    first, second, third = nn.ReLU(), spconv.SparseReLU(), spconv.ToDense()
    network = spconv.SparseSequential(OrderedDict(first=first), second=second)
    network.add(third)
    assert [name for name, _ in network.named_children()] == ["first", "second", "2"]
    assert (len(network), network[0], network[-1]) == (3, first, third)
    x = random_tensor(spconv)
    assert_close(network(x), x.dense().relu())
    with pytest.raises(ValueError, match="already a module"):
        spconv.SparseSequential(first, **{"0": second})


@pytest.mark.parametrize("norm_type", [nn.BatchNorm1d, spconv.SparseBatchNorm])
def test_sequential_normalises_as_torch_does(norm_type):
    x, relu = random_tensor(spconv), nn.ReLU(inplace=True)
    plain = nn.Sequential(norm_type(3), relu, nn.Linear(3, 4), relu, norm_type(4))
    network = spconv.SparseSequential(*copy.deepcopy(plain))
    outputs = [network(x).features, plain(x.features)]
    for output in outputs:
        output += 1  # as residual blocks do
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output[0, 0], x.features) for output in outputs))
    assert_close(network.state_dict(), plain.state_dict())


def test_a_tensor_without_rows():
    network = small_unet(spconv)
    y = network(random_tensor(spconv, density=0))
    y.features.sum().backward()
    assert (y.features.shape, y.indices.shape) == ((0, 2), (0, 3))
    assert torch.equal(y.dense(), torch.zeros(2, 2, 6, 7))
    assert not network[0].weight.grad.any()
    assert network[1].num_batches_tracked == 0


@pytest.mark.parametrize("repeats", [0, 5])
@pytest.mark.parametrize("is_autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype, is_autocast, repeats):
    network, x = small_unet(spconv), random_tensor(spconv, repeats=repeats)
    expected = network(x).features
    if not is_autocast:
        network, x = network.to(dtype), x.replace_feature(x.features.to(dtype))
    with torch.autocast("cpu", dtype, enabled=is_autocast):
        output = network(x).features
    output.sum().backward()
    assert output.dtype == dtype
    assert_close(output.float(), expected, rtol=0.03, atol=0.02)
    assert network[0].weight.grad.isfinite().all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_of_a_model_and_of_a_tensor_with_keys(clone):
    layers = list(small_unet(spconv))
    encoder, decoder = spconv.SparseSequential(*layers[:5]), spconv.SparseSequential(*layers[5:])
    with torch.no_grad():
        coarse = encoder(random_tensor(spconv, repeats=3))
    assert_close(clone(decoder)(clone(coarse)).features, decoder(coarse).features)


def test_training_after_inference_on_the_same_tensor():
    network, x = small_unet(spconv).eval(), random_tensor(spconv, repeats=3)
    with torch.inference_mode():
        expected = network(x).features
    output = network(x).features
    output.sum().backward()
    assert_close(output, expected)


def test_a_batch_is_freed_without_the_collector_though_its_indices_live_on():
    network = small_unet(spconv)
    gc.disable()
    try:
        y = network(random_tensor(spconv, repeats=3))
        indices = y.indices
        parts = [y.features, y.indice_dict["down"].out_indices, y.indice_dict["down"].indice_pairs]
        parts.append(spconv.core.side_of(y).sites.template.coords)
        references = [weakref.ref(part) for part in parts]
        del y, parts
        assert [reference() for reference in references] == [None] * 4
        assert len(indices) > 0
    finally:
        gc.enable()


@pytest.mark.parametrize("name", sorted(set(MODULES.values())))
def test_names_are_documented_and_missing_ones_explained(name):
    gaps = runpy.run_path(str(Path(__file__).parents[1] / "test_public_names.py"))["gaps"]
    module = spconv if name == "." else getattr(spconv, name[1:])
    values = {key: getattr(module, key) for key in module.__all__}
    assert [gap for key, v in values.items() if callable(v) for gap in gaps(key, v)] == []
    with pytest.raises(AttributeError, match="has no get_indice_pairs; use"):
        _ = module.get_indice_pairs


def test_spconvs_imports_after_install():
    run_python(
        """
from sparselight.compat.spconv.pytorch.utils import PointToVoxel as ours
import sparselight.compat
sparselight.compat.install("spconv")

import spconv
assert float(spconv.__version__[2:]) >= 2.2
spconv.constants.SPCONV_USE_DIRECT_TABLE = False
import spconv.pytorch as spconv
from spconv.core import ConvAlgo
from spconv.pytorch import functional as Fsp
from spconv.pytorch.utils import PointToVoxel

assert PointToVoxel is ours and Fsp.sparse_add
layer = spconv.SubMConv3d(1, 1, 3, algo=ConvAlgo.MaskImplicitGemm)
assert isinstance(layer, spconv.conv.SparseConvolution) and spconv.modules.is_spconv_module(layer)
"""
    )
