"""Inputs and oracles that the tests share. The oracles use nothing from sparselight."""

import itertools
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import torch
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import arm_bridge
import sparselight as sl
from sparselight.models.int8 import quantized
from sparselight.ops.cpu import library
from sparselight.ops.runtime import dispatch

# "emulator" or "gpu" turns the operator tests on the CUDA backend instead. See cuda.mk.
CUDA_MODE = os.environ.get("SPARSELIGHT_TEST_CUDA")
DEVICE = torch.device("cuda", 0) if CUDA_MODE == "gpu" else torch.device("cpu")
# The folder of an Arm build, which the CPU backend then calls under qemu. See `make test-arm`.
if ARM_BUILD := os.environ.get("SPARSELIGHT_TEST_ARM"):
    arm_bridge.install(ARM_BUILD)
# Builds such as avx2 and avx2_vnni share their float32 kernels, so the last of them stands for all.
_BEST_BUILDS = {isa.partition("_")[0]: isa for isa in library.available_isas()}
COMPILED_ENGINES = ["cuda"] if CUDA_MODE else list(_BEST_BUILDS.values())
ENGINES = COMPILED_ENGINES if CUDA_MODE else ["reference", *COMPILED_ENGINES]

# The packaged networks that give logits. The VAE is trained with its task.
_NETWORK_FILES = (Path(__file__).parents[1] / "configs/network").glob("*.yaml")
_SPECIAL = {"base", "vae", "aerial"}  # the last has three axes; test_aerial.py has its tests
FAMILIES = sorted({f.stem for f in _NETWORK_FILES if "compat" not in f.stem} - _SPECIAL)
PER_SITE = [name for name in FAMILIES if name.startswith(("unet", "fcn", "minkunet", "litept"))]


@contextmanager
def engine(name, threads=2):
    """Run on the reference or CUDA backend, or on the CPU backend with one instruction set."""
    if CUDA_MODE == "gpu":  # the CUDA backend then refuses a tensor that was left on the CPU
        with sl.backend(name):
            yield
        return
    if name == "cuda":
        with mock.patch.object(dispatch, "default_backend", lambda device: name), sl.backend(name):
            yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with (
            sl.backend("reference" if name == "reference" else "cpu"),
            mock.patch.object(library, "active_isa", lambda: name),
        ):
            yield
    finally:
        torch.set_num_threads(before)


def sparse(rows, values, spatial_size=None, batch_size=None, dtype=torch.float32):
    features = torch.tensor(values, dtype=dtype).reshape(len(rows), -1)
    return sl.SparseTensor(features.requires_grad_(), torch.tensor(rows), spatial_size, batch_size)


def random_sparse(size, channels, density=0.3, samples=2, dtype=torch.float32, shuffle=True):
    coords = (torch.rand(samples, *size) < density).nonzero()
    if shuffle:
        coords = coords[torch.randperm(len(coords))]
    features = torch.randn(len(coords), channels, dtype=dtype, requires_grad=True)
    return sl.SparseTensor(features, coords, size, samples)


def densify(x, fill=0.0):
    dense = x.features.new_full((x.batch_size, *x.spatial_size, x.features.shape[1]), fill)
    return dense.index_put(tuple(x.coords.T), x.features).movedim(-1, 1)


def occupancy(x):
    return densify(x.with_features(torch.ones(len(x.coords), 1, dtype=torch.float64)))


def at_sites(dense, coords):
    return dense.movedim(1, -1)[tuple(coords.T)]


def by_coordinate(x):
    return dict(zip(map(tuple, x.coords.tolist()), x.features.tolist(), strict=True))


def dense_function(name, dim):
    """It computes on the CPU, wherever its arguments are."""

    def on_the_cpu(x, *args, **kwargs):
        args = tree_map_only(torch.Tensor, torch.Tensor.cpu, args)
        return getattr(functional, f"{name}{dim}d")(x.cpu(), *args, **kwargs).to(x.device)

    return on_the_cpu


def assert_close(actual, expected, tolerance=None):
    """Within a share of the largest magnitude, which suits long sums."""
    tolerances = {torch.float64: 1e-10, torch.float32: 5e-5, torch.float16: 4e-3}
    tolerance = tolerance or tolerances.get(actual.dtype, 3e-2)
    scale = max(float(expected.detach().abs().max()), 1.0) if expected.numel() else 1.0
    actual, expected = actual.cpu().double(), expected.cpu().double()
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale)


def assert_same_function(actual, expected, inputs, tolerance=None):
    """Compare two results and their gradients under one random upstream gradient."""
    assert_close(actual, expected, tolerance)
    upstream = torch.randn_like(actual)
    inputs = [tensor for tensor in inputs if tensor is not None]
    grads = [
        torch.autograd.grad(result, inputs, upstream.to(result.dtype), materialize_grads=True)
        for result in (actual, expected)
    ]
    for ours, theirs in zip(*grads, strict=True):
        assert_close(ours, theirs, tolerance)


def brute_force_pairs(fine, kernel_size, stride, padding, dilation):
    """Every (fine row, coarse site, kernel offset), by looping over sites and offsets."""
    for row, (sample, *site) in enumerate(fine.tolist()):
        hits = [
            [(j, (c + p - j * d) // s) for j in range(k) if (c + p - j * d) % s == 0]
            for c, k, s, p, d in zip(site, kernel_size, stride, padding, dilation, strict=True)
        ]
        for choice in itertools.product(*hits):
            offset, cell = zip(*choice, strict=True)
            yield row, (sample, *cell), offset


def in_int8(layer):
    """Round a convolution's weight, however narrow it is."""
    return quantized(layer).requires_grad_(False)


def convolve_in_int8():
    """Call that operator once. Beside the CUDA backend, which lacks it, the reference serves."""
    x = random_sparse((6, 6), 5)
    with sl.backend("reference") if CUDA_MODE else nullcontext(), torch.no_grad():
        in_int8(sl.nn.SubmanifoldConv(5, 4, dim=2)).to(DEVICE)(x.with_features(x.features.detach()))


class Recorder(TorchDispatchMode):
    """Keeps the arguments of the first call of each registered operator."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "sparselight":
            self.calls.setdefault(function, args)
        return function(*args, **(kwargs or {}))


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


CHANNELS = st.sampled_from([1, 2, 3, 5, 8, 15, 16, 17, 24, 33, 48, 70])
DTYPES = st.sampled_from([torch.float32, torch.float64])
THREADS = st.integers(1, 4)


@st.composite
def grids(draw, dims=(1, 2, 3)):
    """A grid size that fills several tiles at times, and the window settings for it."""
    torch.manual_seed(draw(st.integers(0, 2**16)))
    dim = draw(st.sampled_from(dims))

    def axes(least, most):
        return tuple(draw(st.integers(least, most)) for _ in range(dim))

    window = {
        "kernel_size": axes(1, 6 if dim == 1 else 3 + (dim == 2)),
        "stride": axes(1, 3),
        "padding": axes(0, 2),
        "dilation": axes(1, 2),
    }
    room = draw(st.sampled_from([0, 2, {1: 700, 2: 24, 3: 6}[dim]]))
    spans = zip(window["kernel_size"], window["dilation"], axes(0, 2), strict=True)
    size = tuple((k - 1) * d + 1 + room + extra for k, d, extra in spans)
    return size, draw(st.sampled_from([0.5, 0.1, 1.0])), window


@st.composite
def widths(draw):
    """Input channels, output channels and groups."""
    kind = draw(st.sampled_from(["plain", "plain", "grouped", "depthwise"]))
    if kind == "depthwise":
        return (draw(CHANNELS),) * 3
    if kind == "grouped":
        groups, small = draw(st.integers(2, 4)), st.sampled_from([1, 2, 5, 17])
        return groups * draw(small), groups * draw(small), groups
    return draw(CHANNELS), draw(CHANNELS), 1
