"""A network's fused steps give the very bits of its layers, called one by one."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import sparselight as sl
from helpers import (
    ENGINES,
    Recorder,
    assert_close,
    assert_same_function,
    at_sites,
    densify,
    engine,
    random_sparse,
)
from sparselight import nn
from sparselight.configs import compose
from sparselight.nn.layer import features_of


def one_by_one(layer, x):
    """What the containers mean, written without them."""
    if type(layer) is nn.Sequential:
        for child in layer:
            x = one_by_one(child, x)
        return x
    if type(layer) is nn.Residual:
        body = one_by_one(layer.body, x)
        return body + (x if layer.shortcut is None else one_by_one(layer.shortcut, x))
    if type(layer) is nn.Concat:
        return sl.ops.concat([one_by_one(branch, x) for branch in layer])
    return layer(x)


def results(network, run, x):
    """The output, all gradients, and the state afterwards."""
    y = features_of(run(network, x))
    upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y)
    inputs = [t for t in (x.features, *network.parameters()) if t.requires_grad]
    grads = torch.autograd.grad(y, inputs, upstream, materialize_grads=True) if inputs else ()
    return [y, *grads, *network.buffers()]


def shaken(network):
    for name, tensor in network.state_dict().items():
        if "norm." in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith("var") else tensor.normal_(0.3, 0.5)
    return network


def layers_of(width):
    """Makers of layers that keep the width."""
    return st.sampled_from(
        [
            lambda: nn.SubmanifoldConv(width, width, dim=2),
            lambda: nn.SubmanifoldConv(width, width, (2, 3), dim=2, bias=False),
            lambda: nn.SubmanifoldConv(width, width, dim=2, groups=2),
            lambda: nn.DepthwiseConv(width, dim=2),
            lambda: nn.Conv(width, width, 3, padding=1, dim=2),  # a sum with it has other sites
            lambda: nn.Sequential(
                nn.Conv(width, width, 2, 2, dim=2),
                nn.BatchNormReLU(width),
                nn.ConvTranspose(width, width, 2, 2, dim=2),
            ),
            lambda: nn.BatchNorm(width),
            lambda: nn.BatchNorm(width, momentum=None, affine=False),
            lambda: nn.BatchNorm(width, track_running_stats=False),
            lambda: nn.BatchNormLeakyReLU(width, 0.2),
            lambda: nn.Linear(width, width),
            lambda: nn.Sequential(
                nn.Concat(nn.Identity(), nn.ReLU()), nn.SubmanifoldConv(2 * width, width, dim=2)
            ),
            nn.ReLU,
            nn.ReLU,
            lambda: nn.LeakyReLU(0.25),
            nn.Identity,
        ]
    )


@st.composite
def blocks(draw, width, depth=0):
    layers = []
    for _ in range(draw(st.integers(1, 4))):
        if depth < 2 and draw(st.integers(0, 3)) == 0:
            shortcut = draw(st.none() | layers_of(width))
            layers.append(nn.Residual(draw(blocks(width, depth + 1)), shortcut and shortcut()))
        else:
            layers.append(draw(layers_of(width))())
    return nn.Sequential(*layers)


@pytest.mark.parametrize("name", ENGINES)
@settings(max_examples=40)
@given(data=st.data())
def test_random_networks_equal_their_layers_in_training_evaluation_and_inference(name, data):
    torch.manual_seed(data.draw(st.integers(0, 999)))
    width = data.draw(st.sampled_from([2, 16, 18, 40]))
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    network = shaken(data.draw(blocks(width))).to(dtype).train(data.draw(st.booleans()))
    x = random_sparse((data.draw(st.sampled_from([4, 40])), 20), width, dtype=dtype)
    for tensor in (x.features, *network.parameters()):
        tensor.requires_grad_(data.draw(st.sampled_from([True, True, False])))
    twin = copy.deepcopy(network)
    with engine(name):
        actual, expected = results(network, nn.Sequential.__call__, x), results(twin, one_by_one, x)
        assert torch.equal(actual[0], expected[0])
        for ours, theirs in zip(actual, expected, strict=True):
            # Autograd may add the gradients of three branches in another order.
            assert_close(ours, theirs)
        with torch.no_grad():
            expected = one_by_one(twin.eval(), x)
            assert torch.equal(network.eval()(x).features, expected.features)
        optimized = sl.optimize_for_inference(network)(x)
        assert torch.equal(optimized.coords, expected.coords)
        assert_close(optimized.features, expected.features)


@pytest.mark.parametrize("name", ENGINES)
def test_one_operator_for_norm_activation_convolution_and_sum_agrees_with_dense_torch(name):
    norm, conv = shaken(nn.BatchNorm(20)), nn.SubmanifoldConv(20, 20, dim=2)
    block = nn.Sequential(nn.Residual(nn.Sequential(norm, nn.LeakyReLU(0.1), conv)), nn.ReLU())
    x = random_sparse((40, 30), 20)
    inner = functional.batch_norm(x.features, None, None, norm.norm.weight, norm.norm.bias, True)
    dense = densify(x.with_features(functional.leaky_relu(inner, 0.1)))
    convolved = at_sites(functional.conv2d(dense, conv.weight, conv.bias, padding=1), x.coords)
    with engine(name):
        y = block(x).features
        earlier = {type(node).__name__ for node, _ in y.grad_fn.next_functions if node}
        assert earlier == {"AccumulateGrad"}  # one node, straight from the leaves
        assert_same_function(y, (convolved + x.features).relu(), [x.features, *block.parameters()])


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "autocast"])
@pytest.mark.parametrize("name", ["unet", "vgg", "resnet network.preactivation=true"])
def test_a_packaged_network_gives_the_same_bits_while_it_is_watched(name, precision):
    spec = compose(*f"network={name}".split()).network
    dtype = torch.bfloat16 if precision == "bfloat16" else torch.float32
    network = shaken(sl.build_network(spec, in_channels=3, dim=2, num_classes=4)).to(dtype)
    twin, x = copy.deepcopy(network), random_sparse((32, 32), 3, dtype=dtype)

    def run(model, x):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=precision == "autocast"):
            return model(x)

    with sl.count_costs():
        expected = results(twin, run, x)
    assert all(map(torch.equal, results(network, run, x), expected))


def unit():
    return nn.Sequential(nn.BatchNorm(3), nn.ReLU(), nn.SubmanifoldConv(3, 3, dim=2), nn.ReLU())


def test_a_network_that_is_edited_or_hooked_between_calls_runs_as_it_now_is():
    network, x, seen = nn.Sequential(unit()), random_sparse((8, 8), 3), []
    network(x)
    network[0][1] = nn.LeakyReLU(0.5)
    assert torch.equal(network(x).features, one_by_one(network, x).features)
    for layer in (network[0], *network[0]):
        with layer.register_forward_hook(lambda _, inputs, y: seen.append(y.features)):
            network(x)
    expected = [x]
    for layer in network[0]:
        expected.append(layer(expected[-1]))
    assert all(map(torch.equal, seen, [y.features for y in (expected[-1], *expected[1:])]))
    assert len(seen) == 5


def test_the_normalised_features_are_not_kept_for_backward():
    x, saved = random_sparse((8, 8), 3), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        unit()[:3](x)
    assert [t.data_ptr() for t in saved if t.shape == x.features.shape] == [x.features.data_ptr()]


def test_the_output_of_a_leaky_relu_may_be_overwritten_before_backward():
    network = nn.Sequential(nn.SubmanifoldConv(3, 3, dim=2), nn.LeakyReLU())
    x = random_sparse((8, 8), 3)
    actual, expected = network(x).features.mul_(2), 2 * one_by_one(network, x).features
    assert_same_function(actual, expected, [x.features])


def test_a_gradient_penalty_passes_through_fused_convolutions():
    conv = nn.SubmanifoldConv(16, 16, dim=2)
    network, x = nn.Sequential(nn.Residual(conv), nn.ReLU(), conv), random_sparse((8, 8), 16)

    def penalty_grad(y):
        (grad,) = torch.autograd.grad(y.features.square().sum(), x.features, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), conv.weight)[0]

    assert_close(penalty_grad(network(x)), penalty_grad(one_by_one(network, x)))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (lambda: [nn.BatchNorm(4), nn.SubmanifoldConv(4, 3, dim=2)], "layer 0.0, BatchNorm"),
        (lambda: [nn.BatchNorm(3), nn.SubmanifoldConv(4, 3, dim=2)], "layer 0.1, SubmanifoldConv"),
        (lambda: [nn.BatchNorm(3), nn.SubmanifoldConv(3, 3, dim=3)], "layer 0.1, SubmanifoldConv"),
        (lambda: [nn.Residual(nn.SubmanifoldConv(3, 4, dim=2))], "layer 0.0, Residual.*channels"),
    ],
)
def test_an_error_in_a_fused_step_names_its_own_layer(layers, message):
    with pytest.raises(ValueError, match=message):
        nn.Sequential(nn.Sequential(*layers()))(random_sparse((8, 8), 3))


def test_a_dispatch_mode_sees_an_optimized_models_operators():
    optimized, x = sl.optimize_for_inference(unit()[2:]), random_sparse((8, 8), 3).detach()
    with Recorder() as recorder:
        optimized(x)
    assert [function.name() for function in recorder.calls] == ["sparselight::convolution"]
