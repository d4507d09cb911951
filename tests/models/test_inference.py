import pytest
import torch

import sparselight as sl
from helpers import assert_close, random_sparse
from sparselight.configs import compose
from sparselight.nn.layer import features_of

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
