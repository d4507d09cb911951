import copy

import pytest
import torch
from torch import nn

import sparselight as sl
from helpers import assert_close, assert_same_function


@pytest.mark.parametrize("activation", [None, nn.ReLU(inplace=True), nn.LeakyReLU(0.2), nn.Tanh()])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_it_does_what_torchs_modules_do(options, activation):
    ours = nn.BatchNorm1d(5, **options)
    theirs = nn.Sequential(copy.deepcopy(ours), activation or nn.Identity())
    for is_training in (True, True, False):
        features = torch.randn(30, 5, requires_grad=True)
        actual = sl.nn.apply_batch_norm(ours.train(is_training), features, activation)
        assert_same_function(actual, theirs.train(is_training)(features), [features])
    for key, value in theirs[0].state_dict().items():
        assert_close(ours.state_dict()[key], value, 1e-6)


def test_a_hooked_module_is_called():
    norm, relu, seen = nn.BatchNorm1d(2), nn.ReLU(), []
    for module in (relu, norm):
        module.register_forward_hook(lambda module, *_: seen.append(module))
        sl.nn.apply_batch_norm(norm, torch.randn(4, 2), relu)
    assert seen == [relu, norm, relu]


def test_statistics_whose_tracking_was_switched_off_stay():
    network = sl.nn.Sequential(sl.nn.BatchNorm(1))
    norm = network[0].norm
    norm.track_running_stats = False
    y = network(sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0]]])))
    assert y.features.flatten().round().tolist() == [-1, 1]
    assert (norm.running_mean.item(), norm.num_batches_tracked.item()) == (0, 0)
