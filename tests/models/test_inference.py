import copy
import pickle

import pytest
import torch

import sparselight as sl
from helpers import assert_close, engine, random_sparse
from sparselight.configs import compose
from sparselight.nn.layer import features_of
from sparselight.ops.cpu import library

# Each would be spoilt by working in place on a value that something else still reads.
HAZARDS = [
    ["relu", {"residual": ["relu"]}],
    [{"linear": 3}, {"residual": ["relu", {"linear": 3}]}, {"residual": ["identity"]}, "relu"],
    [{"linear": 3}, {"residual": {"layers": [{"linear": 3}], "shortcut": "relu"}}],
    [{"linear": 3}, {"concat": ["relu", "identity"]}],
    [
        {"linear": 3},
        {
            "unet": {
                "channels": [3, 3],
                "encode": {"linear": 3},
                "down": ["relu", {"max_pool": 2}],
                "up": {"unpool": 2},
            }
        },
    ],
    [
        {"max_pool": 2},
        {"conv_transpose": {"out_channels": 6, "kernel_size": 2, "stride": 2, "groups": 3}},
        "batch_norm_leaky_relu",
    ],
    [
        {"sequential": [{"linear": 3}, "batch_norm"], "repeat": 2, "shared": True},
        "batch_norm",
        "relu",
    ],
]


def trained(spec):
    network = sl.build_network(spec, in_channels=3, dim=2, num_classes=4)
    for name, tensor in network.state_dict().items():
        if ".norm." in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith(("weight", "var")) else tensor.normal_(
                0, 0.2
            )
    return network


@pytest.mark.parametrize(
    "spec",
    [
        *HAZARDS,
        "unet",
        "fcn",
        "vgg_plus",
        "resnet network.preactivation=true",
        "densenet",
        "dense_vgg",
    ],
    ids=str,
)
def test_the_same_outputs_with_the_model_and_input_untouched(spec):
    network = trained(
        compose(*f"network={spec}".split()).network if isinstance(spec, str) else spec
    )
    x = random_sparse((32, 32), 3).detach()
    before, optimized = x.features.clone(), sl.optimize_for_inference(network)
    actual = optimized(x)
    assert network.training
    assert torch.equal(x.features, before)
    assert not x._sites._own_maps
    assert_close(features_of(actual), features_of(network.eval()(x)))


def test_a_unet_keeps_no_batch_norm_and_no_coarse_sites():
    optimized = sl.optimize_for_inference(trained(compose("network=unet").network))
    assert not any(isinstance(module, sl.nn.BatchNorm) for module in optimized.modules())
    y = optimized(random_sparse((32, 32), 3).detach())
    assert not y._sites._coarser


class ShiftedNorm(sl.nn.BatchNorm):
    def forward(self, x, negative_slope=None):
        y = super().forward(x, negative_slope)
        return y.with_features(y.features + 1)


class Skipped(sl.nn.Linear):
    def forward(self, x):
        return x


def doubled(layer):
    layer.register_forward_hook(lambda _, inputs, y: y.with_features(2 * y.features))
    return layer


def patched(layer):
    layer.forward = lambda x: x.with_features(x.features.flip(1))
    return layer


def convolution():
    return sl.nn.SubmanifoldConv(3, 3, dim=2)


CUSTOMISED = {
    "a subclass of a norm": lambda: [convolution(), ShiftedNorm(3)],
    "a subclass that returns its input": lambda: [Skipped(3, 3), sl.nn.ReLU()],
    "a hook on a norm": lambda: [convolution(), doubled(sl.nn.BatchNorm(3))],
    "a hook on a convolution": lambda: [doubled(convolution()), sl.nn.BatchNorm(3)],
    "a hook on an activation": lambda: [convolution(), doubled(sl.nn.ReLU())],
    "a hook on an identity": lambda: [convolution(), doubled(sl.nn.Identity())],
    "a hook on a block": lambda: [doubled(sl.nn.Sequential(convolution())), sl.nn.BatchNorm(3)],
    "a hook on a residual": lambda: [doubled(sl.nn.Residual(convolution()))],
    "a patched norm": lambda: [convolution(), patched(sl.nn.BatchNorm(3)), sl.nn.ReLU()],
}


@pytest.mark.parametrize("layers", CUSTOMISED.values(), ids=CUSTOMISED)
def test_what_a_user_customised_still_runs(layers):
    network, x = sl.nn.Sequential(*layers()), random_sparse((8, 8), 3).detach()
    for _ in range(9):  # moves the running statistics
        network(x.with_features(x.features + 2))
    before, expected = x.features.clone(), x
    for layer in network.eval():
        expected = layer(expected)
    assert_close(sl.optimize_for_inference(network)(x).features, expected.features)
    assert torch.equal(x.features, before)


def classifier(*more):
    return sl.nn.Sequential(
        sl.nn.SubmanifoldConv(3, 20, dim=2, bias=False),
        sl.nn.BatchNormLeakyReLU(20, 0.1),
        sl.nn.SubmanifoldConv(20, 6, dim=2, groups=2, bias=False),
        sl.nn.DepthwiseConv(6, (2, 3), dim=2),
        *more,
        sl.nn.GlobalAvgPool(),
        sl.nn.Linear(6, 4),
    )


def native_calls(monkeypatch):
    """The names of the entry points that are called from now on."""
    names, entry = [], library._entry
    monkeypatch.setattr(library, "_entry", lambda isa, name: names.append(name) or entry(isa, name))
    return names


TAILS = {
    "none": lambda: [],
    "pools": lambda: [
        sl.nn.MaxPool(3, 2, 1),
        sl.nn.DepthwiseConv(6, (2, 3), dim=2),
        sl.nn.MaxPool(2),
    ],
    "strided": lambda: [sl.nn.Conv(6, 6, 3, 2, dim=2, dilation=2), sl.nn.ReLU()],
    "few sites are left": lambda: [sl.nn.MaxPool(1, 12), sl.nn.Conv(6, 6, 1, dim=2)],
}


@pytest.mark.parametrize("isa", library.available_isas())
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
def test_a_chain_is_one_native_call_that_agrees_with_the_reference(isa, dtype, tail, monkeypatch):
    network = classifier(*tail()).to(dtype).eval()
    optimized, names = sl.optimize_for_inference(network), native_calls(monkeypatch)
    for size, density in [((13, 12), 0.3), ((13, 12), 0.02), ((60, 50), 0.5)]:
        x = random_sparse(size, 3, density, dtype=dtype).detach()
        x = sl.SparseTensor(x.features, x.coords, size, batch_size=3)  # the last sample is empty
        with sl.backend("reference"):
            expected = network(x)
        with engine(isa):
            assert_close(optimized(x), expected)
            names.clear()
            optimized(x)
        assert names == ["run_chain"]


def test_a_chain_follows_changes_of_its_weights_and_survives_copies():
    first, second = (sl.optimize_for_inference(classifier()) for _ in range(2))
    x = random_sparse((9, 9), 3).detach()
    assert not torch.equal(first(x), second(x))
    first.load_state_dict(second.state_dict())
    for model in (first, copy.deepcopy(first), pickle.loads(pickle.dumps(first))):
        assert torch.equal(model(x), second(x))
    assert_close(first.double()(x.to(torch.float64)), second(x), 1e-5)


def test_input_that_no_chain_takes_runs_or_fails_as_ever():
    network = classifier(sl.nn.MaxPool(4)).eval()
    optimized, x = sl.optimize_for_inference(network), random_sparse((9, 9), 3).detach()
    unbounded = sl.SparseTensor(x.features, x.coords)
    assert_close(optimized(unbounded), network(unbounded))
    with sl.count_costs() as costs:
        assert_close(optimized(x), network(x))
    assert costs.layers["layers.0"].multiply_adds == costs.layers["0"].multiply_adds > 0
    for wrong, message in [((9, 9), "Conv.*expected 3 input"), ((3, 3), "MaxPool.*size")]:
        with pytest.raises(ValueError, match=message):
            optimized(random_sparse(wrong, 2 if wrong == (9, 9) else 3, 0.9).detach())


def test_keyword_arguments_reach_the_last_layer():
    network = sl.nn.Sequential(sl.nn.BatchNormReLU(3), sl.nn.Conv(3, 2, 2, 2, dim=2)).eval()
    x, target = random_sparse((8, 8), 3).detach(), random_sparse((4, 4), 1)
    y = sl.optimize_for_inference(network)(x, target=target)
    assert y.coords is target.coords
    assert_close(y.features, network(x, target=target).features)
