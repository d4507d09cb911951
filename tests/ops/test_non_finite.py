"""A value that is not finite spoils no more than it does in torch."""

import pytest
import torch
from torch.nn import functional

import sparselight as sl
from helpers import ENGINES, engine


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize("slope", [1.0, 0.0, 0.25])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("is_fused", [False, True])
def test_one_row_through_batch_norm_in_evaluation(name, slope, value, is_fused):
    layer = sl.nn.BatchNorm(3, negative_slope=slope).eval()
    features, upstream = torch.randn(40, 3), torch.randn(40, 3)
    features[7] = value
    features.requires_grad_()
    x = sl.SparseTensor(features, torch.tensor([[0, 2 * row] for row in range(40)]))
    identity = sl.nn.SubmanifoldConv(3, 3, 1, dim=1, groups=3, bias=False).to(features.device)
    identity.weight.data.fill_(1)
    layer.to(features.device)
    with engine(name):
        y = (sl.nn.Sequential(layer, identity) if is_fused else layer)(x).features
        found = torch.autograd.grad(y, (features, layer.norm.bias), upstream)
    z = layer.norm(features)
    z = z.relu() if slope == 0 else functional.leaky_relu(z, slope)
    torch.testing.assert_close(found, torch.autograd.grad(z, (features, layer.norm.bias), upstream))
