import copy
import pickle
import re
from pathlib import Path

import pytest
import torch

import sparselight as sl
from helpers import FAMILIES, PER_SITE, assert_close, assert_same_function, random_sparse
from sparselight.configs import compose

ROOT = Path(__file__).parents[2]


def build(family, settings="", dim=2, **options):
    overrides = [f"network.{setting}" for setting in settings.split()]
    spec = compose(f"network={family}", *overrides).network
    return sl.build_network(spec, **{"in_channels": 3, "dim": dim, "num_classes": 7, **options})


def count(network, kind):
    return sum(isinstance(module, kind) for module in network.modules())


def logits_of(y):
    return y.features if isinstance(y, sl.SparseTensor) else y


@pytest.mark.parametrize(
    ("family", "settings", "dim"),
    [
        *((family, "", 2) for family in FAMILIES),
        ("resnet", "block=bottleneck", 3),
        ("resnet", "preactivation=true init=dcgan", 1),
        ("unet", "block=preact_basic down=preact_down up=preact_up", 3),
    ],
)
def test_every_parameter_gets_a_gradient(family, settings, dim):
    network, x = build(family, settings, dim), random_sparse((31,) * dim, 3, 0.3**dim, samples=3)
    logits = logits_of(network(x))
    assert logits.shape == (len(x.coords) if family in PER_SITE else 3, 7)
    logits.square().sum().backward()
    assert all(torch.isfinite(p.grad).all() for p in network.parameters())
    assert all(p.grad.any() for name, p in network.named_parameters() if "weight" in name)


def test_minkunet34_has_the_parameters_of_its_definition():
    def normed(volume, inputs, outputs):
        return volume * inputs * outputs + 2 * outputs

    def stage(inputs, width, depth):
        first = normed(27, inputs, width) + (inputs != width) * normed(1, inputs, width)
        return first + (2 * depth - 1) * normed(27, width, width)

    expected = normed(125, 3, 32) + 96 * 20 + 20
    for inputs, width, depth in [(32, 32, 2), (32, 64, 3), (64, 128, 4), (128, 256, 6)]:
        expected += normed(8, inputs, inputs) + stage(inputs, width, depth)
    for inputs, width, skip in [(256, 256, 128), (256, 128, 64), (128, 96, 32), (96, 96, 32)]:
        expected += normed(8, inputs, width) + stage(width + skip, width, 2)
    network = build("minkunet34", dim=3, num_classes=20)
    assert sum(parameter.numel() for parameter in network.parameters()) == expected


def test_the_small_litept_has_the_parameters_of_the_published_one():
    network = build("litept_small", dim=3, in_channels=6, num_classes=20)
    counted = sum(parameter.numel() for parameter in network.parameters())
    # Counted in its authors' file, less the biases that a batch norm cancels, and with a head.
    assert counted == 12_712_932 - (972 + 2 * 540) + 73 * 20
    layers = [layer for layer in network.modules() if isinstance(layer, sl.nn.Attention)]
    assert [layer.heads for layer in layers] == [14] * 6 + [28] * 2
    assert len({layer.order for layer in layers[:4]}) == 4


def test_overrides_reach_the_layers():
    network = build("vgg", "width=8 depth=3 act=tanh norm=null init=dcgan")
    assert count(network, sl.nn.SubmanifoldConv) == count(network, sl.nn.Tanh) == 12
    assert count(network, sl.nn.BatchNorm) == 0
    assert network.head.in_channels == 32
    assert not network.head.bias.any()
    assert count(build("resnet", "depths.1=4"), sl.nn.Residual) == 8


def test_the_dense_twin_computes_the_same_on_a_full_grid():
    sparse, dense = build("vgg", "width=4"), build("dense_vgg", "width=4")
    dense.load_state_dict(dict(zip(dense.state_dict(), sparse.state_dict().values(), strict=True)))
    x = random_sparse((15, 15), 3, density=1, samples=3)
    assert_same_function(dense(x), sparse(x), [x.features], 1e-3)


def documented_examples():
    """The rows of the table of SparseConvNet's example networks."""
    text = (ROOT / "docs/reference/stand-ins.md").read_text()
    return re.findall(r"^\| ([^|]+) \| `(\w+)` \| `(.+)` \| (\d+)(³?) \|$", text, re.MULTILINE)


@pytest.mark.parametrize(("name", "family", "settings", "size", "cubed"), documented_examples())
def test_sparseconvnets_example_networks(name, family, settings, size, cubed):
    dim = 3 if cubed else 2
    network = build(family, f"padding=0 {settings}", dim, num_classes=183)
    assert network.input_size(1) == (int(size),) * dim
    stated = {"Assamese VGG+": 97_295, "Assamese ResNet": 139_551}
    if name in stated:
        assert sum(p.numel() for p in network.parameters()) == stated[name]
    if family == "densenet":
        last_block = [m for m in network.modules() if isinstance(m, sl.nn.DenseNetBlock)][-1]
        assert last_block.out_channels == (128 if name == "DenseNet-B" else 144)
    assert network(random_sparse((int(size),) * dim, 3, 0.01)).shape == (2, 183)


def test_all_nineteen_examples_are_documented():
    assert len(documented_examples()) == 19


def test_input_sizes():
    assert build("deepcnet", "widths=[2,2,2,2,2]").input_size((1, 3)) == (48, 80)
    assert build("unet").input_size(51) == (51, 51)
    with pytest.raises(ValueError, match="no input size gives"):
        sl.nn.Sequential(sl.nn.ConvTranspose(1, 1, 2, 2, dim=1, generative=True)).input_size(5)


@pytest.mark.parametrize(("side", "last_padding"), [(21, 1), (24, 0), (None, 0)])
def test_deepcnet_pads_only_a_grid_that_would_vanish(side, last_padding):
    network = sl.build_network("deepcnet", in_channels=1, dim=2, num_classes=2, spatial_size=side)
    convolutions = [layer for layer in network.modules() if isinstance(layer, sl.nn.Conv)]
    assert [layer.geometry.padding[0] for layer in convolutions] == [0, 0, 0, last_padding]


EVERY_KIND_OF_LAYER = [
    {"unet": {
        "channels": [8, 8], "encode": [{"submanifold_conv": "$channels"}, "batch_norm", "relu"],
        "down": {"conv": {"out_channels": 8, "kernel_size": 2, "stride": 2}},
        "up": ["squeeze_excite", {"conv_transpose": {"out_channels": 8, "kernel_size": 2, "stride": 2}}],
    }},
    {"residual": ["depthwise_conv", "group_norm", "gelu", {"linear": 8}]},
    {"densenet_block": {"layers": 1, "growth": 4}}, "layer_norm", "local_response_norm", {"prune": -10},
    {"max_pool": 2}, {"avg_pool": 2}, {"unpool": 2}, "to_dense", {"dense_conv": 4}, "global_avg_pool", {"linear": 3},
]  # fmt: skip


@pytest.mark.parametrize(
    "way", ["deepcopy", "pickle", "autocast", pytest.param("compile", marks=pytest.mark.slow)]
)
def test_a_model_survives(way):
    network, x = (
        sl.build_network(EVERY_KIND_OF_LAYER, in_channels=3, dim=2),
        random_sparse((8, 8), 3),
    )
    expected = network(x)
    if way == "autocast":
        with torch.autocast("cpu", torch.bfloat16):
            actual = network(x)
        actual.sum().backward()
        assert_close(actual, expected)
    elif way == "compile":
        compiled = torch.compile(network, backend="aot_eager")
        assert_same_function(compiled(x), expected, [x.features, *network.parameters()])
        other = random_sparse((12, 8), 3, samples=3)
        assert_close(compiled(other), network(other))
    else:
        duplicate = (
            copy.deepcopy(network) if way == "deepcopy" else pickle.loads(pickle.dumps(network))
        )
        assert torch.equal(duplicate(x), expected)
