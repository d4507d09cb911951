import pytest
import torch
from torch.nn import functional

import sparselight as sl
from helpers import (
    assert_close,
    assert_same_function,
    at_sites,
    by_coordinate,
    densify,
    random_sparse,
    sparse,
)
from sparselight import nn


@pytest.fixture
def x():
    return random_sparse((7, 6), 6, samples=3)


def randomised(layer):
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    return layer


def standardised(features):
    return functional.batch_norm(features, None, None, training=True)


def per_sample(x, function):
    result = torch.zeros_like(x.features)
    for sample in range(x.batch_size):
        rows = x.coords[:, 0] == sample
        result[rows] = function(x.features[rows])
    return result


ORACLES = [
    (lambda: nn.NetworkInNetwork(6, 4), lambda m, x: x.features @ m.weight.T + m.bias),
    (
        lambda: nn.AffineReLULinear(6, 4),
        lambda m, x: (m.scale * x.features + m.shift).relu() @ m.linear.weight.T,
    ),
    (
        lambda: nn.BatchNormReLU(6),
        lambda m, x: (standardised(x.features) * m.norm.weight + m.norm.bias).relu(),
    ),
    (
        lambda: nn.BatchNormLeakyReLU(6, 0.3, affine=False),
        lambda m, x: functional.leaky_relu(standardised(x.features), 0.3),
    ),
    (
        lambda: nn.BatchNormInTensor(6, 9, 2),
        lambda m, x: functional.pad(standardised(x.features), (2, 1)),
    ),
    (
        lambda: nn.LayerNorm(6),
        lambda m, x: functional.layer_norm(x.features, [6], m.weight, m.bias),
    ),
    (
        lambda: nn.GroupNorm(6, 3),
        lambda m, x: per_sample(
            x, lambda f: functional.group_norm(f.T[None], 3, m.weight, m.bias)[0].T
        ),
    ),
    (
        lambda: nn.SqueezeExcite(6, 2),
        lambda m, x: per_sample(
            x, lambda f: f * m.excite(m.squeeze(f.mean(0)[None]).relu()).sigmoid()
        ),
    ),
    (
        lambda: nn.DepthwiseConv(6, dim=2),
        lambda m, x: at_sites(
            functional.conv2d(densify(x), m.weight, m.bias, padding=1, groups=6), x.coords
        ),
    ),
    (lambda: nn.OnFeatures(torch.nn.PReLU(6)), lambda m, x: m.module(x.features)),
    (lambda: nn.DropChannels(6, 2), lambda m, x: x.features[:, 2:]),
]


@pytest.mark.parametrize(
    ("make", "oracle"), ORACLES, ids=[type(make()).__name__ for make, _ in ORACLES]
)
def test_a_layer_follows_its_formula_and_agrees_with_its_dense_form(make, oracle, x):
    layer = randomised(make())
    assert_same_function(layer(x).features, oracle(layer, x), [x.features, *layer.parameters()])
    if "grid" in layer.takes:
        full = random_sparse((4, 3), 6, density=1)
        assert_close(layer(densify(full)), densify(layer(full)))


def test_batch_norm_into_another_tensor_is_a_concatenation(x):
    wide = x.with_features(torch.randn(len(x.coords), 8))
    expected = torch.cat([wide.features[:, :2], standardised(x.features)], 1)
    assert_same_function(nn.BatchNormInTensor(6, 8, 2)(x, wide).features, expected, [x.features])


def test_densenet_block(x):
    block, z = randomised(nn.DenseNetBlock(6, 2, 3, dim=2)), standardised(x.features)
    for first, norm, conv, _ in block.layers:
        hidden = standardised((first.scale * z + first.shift).relu() @ first.linear.weight.T)
        hidden = x.with_features((hidden * norm.norm.weight + norm.norm.bias).relu())
        grown = at_sites(functional.conv2d(densify(hidden), conv.weight, padding=1), x.coords)
        z = torch.cat([z, standardised(grown)], 1)
    assert z.shape[1] == block.out_channels == 12
    assert_same_function(block(x).features, z, [x.features, *block.parameters()], 1e-3)


def test_batchwise_dropout_has_one_mask_for_the_batch():
    layer, ones = nn.BatchwiseDropout(0.25), torch.ones(5, 2000)
    y = layer(ones)
    assert (y == y[0]).all()
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    assert y.mean().item() == pytest.approx(1, abs=0.05)
    assert torch.equal(layer.eval()(ones), ones)


def test_stop_gradient_passes_back_zeros(x):
    y = nn.StopGradient()(x).features
    y.backward(torch.full_like(y, torch.nan))
    assert torch.equal(y, x.features)
    assert torch.equal(x.features.grad, torch.zeros_like(y))


def test_list_containers_work_across_different_sites():
    pair = [sparse([[0, 2]], [1], 4), sparse([[0, 1]], [10], 4)]
    assert by_coordinate(nn.Add()(pair)) == {(0, 1): [10], (0, 2): [1]}
    assert by_coordinate(nn.Join()(pair)) == {(0, 1): [0, 10], (0, 2): [1, 0]}
    assert [t.features.flatten().tolist() for t in nn.Union()(pair)] == [[0, 1], [10, 0]]


def test_dense_layers_and_their_sizes():
    spec = [
        {"unflatten": 2}, {"dense_conv_transpose": {"out_channels": 3, "kernel_size": 4, "stride": 2}},
        {"dense_conv": 5}, {"dense_max_pool": 2}, {"dense_avg_pool": {"kernel_size": 2, "stride": 1}},
        "local_response_norm", "flatten", {"linear": 2},
    ]  # fmt: skip
    for dim in (1, 2, 3):
        network = sl.build_network(spec, in_channels=8, dim=dim)
        assert network[-1].in_channels == 5 * 2**dim
        batch = torch.randn(4, 8) * 100
        assert_close(network(batch)[:1], network(batch[:1]))


def test_batch_builder():
    builder = nn.BatchBuilder(2, 4)
    builder.add_sample()
    builder.set_sites([[3, 3], [0, 1], [3, 3]], [[1.0], [2.0], [3.0]])
    builder.set_sites([[0, 1]], [[4.0]], overwrite=True)
    builder.set_sites([[0, 1]], [[5.0]])
    builder.add_dense_sample(
        torch.tensor([[[9.0, 0.5], [-2.0, 7.0]]]).mT, offset=(-1, 2), threshold=0.5
    )
    builder.set_sites([[3, 0, 0]], [[8.0]])
    builder.add_sample()
    x = builder.build()
    assert list(by_coordinate(x).items()) == [
        ((0, 3, 3), [1]),
        ((0, 0, 1), [4]),
        ((1, 0, 3), [7]),
        ((3, 0, 0), [8]),
    ]
    assert x.batch_size == 5
    with pytest.raises(ValueError, match=r"outside the grid of size 4x4: row 0 is \[4, 4, 0\]"):
        builder.set_sites([[4, 0]], [[1.0]])
    with pytest.raises(ValueError, match=r"features of shape \[1, 1\]"):
        builder.set_sites([[0, 0]], [[1.0, 2.0]])


@pytest.mark.parametrize("preset", ["dcgan", "kaiming"])
def test_initialisation_presets(preset):
    convolutions = [
        nn.SubmanifoldConv(32, 64, dim=2), nn.ConvTranspose(64, 32, 3, dim=2, groups=2, bias=False),
        torch.nn.Conv2d(32, 64, 3), torch.nn.ConvTranspose2d(32, 64, 3),
    ]  # fmt: skip
    linear, norms = (
        nn.Linear(100, 100),
        [nn.BatchNorm(3000).norm, torch.nn.BatchNorm2d(3000), nn.GroupNorm(3000)],
    )
    model = randomised(nn.Sequential(*convolutions, linear, *norms, nn.BatchNorm(2, affine=False)))
    nn.initialize(model, preset)
    dcgan = preset == "dcgan"
    for layer in convolutions:
        assert layer.weight.std().item() == pytest.approx(
            0.02 if dcgan else (2 / 288) ** 0.5, rel=0.05
        )
    assert linear.weight.std().item() == pytest.approx(0.02 if dcgan else 1, rel=0.05)
    for norm in norms:
        assert torch.std_mean(norm.weight.detach()) == pytest.approx((0.02 * dcgan, 1), abs=0.002)
    assert not any(p.any() for name, p in model.named_parameters() if name.endswith("bias"))
