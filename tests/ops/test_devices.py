"""Every public operator gives on the CUDA backend what it gives on the CPU, forward and backward."""

import pytest
import torch
from cuda_harness import on_device

import sparselight as sl
from helpers import CUDA_MODE, DEVICE, assert_close, random_sparse
from sparselight import ops

pytestmark = [
    pytest.mark.skipif(not CUDA_MODE, reason="see make test-emulated and test-gpu"),
    pytest.mark.cpu_tensors,
]

# Each takes two tensors on different sites, a [4, 4, 3, 3] weight, and real points with their samples.
OPERATORS = {
    "SparseTensor": lambda x, **_: sl.SparseTensor.from_dense(x.to_dense(12)),
    "add": lambda x, y, **_: ops.add([x, y]),
    "avg_pool": lambda x, **_: ops.avg_pool(x, 3, 2),
    "batch_norm": lambda x, **_: ops.batch_norm(x.features, None, None, training=True),
    "broadcast": lambda x, y, **_: ops.broadcast(y.features[:2], x),
    "concat": lambda x, y, **_: ops.concat([x, y]),
    "conv": lambda x, weight, **_: ops.conv(x, weight, stride=2),
    "conv_transpose": lambda x, weight, **_: ops.conv_transpose(
        x, weight, stride=2, generative=True
    ),
    "find_rows": lambda x, y, **_: ops.take_rows(x.features, ops.find_rows(x, y.coords)),
    "global_avg_pool": lambda x, **_: ops.global_avg_pool(x),
    "global_max_pool": lambda x, **_: ops.global_max_pool(x),
    "global_sum_pool": lambda x, **_: ops.global_sum_pool(x),
    "interpolate": lambda x, points, batch, **_: ops.interpolate(
        x, points, 1.5, batch, normalize=True
    ),
    "local_response_norm": lambda x, **_: ops.local_response_norm(x, 3, alpha=0.5),
    "max_pool": lambda x, **_: ops.max_pool(x, 3, 2),
    "prune": lambda x, **_: ops.max_pool(ops.prune(x, x.features[:, 0] > 0), 2),
    "rotary": lambda x, **_: ops.rotary(x.features, x.coords[:, 1:]),
    "sequence_attention": lambda points, **_: ops.sequence_attention(
        points.view(20, 3, 1, 2) / 15, torch.tensor([0, 5, 12, 20])
    ),
    "submanifold_conv": lambda x, weight, **_: ops.submanifold_conv(x, weight),
    "sum_pool": lambda x, y, **_: ops.sum_pool(x, 3, 1, 2, dilation=2, target=y),
    "take_rows": lambda x, batch, **_: ops.take_rows(x.features, batch - 1),
    "union": lambda x, y, **_: ops.union([x, y])[1],
    "unpool": lambda x, **_: ops.unpool(ops.avg_pool(x, 2), 2),
    "voxelize": lambda points, batch, **_: ops.voxelize(points, points, 2.5, batch)[0],
}


def results(name, device):
    """The output's coordinates if it has any, its values, and the gradients."""
    torch.manual_seed(0)
    x, y = (random_sparse((10, 10), 4, 0.5, dtype=torch.float64) for _ in range(2))
    weight = torch.randn(4, 4, 3, 3, dtype=torch.float64, requires_grad=True)
    points = (15 * torch.rand(60, 2, dtype=torch.float64)).requires_grad_()
    inputs = {"x": x, "y": y, "weight": weight, "points": points, "batch": torch.arange(60) % 2}
    output = OPERATORS[name](**{key: value.to(device) for key, value in inputs.items()})
    *coords, values = [output] if torch.is_tensor(output) else [output.coords, output.features]
    assert {tensor.device for tensor in (*coords, values)} == {device}
    upstream = torch.randn(values.shape, dtype=torch.float64).to(device)
    leaves = [x.features, y.features, weight, points]
    return *coords, values, *torch.autograd.grad(values, leaves, upstream, materialize_grads=True)


@pytest.mark.parametrize("name", sorted({*ops.__all__} - {"backend", "per_axis"}))
def test_an_operator_agrees_with_the_cpu(name):
    expected = results(name, torch.device("cpu"))
    with on_device():
        actual = results(name, DEVICE)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, 1e-10)
