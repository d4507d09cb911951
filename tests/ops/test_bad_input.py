import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import sparselight as sl
from helpers import DEVICE, random_sparse, sparse
from sparselight import nn, ops

ONE = torch.ones(1, 1, device=DEVICE)
WEIGHT = torch.ones(4, 2, 3, 3, device=DEVICE)


def tensor(coords, features=ONE, *grid):
    return sl.SparseTensor(features, torch.tensor(coords), *grid)


def resized(x):
    x = x.with_features(x.features.detach().clone())
    x.features.resize_(1, 2)
    return x


CASES = [
    (lambda x: tensor([[0, 0.5]]), r"integers, got torch.float32 \(row 0 is \[0.0, 0.5\]"),
    (lambda x: tensor([[0, torch.nan]]), r"row 0 is \[0.0, nan\]"),
    (lambda x: tensor([[0]]), r"shape \[N, 1 \+ D\].*got \[1, 1\]"),
    (lambda x: tensor([[0] * 12]), "1 to 10 axes"),
    (lambda x: tensor([[-1, 0]]), r"sample index.*row 0 is \[-1, 0\]"),
    (lambda x: tensor([[2, 0]], ONE, None, 2), "below the batch_size of 2"),
    (lambda x: tensor([[0, 4]], ONE, 4), r"outside the spatial_size of 4: row 0 is \[0, 4\]"),
    (lambda x: tensor([[0, -1]], ONE, 4), "outside the spatial_size"),
    (lambda x: tensor([[0, 0]], ONE, (4, 4)), "spatial_size needs one value or 1"),
    (lambda x: tensor([[0, 2**62]]), r"limit on a coordinate is 2\*\*44"),
    (lambda x: sparse([[0, 0, 0], [0, 2**40, 2**40]], [1, 2]), r"limit of 2\*\*62 cells"),
    (
        lambda x: ops.submanifold_conv(
            sparse([[0, 0, 0], [0, 2**31 - 1, 2**31 - 1]], [[1, 1]] * 2), WEIGHT
        ),
        r"2\*\*62",
    ),
    (lambda x: tensor([[0, 0]], torch.ones(2, 1)), "2 rows of features for 1 sites"),
    (lambda x: tensor([[0, 0]], torch.ones(1, 0)), "at least one channel"),
    (lambda x: tensor([[0, 0]], ONE.long()), "float32.*got torch.int64"),
    (lambda x: tensor([[0, 0]], ONE.to("meta")), "features are on meta"),
    (lambda x: sl.SparseTensor([[1.0]], x.coords), "features must be a torch.Tensor, got list"),
    (lambda x: sl.SparseTensor.from_dense(ONE), r"got shape \[1, 1\]"),
    (lambda x: sl.voxelize(ONE * torch.inf, ONE, 1), r"finite.*row 0 is \[inf\]"),
    (lambda x: sl.voxelize(ONE, ONE, 0), "voxel_size must be one positive number"),
    (lambda x: sl.voxelize(ONE, ONE, 1, reduce="median"), "unknown reduce 'median'"),
    (lambda x: sl.voxelize(ONE, ONE, 1, torch.zeros(2).long()), "batch must hold 1 integers"),
    (lambda x: sl.voxelize(ONE, torch.ones(2, 1), 1), "2 rows of features"),
    (lambda x: ops.conv(x, torch.ones(4, 3, 3, 3)), "expected 3 input channels, got 2"),
    (lambda x: ops.conv(x, torch.ones(4, 2, 3)), "1 spatial axes, got 2"),
    (lambda x: ops.conv(x, torch.ones(0, 2, 3, 3)), "does not fit"),
    (lambda x: ops.conv(x, WEIGHT.to("meta")), f"weight is on meta, but the input on {DEVICE}"),
    (lambda x: ops.conv(x, WEIGHT.double()), "float32, but the weight is torch.float64"),
    (lambda x: ops.conv(x, WEIGHT, torch.ones(3)), r"bias of shape \[4\]"),
    (lambda x: ops.conv(x, WEIGHT, stride=0), "stride must be from 1"),
    (lambda x: ops.conv(x, WEIGHT, padding=1.5), "padding must be an integer, got 1.5"),
    (lambda x: ops.conv(x, WEIGHT, groups=3), "groups=3 must divide"),
    (lambda x: ops.conv(x.to_dense(), WEIGHT), "SparseTensor, got Tensor.*from_dense"),
    (lambda x: ops.conv(resized(x), WEIGHT), "1 rows of features"),
    (lambda x: ops.max_pool(x, 300), "limit on kernel volume is 65,536"),
    (lambda x: ops.batch_norm(x.features, None, None), "needed unless training"),
    (lambda x: ops.batch_norm(x.features, ONE[0], ONE[0]), "the input has 2 channels"),
    (lambda x: nn.BatchNorm(2).to("meta")(x), "BatchNorm.*on meta"),
    (lambda x: nn.BatchNorm(2).double()(x), "weight is torch.float64"),
    (lambda x: nn.Linear(3, 1)(x), "Linear.*expected 3 input channels"),
    (lambda x: nn.Linear(2, 1).to("meta")(x), "weight is on meta"),
    (lambda x: nn.SubmanifoldConv(3, 4, dim=2, groups=2), "groups=2 must divide in_channels=3"),
    (lambda x: nn.SubmanifoldConv(3, 4, dim=11), "dim must be from 1 to 10, got 11"),
    (lambda x: nn.MaxPool(0), "kernel_size must be at least 1, got 0"),
]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(("action", "message"), CASES, ids=[message for _, message in CASES])
def test_the_error_says_what_came_and_what_was_expected(action, message):
    with pytest.raises((ValueError, TypeError), match=message):
        action(random_sparse((6, 6), 2))


@pytest.mark.cpu_tensors
@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=3, max_size=3))
@example([-1, -(2**63), 2**63 - 1])
def test_overwritten_coordinates_cannot_crash_the_kernels(garbage):
    x = random_sparse((12, 12), 2, 0.8)
    x.coords[::3] = torch.tensor(garbage)
    weight = WEIGHT.cpu()
    for y in (ops.submanifold_conv(x, weight), ops.conv(x, weight, stride=3), ops.max_pool(x, 2)):
        y.features.sum().backward()
        assert len(y.features) == len(y.coords)
    if garbage[0] not in (-1, 0, 1):  # to a map, -1 is a row without a source
        with pytest.raises(ValueError, match="kernel map does not belong"):
            ops.global_avg_pool(x)
