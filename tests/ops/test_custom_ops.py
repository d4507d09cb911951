import pytest
import torch

import sparselight as sl
from helpers import Recorder, convolve_in_int8, random_sparse
from sparselight import ops

pytestmark = pytest.mark.usefixtures("each_backend")

# Each takes a two-channel input, a [2, 2, 3, 2] weight and a bias.
OPERATORS = {
    "submanifold": lambda x, w, b: ops.submanifold_conv(x, w, b),
    "strided": lambda x, w, b: ops.conv(x, w, b, 2, 1),
    "transposed": lambda x, w, b: ops.conv_transpose(ops.conv(x, w, b, 2), w, b, 2),
    "generative": lambda x, w, b: ops.conv_transpose(x, w, b, 2, generative=True),
    "depthwise": lambda x, w, b: ops.submanifold_conv(x, w[:, :1], b, groups=2),
    "permuted": lambda x, w, b: ops.submanifold_conv(x, w.permute(1, 0, 3, 2), b),
    "max_pool": lambda x, w, b: ops.max_pool(x, 3, 2),
    "tied_max_pool": lambda x, w, b: ops.max_pool(x, 3, 2, gradient_to_ties=True),
    "avg_pool": lambda x, w, b: ops.avg_pool(x, 3, 2),
    "global_avg_pool": lambda x, w, b: ops.global_avg_pool(x),
    "global_max_pool": lambda x, w, b: ops.global_max_pool(x),
    "batch_norm": lambda x, w, b: ops.batch_norm(
        x.features, None, None, w[:, 0, 0, 0], b, True, negative_slope=0.1
    ),
    "fused": lambda x, w, b: fused_block(x, w, b),
    "unpool": lambda x, w, b: ops.unpool(ops.avg_pool(x, 3, 2), 3, 2),
    "prune": lambda x, w, b: ops.conv(ops.prune(x, x.coords[:, 1] > 1), w),
    "interpolate": lambda x, w, b: ops.interpolate(
        x, w[0, 0].abs() + 1, 1, torch.tensor([0, 1, 1])
    ),
    "local_response_norm": lambda x, w, b: ops.local_response_norm(x, 2, alpha=1.0),
    "to_dense": lambda x, w, b: x.to_dense(),
    "voxelize": lambda x, w, b: sl.voxelize(x.coords[:, 1:], x.features, 2)[0],
}


def fused_block(x, weight, bias):
    """Each fused operator, with every one of its inputs in use."""
    norm, conv = sl.nn.BatchNorm(2).double(), sl.nn.SubmanifoldConv(2, 2, (3, 2), dim=2)
    block = sl.nn.Sequential(
        sl.nn.Residual(sl.nn.Sequential(norm, sl.nn.LeakyReLU(0.1), conv)),
        sl.nn.ReLU(),
        sl.nn.Residual(norm),
        sl.nn.ReLU(),
    )
    for module, values in ((conv, (weight, bias)), (norm.norm, (weight[:, 0, 0, 0], bias))):
        del module.weight, module.bias
        module.weight, module.bias = values
    return block(x)


def prepare(name):
    x = random_sparse((5, 4), 2, 0.5, dtype=torch.float64)
    weight, bias = (torch.randn(s, dtype=torch.float64).requires_grad_() for s in ((2, 2, 3, 2), 2))

    def function(features, weight, bias):
        y = OPERATORS[name](x.with_features(features), weight, bias)
        return y.features if isinstance(y, sl.SparseTensor) else y

    return function, (x.features, weight, bias)


@pytest.mark.parametrize("name", OPERATORS)
def test_gradcheck(name):
    assert torch.autograd.gradcheck(*prepare(name))


def test_opcheck_passes_for_every_registered_operator():
    with Recorder() as recorder:
        for name in OPERATORS:
            function, inputs = prepare(name)
            function(*inputs).sum().backward()
        convolve_in_int8()
    assert {function.name().split("::")[1] for function in recorder.calls} == set(
        torch.ops.sparselight
    )
    for function, arguments in recorder.calls.items():
        differentiable = "grad" not in function.name()
        torch.library.opcheck(
            function,
            tuple(
                a.detach().requires_grad_(a.requires_grad and differentiable)
                if isinstance(a, torch.Tensor)
                else a
                for a in arguments
            ),
        )


def test_a_second_derivative_is_refused_not_wrong():
    function, inputs = prepare("batch_norm")
    (grad,) = torch.autograd.grad(function(*inputs).square().sum(), inputs[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        grad.sum().backward()
