import pytest
import torch

import sparselight as sl
from helpers import random_sparse
from sparselight.configs import compose


def build(*overrides, dim=2):
    return sl.build_network(compose(*overrides).network, in_channels=3, dim=dim, num_classes=7)


def count(network, kind):
    return sum(isinstance(module, kind) for module in network.modules())


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize(
    "overrides",
    ["network=vgg", "network=resnet", "network=resnet network.block=bottleneck", "network=unet"],
)
def test_every_parameter_gets_a_gradient(overrides, dim):
    network, x = build(*overrides.split(), dim=dim), random_sparse((16,) * dim, 3, 0.2, samples=3)
    y = network(x)
    logits = y.features if "unet" in overrides else y
    assert logits.shape == (len(x.coords) if "unet" in overrides else 3, 7)
    logits.square().sum().backward()
    assert all(torch.isfinite(p.grad).all() and p.grad.any() for p in network.parameters())


def test_overrides_reach_the_layers():
    network = build("network.width=8", "network.depth=3", "network.act=tanh", "network.norm=null")
    assert count(network, sl.nn.SubmanifoldConv) == count(network, sl.nn.Tanh) == 12
    assert count(network, sl.nn.BatchNorm) == 0
    assert network.head.in_channels == 32
    assert count(build("network=resnet", "network.depths.1=4"), sl.nn.Residual) == 8
