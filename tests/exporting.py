"""What the tests of export share."""

import random
from contextlib import contextmanager
from unittest import mock

import onnx
import onnxruntime
import torch

import sparselight as sl
from helpers import assert_close
from sparselight.configs import compose

TOLERANCE = 1e-4


@contextmanager
def as_if_exporting():
    """Run at once the operators that `torch.export` would record, which takes it seconds."""
    with mock.patch.object(torch.compiler, "_is_exporting_flag", True):
        assert torch.compiler.is_exporting()
        yield


def random_sites(count, dim, size=None, samples=(0, 1), channels=3, low=-6, side=12):
    """Shuffled coordinates and features. Without a `size` they start at `low`."""
    cells = torch.randint(size or side, (count, dim)) + (0 if size else low)
    sample = torch.tensor(samples)[torch.arange(count) % len(samples)]
    coords = torch.column_stack([sample, cells]).unique(dim=0)
    return coords[torch.randperm(len(coords))], torch.randn(len(coords), channels)


def hard_inputs(dim, size=None, **options):
    """Many sites with an empty sample between, one site after an empty sample, and none."""
    yield random_sites(500, dim, size, samples=(0, 2, 3), **options)
    yield random_sites(1, dim, size, samples=(1,), **options)
    yield random_sites(0, dim, size, **options)


def calibrated(network, x):
    """With random norms that fit `x`, so that every layer shows in the outputs."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0
            for parameter in module.parameters():
                parameter.data += 0.3 * torch.randn_like(parameter)
    network.train()(x)
    return network.eval()


def packaged(family, settings="", dim=2, size=None, in_channels=3, **options):
    spec = compose(f"network={family}", *(f"network.{s}" for s in settings.split())).network
    network = sl.build_network(
        spec, in_channels=in_channels, dim=dim, num_classes=5, spatial_size=size
    )
    coords, features = random_sites(900, dim, size, range(6), in_channels, **options)
    return calibrated(network, sl.SparseTensor(features, coords, size))


def random_network(seed):
    """A level with random windows and widths, its inputs, and its grid's size."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dim, size = draw.randint(1, 3), draw.choice([None, 14])

    def axes(least, most):
        return [draw.randint(least, most) for _ in range(dim)]

    window = {"kernel_size": axes(1, 4), "stride": axes(1, 3), "padding": axes(0, 2)}
    widths = {"out_channels": 6, "groups": draw.choice([1, 1, 3]), "dilation": axes(1, 2)}
    down, up = draw.choice(
        [
            ({"conv": window | widths}, {"conv_transpose": window | widths}),
            ({"max_pool": window}, {"unpool": window}),
            ({"avg_pool": window}, {"conv_transpose": window | {"out_channels": 2}}),
        ]
    )
    in_place = {"submanifold_conv": widths | {"kernel_size": axes(1, 4)}}
    layers = [{"concat": [in_place, [down, "batch_norm_relu", up]]}]
    layers += draw.choice([[], [], ["global_max_pool"], ["global_avg_pool"]])
    network = sl.build_network(layers, in_channels=3, dim=dim, spatial_size=size)
    coords, features = random_sites(200, dim, size)
    return (
        calibrated(network, sl.SparseTensor(features, coords, size)),
        hard_inputs(dim, size),
        size,
    )


def at_full_size(family, size):
    """A packaged network and its inputs. A dense grid starts at 0, and must survive its pools."""
    where = {"low": 8, "side": 24} if family.startswith("dense_") else {"low": -20, "side": 40}
    return packaged(family, size=size, **where), list(hard_inputs(2, size, **where))[:2]


def rows_of(network, coords, features, size=None):
    y = network(sl.SparseTensor(features, coords, size))
    return y.features if isinstance(y, sl.SparseTensor) else y


def standard_session(path):
    """It also checks the file against ONNX's own definition."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 18)]
    assert not model.functions
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def first_output(session, coords, features):
    feed = {"coords": coords.numpy(), "features": features.numpy()}
    return torch.from_numpy(session.run(None, feed)[0])


def assert_agrees(session, network, inputs, size=None):
    for coords, features in inputs:
        expected = rows_of(network, coords, features, size)
        assert_close(first_output(session, coords, features), expected, TOLERANCE)
