import pytest
import torch

from helpers import assert_close, assert_same_function, at_sites, densify, random_sparse
from sparselight import nn
from sparselight.ops import cpu


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            lambda: nn.SubmanifoldConv(4, 6, dim=3, groups=2),
            lambda: torch.nn.Conv3d(4, 6, 3, 1, 1, groups=2),
        ),
        (
            lambda: nn.Conv(4, 6, (3, 2, 1), 2, 1, dim=3),
            lambda: torch.nn.Conv3d(4, 6, (3, 2, 1), 2, 1),
        ),
        (
            lambda: nn.ConvTranspose(4, 6, 3, 2, dim=3, groups=2, generative=True),
            lambda: torch.nn.ConvTranspose3d(4, 6, 3, 2, groups=2),
        ),
    ],
)
def test_state_dictionaries_and_initial_weights_are_torchs(ours, theirs):
    layer, dense = (torch.manual_seed(1) and make() for make in (ours, theirs))
    torch.testing.assert_close(dict(layer.state_dict()), dict(dense.state_dict()))
    x = random_sparse((5, 6, 4), 4)
    y = layer(x)
    assert_close(y.features, at_sites(dense(densify(x)), y.coords))


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
@pytest.mark.parametrize("shape", [(9, 3), (2, 3, 5)])
def test_batch_norm_follows_torch_through_training_and_evaluation(options, shape):
    ours, theirs = nn.BatchNorm(3, **options), torch.nn.BatchNorm1d(3, **options)
    for training in (True, True, False):
        x = torch.randn(shape, requires_grad=True)
        assert_same_function(ours.train(training)(x), theirs.train(training)(x), [x])
    torch.testing.assert_close(dict(ours.norm.state_dict()), dict(theirs.state_dict()))


def test_a_norm_and_its_activation_fuse_unless_hooked(monkeypatch):
    slopes, original = [], cpu.normalize
    monkeypatch.setattr(
        cpu, "normalize", lambda x, norm: slopes.append(norm.negative_slope) or original(x, norm)
    )
    model, x = nn.Sequential(nn.BatchNorm(3), nn.LeakyReLU(0.2)), random_sparse((6, 6), 3)
    fused = model(x).features
    model[1].register_forward_hook(lambda *_: None)
    assert_same_function(fused, model(x).features, [x.features, *model.parameters()])
    assert slopes == [0.2, 1]


def test_conversion_to_sync_batch_norm_keeps_the_layer():
    model, x = nn.Sequential(nn.BatchNorm(3)), random_sparse((6, 6), 3)
    expected = model(x).features
    assert torch.equal(torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)(x).features, expected)


@pytest.mark.parametrize(
    "name", ["ReLU", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Tanh", "Sigmoid", "Dropout"]
)
def test_pointwise_layers_are_torchs_on_sparse_and_dense_input(name):
    x = random_sparse((6, 6), 3)
    torch.manual_seed(0)
    expected = getattr(torch.nn, name)()(x.features)
    torch.manual_seed(0)
    assert torch.equal(getattr(nn, name)()(x).features, expected)
    torch.manual_seed(0)
    assert torch.equal(getattr(nn, name)()(x.features), expected)


def test_linear_acts_on_the_channels_of_a_dense_grid():
    layer, x = nn.Linear(3, 5), random_sparse((6, 4), 3)
    assert_close(at_sites(layer(densify(x)), x.coords), layer(x).features)
