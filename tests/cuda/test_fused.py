"""A network's steps on the CUDA backend: fused ends, weights that are packed ahead, and graphs."""

import copy
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from cuda_harness import DEVICE, needs_emulator, needs_gpu, needs_kernels, on_device
from known_variants import precision
from torch.utils.checkpoint import checkpoint

import sparselight as sl
from helpers import assert_close, random_sparse
from pretending import pretend_gpu
from sparselight import nn
from sparselight.configs import compose
from sparselight.ops.cuda import driver
from sparselight.ops.runtime import dispatch

pytestmark = needs_kernels


@pytest.fixture(autouse=True)
def _on_device():
    with on_device():
        yield


def packaged(name="unet network.widths=[16,32] network.depth=1"):
    spec = compose(*f"network={name}".split()).network
    return sl.build_network(spec, in_channels=3, dim=2, num_classes=4).to(DEVICE)


def new_input(dtype=torch.float32, channels=3):
    x = random_sparse((16, 16), channels, 0.6).detach().to(DEVICE, dtype)
    return x.with_features(x.features.requires_grad_())


def results(network, x):
    y = network(x).features
    grads = torch.autograd.grad(y.float().square().sum(), [x.features, *network.parameters()])
    return [y, *grads, *network.buffers()]


@contextmanager
def launches():
    counts, launch = Counter(), driver.Module.launch

    def counted(module, name, *others):
        counts[name] += 1
        launch(module, name, *others)

    with mock.patch.object(driver.Module, "launch", counted):
        yield counts


@pytest.mark.parametrize("kind", ["tf32", "float16", "autocast"])
@pytest.mark.parametrize("preactivation", [False, True])
def test_fused_steps_give_the_bits_of_separate_operators(kind, preactivation):
    dtype = torch.float16 if kind == "float16" else torch.float32
    blocks = " network.block=preact_basic" if preactivation else ""
    network = packaged(f"unet network.widths=[16,32] network.depth=1{blocks}")
    for layer in network.modules():
        if isinstance(layer, nn.SubmanifoldConv | nn.Conv | nn.ConvTranspose | nn.Linear):
            layer.to(dtype)
    twin, x = copy.deepcopy(network), new_input(dtype)
    with precision("tf32"), torch.autocast(DEVICE.type, torch.bfloat16, kind == "autocast"):
        with sl.count_costs():
            expected = results(twin, x)
        assert all(map(torch.equal, results(network, x), expected))


def test_a_fused_step_takes_one_launch_for_each_pass_over_the_rows():
    conv = nn.SubmanifoldConv(8, 8, dim=2, bias=False)
    unit = nn.Sequential(nn.Residual(nn.Sequential(nn.BatchNormReLU(8), conv)), nn.ReLU())
    network, x = nn.Sequential(unit, copy.deepcopy(unit)).to(DEVICE), new_input(channels=8)
    results(network, x)
    with launches() as counts:
        network(x)
    assert counts == {"pack_weights": 1, "moments": 2, "normalize": 2, "convolve": 2}


class Negating(torch.nn.Module):
    """Changes another layer's weight in mid-call, and behind autograd's back."""

    def __init__(self, layer):
        super().__init__()
        self.layers = [layer]

    def forward(self, x):
        self.layers[0].weight.data.neg_()
        return x


def test_no_packed_weight_is_stale():
    first, second = (nn.SubmanifoldConv(3, 3, dim=2, bias=False).to(DEVICE) for _ in range(2))
    network, x = nn.Sequential(first, Negating(second), second), new_input()
    expected = second(first(x)).features
    for factor in (-1, 2, -4):
        assert torch.equal(network(x).features, factor * expected)
        first.weight.data.mul_(2)


def test_more_weights_than_one_launch_packs_with_groups_and_depthwise_layers_among_them():
    layers = [nn.SubmanifoldConv(4, 4, dim=2, groups=(1, 2, 4)[n % 3]) for n in range(33)]
    network = nn.Sequential(*map(nn.Residual, layers)).to(DEVICE)
    x = random_sparse((5, 5), 4).detach().to(DEVICE)
    x.features.requires_grad_()
    with sl.backend("reference"):
        expected = results(network, x)
    results(network, x)
    with launches() as counts:
        for ours, theirs in zip(results(network, x), expected, strict=True):
            assert_close(ours, theirs)
    assert (counts["pack_weights"], counts["pack_weight"]) == (2, 0)


def test_running_statistics_are_torchs_and_count_as_changed():
    ours, theirs = nn.BatchNorm(24, momentum=0.7).to(DEVICE), torch.nn.BatchNorm1d(24, momentum=0.7)
    theirs.to(DEVICE)
    for strided in (False, False, True):
        if strided:
            ours.norm.running_var = ours.norm.running_var.repeat_interleave(2)[::2]
        x, version = new_input(channels=24), ours.norm.running_mean._version
        assert_close(nn.Sequential(ours)(x).features, theirs(x.features))
        assert ours.norm.running_mean._version > version
    for name, expected in theirs.named_buffers():
        assert_close(ours.norm.get_buffer(name), expected)


@pytest.mark.parametrize("way", ["checkpoint", "compile"])
def test_gradients_are_the_same_when_recomputed_or_compiled(way):
    # A checkpoint would update the running statistics twice.
    network, x = packaged().train(way == "compile"), new_input()
    twin = copy.deepcopy(network)
    expected = results(network, sl.plan(twin, x))
    if way == "compile":
        twin.compile(backend="aot_eager", fullgraph=True)
    else:
        twin.forward = lambda x: checkpoint(type(twin).forward, twin, x, use_reentrant=False)
    with mock.patch.object(dispatch, "_open_blocks", []):
        for ours, theirs in zip(results(twin, x), expected, strict=True):
            assert_close(ours, theirs)


INFERENCE = pytest.mark.parametrize(
    ("name", "optimized"),
    [
        (name, optimized)
        for name in ("unet network.widths=[16,32] network.depth=1", "vgg network.width=16")
        for optimized in (False, True)
    ],
)


def planned_inference(name, optimized):
    network, x = packaged(name).eval(), new_input().detach()
    with torch.no_grad():
        sl.plan(network, x)
    model = sl.optimize_for_inference(network) if optimized else network

    @torch.no_grad()
    def run():
        y = model(x)
        return y if torch.is_tensor(y) else y.features

    return run, x.features


@needs_emulator
@INFERENCE
def test_inference_on_cached_plans_neither_waits_nor_copies_from_the_host(name, optimized):
    """Those are what a capture forbids, besides loading a kernel and the driver's allocations."""
    run, _ = planned_inference(name, optimized)
    gpu = pretend_gpu()
    # Under a dispatch mode our operators would take another way.
    with mock.patch.object(torch._C, "_len_torch_dispatch_stack", lambda: 0):
        with gpu.running():
            expected = run()
        with launches() as ours, gpu.running() as counts:
            output = run()
    assert torch.equal(output, expected)
    assert not counts.synchronisations
    assert "copy to or from the host" not in counts.launches
    assert ours["convolve"] > 0 == ours["fill_slots"]


@needs_gpu
@INFERENCE
def test_a_captured_graph_follows_its_input(name, optimized):
    run, features = planned_inference(name, optimized)
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()
    for _ in range(2):
        features.normal_()
        graph.replay()
        assert torch.equal(output, run())
