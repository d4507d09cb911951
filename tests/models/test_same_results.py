"""`optimize_for_inference` against the plain network."""

import random

import pytest
import torch

import sparselight as sl
from helpers import assert_close, random_sparse
from sparselight import nn

WIDTH = 4


def test_an_activation_in_place_reaches_the_shortcut():
    spec = [{"linear": 4}, {"residual": [{"relu": {"inplace": True}}, {"submanifold_conv": 8}]}]
    network = sl.build_network(spec, in_channels=3, dim=2).eval()
    x = random_sparse((9, 9), 3).detach()
    with torch.no_grad():
        assert_close(sl.optimize_for_inference(network)(x).features, network(x).features)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_decoder_follows_an_optimised_encoder(mode):
    down = [nn.Conv(3, 5, 2, 2, dim=2), nn.BatchNormReLU(5), nn.MaxPool(2)]
    encoder = nn.Sequential(*down).eval()
    decoder = nn.Sequential(nn.Unpool(2), nn.ConvTranspose(5, 2, 2, 2, dim=2))
    x = random_sparse((12, 12), 3).detach()
    with mode():
        expected = decoder(encoder(x))
        for second in (decoder, sl.optimize_for_inference(decoder)):
            found = second(sl.optimize_for_inference(encoder)(x))
            assert torch.equal(found.coords, x.coords)
            assert_close(found.features, expected.features)


def test_a_classifier_still_frees_its_finer_sites():
    parents = []
    layers = [nn.MaxPool(2), nn.MaxPool(2), nn.GlobalMaxPool(), nn.Linear(3, 2)]
    optimized = sl.optimize_for_inference(nn.Sequential(*layers))
    optimized.layers[2].register_forward_pre_hook(lambda _, xs: parents.append(xs[0]._parent))
    optimized(random_sparse((12, 12), 3).detach())
    assert parents == [None]


class Halve(torch.nn.Module):
    def forward(self, x):
        x.features.mul_(0.5)
        return x


def random_norm(draw):
    layer = nn.BatchNorm(WIDTH, negative_slope=draw.choice([1, 1, 0, 0.2, -0.5]))
    layer.norm.running_mean.normal_(0, 0.3)
    layer.norm.running_var.uniform_(0.5, 2)
    layer.norm.weight.data.normal_()
    return layer


def random_layer(draw, depth):
    """It keeps the width and the grid, but may overwrite its input."""

    def some():
        return nn.Sequential(*(random_layer(draw, depth - 1) for _ in range(draw.randint(0, 3))))

    plain = [
        lambda: nn.SubmanifoldConv(WIDTH, WIDTH, dim=2, bias=draw.random() < 0.5),
        lambda: nn.SubmanifoldConv(WIDTH, WIDTH, 2, dim=2, groups=2),
        lambda: nn.Linear(WIDTH, WIDTH),
        lambda: random_norm(draw),
        lambda: random_norm(draw),
        lambda: draw.choice([nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU])(inplace=draw.random() < 0.5),
        lambda: nn.ReLU(inplace=draw.random() < 0.5),
        lambda: nn.OnFeatures(torch.nn.Hardtanh(inplace=True)),
        draw.choice([nn.Identity, nn.Dropout, Halve]),
    ]
    nested = [
        lambda: nn.Residual(some()),
        lambda: nn.Residual(some(), some()),
        lambda: nn.Sum(*(some() for _ in range(draw.randint(1, 3)))),
        lambda: nn.Sequential(nn.Concat(some(), some()), nn.Linear(2 * WIDTH, WIDTH)),
        lambda: nn.Repeat(some(), 2),
        lambda: nn.Sequential(nn.MaxPool(2), some(), nn.ConvTranspose(WIDTH, WIDTH, 2, 2, dim=2)),
    ]
    return draw.choice(nested if depth and draw.random() < 0.5 else plain)()


def assert_agrees(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    layers = [random_layer(draw, 2) for _ in range(4)]
    layers.insert(2, nn.Residual(nn.Conv(WIDTH, WIDTH, 3, 1, 1, dim=2)))  # it adds sites
    layers += draw.choice([[], [nn.MaxPool(2)], [nn.MaxPool(2), nn.GlobalAvgPool()]])
    network = nn.Sequential(*layers).double().eval()
    x = random_sparse((8, 8), WIDTH, dtype=torch.float64).detach()
    found = sl.optimize_for_inference(network)(x.with_features(x.features.clone()))
    # A global hook makes the containers call their layers one by one.
    with torch.no_grad(), torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        expected = network(x)
    if isinstance(expected, sl.SparseTensor):
        assert torch.equal(found.coords, expected.coords), seed
        found, expected = found.features, expected.features
    assert_close(found, expected)


def test_random_networks():
    for seed in range(100):
        assert_agrees(seed)
