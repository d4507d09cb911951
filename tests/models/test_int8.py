"""Whole networks in int8."""

import copy
import pickle

import pytest
import torch

import sparselight as sl
from helpers import random_sparse
from sparselight import nn
from sparselight.configs import compose
from sparselight.models import chains
from sparselight.ops.common.int8_weight import Int8Weight
from sparselight.ops.cpu import library

SPECS = {
    "unet": ["network=unet", "network.widths=[16,48,48]", "network.depth=1"],
    "preactivated": ["network=unet", "network.widths=[16,32]", "network.block=preact_basic"],
    "vgg": ["network=vgg"],
    "resnet": ["network=resnet"],
}


def settled(network, x):
    """Give the norms their input's statistics, as training would."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(x)
    return network.eval()


def built(name):
    x = random_sparse((31, 31), 3, 0.15, samples=3)
    spec = compose(*SPECS[name]).network
    return settled(sl.build_network(spec, in_channels=3, dim=2, num_classes=5), x), x


def rows(output):
    return getattr(output, "features", output)


def int8_widths(model):
    layers = (part for part in model.modules() if type(getattr(part, "weight", None)) is Int8Weight)
    return [(layer.in_channels, layer.out_channels) for layer in layers]


@pytest.mark.parametrize("name", SPECS)
def test_it_is_near_float32_and_agrees_with_its_twin(name):
    network, x = built(name)
    before = copy.deepcopy(network.state_dict())
    fast = sl.optimize_for_inference(network, precision="int8")
    actual, expected = rows(fast(x)), rows(network(x)).detach()
    assert 1e-4 < (actual - expected).norm() / expected.norm() < 0.06
    with sl.compare_backends():
        assert torch.equal(rows(fast(x)), actual)
    assert all(map(torch.equal, before.values(), network.state_dict().values()))
    assert torch.equal(rows(pickle.loads(pickle.dumps(fast))(x)), actual)


@pytest.mark.parametrize("name", SPECS)
def test_a_sample_gives_the_same_alone_as_beside_a_much_larger_one(name):
    network, x = built(name)
    fast = sl.optimize_for_inference(network, precision="int8")
    is_first = x.coords[:, 0] == 0
    kept = ~is_first | (is_first.cumsum(0) < 4)  # torch multiplies so few rows in another way
    coords, is_first = x.coords[kept], is_first[kept]
    features = x.features[kept] * torch.where(is_first, 1, 1000)[:, None]
    together = rows(fast(sl.SparseTensor(features, coords, 31)))
    alone = rows(fast(sl.SparseTensor(features[is_first], coords[is_first], 31)))
    own = together[is_first] if len(together) == len(coords) else together[:1]
    torch.testing.assert_close(alone, own, rtol=1e-5, atol=1e-6)


def test_a_linear_layer_before_a_rounding_gives_the_same_bits_for_any_number_of_sites():
    layers = [nn.Linear(32, 64), nn.SubmanifoldConv(64, 64, dim=1), nn.Linear(64, 2)]
    fast = sl.optimize_for_inference(nn.Sequential(*layers), precision="int8")
    x, first = sl.SparseTensor.from_dense(torch.randn(1, 32, 50)), fast.layers[0]
    few = sl.SparseTensor(x.features[:2], x.coords[:2])
    assert torch.equal(first(few).features, first(x).features[:2])
    torch.testing.assert_close(first(x).features, layers[0](x).features)


def test_the_native_chain_runs_int8_too(monkeypatch):
    network, x = built("vgg")
    fast, calls, entry = sl.optimize_for_inference(network, precision="int8"), [], library._entry
    monkeypatch.setattr(library, "_entry", lambda isa, name: calls.append(name) or entry(isa, name))
    chained = fast(x)
    assert "run_chain" in calls
    assert "convolve_int8" not in calls
    monkeypatch.setattr(chains, "_MOST_SITES", 0)
    assert torch.equal(fast(x), chained)
    assert "convolve_int8" in calls


def test_the_stem_the_head_and_layers_that_would_not_gain_stay_in_float32():
    def same(inputs, outputs, **options):
        return nn.SubmanifoldConv(inputs, outputs, dim=2, **options)

    network = nn.Sequential(
        *(same(16, 17), same(17, 18), same(18, 8), same(8, 32), same(32, 32, groups=2)),
        *(nn.Conv(32, 48, 2, 2, dim=2), nn.Conv(48, 49, 2, 2, dim=2), same(49, 20)),
    )
    network.add_module("head", nn.Sequential(same(20, 21), nn.BatchNormReLU(21), same(21, 22)))
    fast = sl.optimize_for_inference(network, precision="int8")
    assert int8_widths(fast) == [(17, 18), (48, 49), (49, 20)]


def test_a_layer_that_is_also_the_stem_is_rounded_only_where_it_comes_again():
    shared = nn.SubmanifoldConv(16, 16, dim=2)
    network = nn.Sequential(shared, nn.ReLU(), shared, nn.Linear(16, 2))
    assert int8_widths(sl.optimize_for_inference(network, precision="int8")) == [(16, 16)]


def test_compare_mode_names_a_wrong_int8_layer(monkeypatch):
    network, x = built("unet")
    right = sl.ops.cpu.convolve_int8
    monkeypatch.setattr(sl.ops.cpu, "convolve_int8", lambda *arguments: right(*arguments) * 1.001)
    with (
        pytest.raises(sl.BackendMismatch, match="int8 convolution in layers.1"),
        sl.compare_backends(),
    ):
        sl.optimize_for_inference(network, precision="int8")(x)


def test_the_costs_are_those_of_float32():
    network, x = built("unet")
    counts = []
    for precision in ("float32", "int8"):
        with sl.count_costs() as costs:
            sl.optimize_for_inference(network, precision=precision)(x)
        counts.append((costs.multiply_adds, costs.dense_multiply_adds, costs.hidden_states))
    assert counts[0] == counts[1]


def test_an_empty_batch_and_autocast():
    network, x = built("unet")
    fast = sl.optimize_for_inference(network, precision="int8")
    assert fast(sl.SparseTensor(x.features[:0], x.coords[:0])).features.shape == (0, 5)
    with torch.autocast("cpu"):
        half = fast(x).features
    assert (half - fast(x).features).norm() < 0.1 * half.float().norm()


def test_what_int8_cannot_do_is_said(caplog):
    network, _ = built("unet")
    with pytest.raises(ValueError, match="unknown precision 'int4'"):
        sl.optimize_for_inference(network, precision="int4")
    sl.optimize_for_inference(nn.SubmanifoldConv(32, 32, dim=2), precision="int8")
    assert "No convolution of this model would gain" in caplog.text
    with pytest.raises(ValueError, match="starts from float32, but .* is torch.float64"):
        sl.optimize_for_inference(network.double(), precision="int8")
    with pytest.raises(ValueError, match="runs on the CPU, but .* is on meta"):
        sl.optimize_for_inference(network.to("meta"), precision="int8")
