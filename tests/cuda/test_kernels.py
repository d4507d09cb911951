"""What the shared operator tests do not reach: every tile, dtype and architecture, and odd memory."""

import mmap
from unittest import mock

import pytest
import torch
from cuda_harness import DEVICE, fresh_device, needs_kernels, on_device
from hypothesis import example, given, settings
from hypothesis import strategies as st
from known_variants import all_variants, precision
from torch.nn import functional

import sparselight as sl
from helpers import (
    CUDA_MODE,
    assert_close,
    assert_same_function,
    at_sites,
    densify,
    engine,
    grids,
    random_sparse,
)
from sparselight import ops
from sparselight.ops import cuda
from sparselight.ops.common.geometry import Geometry
from sparselight.ops.common.precision import FLOAT_TYPES
from sparselight.ops.cuda import driver, library, plan
from sparselight.ops.cuda.signatures import SIGNATURES

pytestmark = needs_kernels

HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture(scope="module", params=[75, 80] if CUDA_MODE == "emulator" else [None])
def each_architecture(request):
    with fresh_device(request.param):
        yield


def test_every_variant_passes_a_check_that_launches_it(each_architecture):
    launch = driver.Module.launch
    with fresh_device(), mock.patch.object(driver.Module, "launch", autospec=True) as spy:
        spy.side_effect = launch
        for variant in all_variants(driver.architecture(DEVICE)):
            kernels = library.load(variant, DEVICE)
            calls = [call.args for call in spy.call_args_list if call.args[0] is kernels]
            assert {call[1] for call in calls} == SIGNATURES[variant.family].keys(), variant
            if variant.tile:
                place = 3 + [*SIGNATURES[variant.family].values()][-1].index("c")
                counters = [call[place] for call in calls if not call[1].startswith("pack")]
                assert 0 == min(counters) < max(counters), f"{variant} is not tried whole and split"


@pytest.mark.parametrize(
    "channels", [(3, 16, 1), (32, 64, 1), (136, 130, 1), (70, 56, 1), (18, 99, 3), (24, 24, 24)]
)
@pytest.mark.parametrize("kind", ["float16", "bfloat16", "tf32"])
def test_tensor_cores_match_dense_float64(each_architecture, kind, channels):
    inputs, outputs, groups = channels
    dtype = getattr(torch, kind, torch.float32)
    x = random_sparse((15, 14), inputs, 0.7, dtype=dtype)
    weight = torch.randn(outputs, inputs // groups, 3, 3).to(dtype).requires_grad_()
    bias = torch.randn(outputs).to(dtype).requires_grad_()
    dense = functional.conv2d(densify(x).double(), weight.double(), bias.double(), 1, 1, 1, groups)
    with engine("cuda"), precision("tf32"):
        y = ops.submanifold_conv(x, weight, bias, groups=groups).features
        tolerance = 1e-2 if kind == "bfloat16" else 1.5e-3
        assert_same_function(y, at_sites(dense, x.coords), [x.features, weight, bias], tolerance)


def test_tf32_is_used_only_when_torch_allows_it_and_rounds_to_nearest(each_architecture):
    value = 1 + 3 * 2**-12  # TF32's neighbours are 1 and 1 + 2**-10
    x = sl.SparseTensor(torch.tensor([[value, 0.0]]), torch.tensor([[0, 0]]))

    def convolved(name):
        with engine("cuda"), precision(name):
            return ops.submanifold_conv(x, torch.ones(1, 2, 1)).features.item()

    assert convolved("ieee") == value
    assert convolved("tf32") == (1 + 2**-10 if driver.architecture(DEVICE) >= 80 else value)


def test_rounding_to_tf32_keeps_infinity_and_nan():
    gpus_nan = torch.tensor([0x7FFFFFFF], dtype=torch.int32).view(torch.float32)
    values = torch.cat([gpus_nan, torch.tensor([torch.inf, -torch.inf, -3.0])]).to(DEVICE)
    coords = torch.tensor([[0, 0], [0, 2], [0, 4], [0, 6]], device=DEVICE)
    x = sl.SparseTensor(functional.pad(values[:, None], (0, 1)), coords)
    with on_device(), precision("tf32"):
        y = ops.submanifold_conv(x, values.new_ones(1, 2, 1)).features
    torch.testing.assert_close(y[:, 0], values, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_round_as_torch_does(dtype):
    every_value = torch.arange(-(2**15), 2**15).short().view(dtype)
    pairs = torch.stack([every_value, every_value.roll(2)]).to(DEVICE)
    both = cuda.reverse_plan(cuda.index_plan(pairs.new_zeros(2).long(), 1), 1, 2, 1, None)
    expected = pairs.cpu().float().sum(0, keepdim=True).to(dtype)
    actual = cuda.sum_pool(pairs, both, 1).cpu()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


OPERATORS = {
    "convolution": lambda x: ops.submanifold_conv(
        x, x.features.new_ones(8, x.features.shape[1], 3)
    ),
    "max_pool": lambda x: ops.max_pool(x, 3, 2, floor_at_zero=True),
    "tied_max_pool": lambda x: ops.max_pool(x, 3, 2, gradient_to_ties=True),
    "avg_pool": lambda x: ops.avg_pool(x, 3, 2),
    "global_max_pool": ops.global_max_pool,
    "global_avg_pool": ops.global_avg_pool,
    "batch_norm": lambda x: ops.batch_norm(x.features, None, None, training=True),
    "local_response_norm": lambda x: ops.local_response_norm(x, 4, 1.0),
}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("channels", [5, 136])
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_features_that_start_at_an_odd_address(name, channels, dtype):
    coords = random_sparse((300,), 1, 0.8).coords.to(DEVICE)
    memory = (
        (4 * torch.randn(1 + len(coords) * channels)).round().to(DEVICE, dtype).requires_grad_()
    )

    def result():
        y = OPERATORS[name](sl.SparseTensor(memory[1:].view(-1, channels), coords))
        return y if torch.is_tensor(y) else y.features

    with sl.backend("reference"):
        expected = result()
    with on_device():
        assert_same_function(result(), expected, [memory])


@settings(max_examples=25)
@given(grids())
def test_tables_equal_those_built_in_plain_torch(grid):
    size, density, window = grid
    geometry, fine = Geometry.of(len(size), **window), random_sparse(size, 1, density)._sites
    with engine("cuda"):
        kernel_map = fine.map_to(fine.coarser(geometry), geometry)
    for reverse in (False, True):
        pairs = kernel_map.plan("reference", reverse)
        expected = plan.from_reference(pairs, kernel_map.rows(reverse), geometry.volume)
        assert torch.equal(kernel_map.plan("cuda", reverse), expected)
    assert kernel_map.pairs("cuda") == pairs.shape[1]


@settings(max_examples=5)
@given(st.sampled_from([(5, 7), (9, 9), (8, 8)]), st.sampled_from([1, 4]))
def test_kernels_with_more_offsets_than_a_mask_word(kernel_size, groups):
    x = random_sparse((16, 16), 4, 0.4)
    weight = torch.randn(4, 4 // groups, *kernel_size, requires_grad=True)
    with engine("cuda"):
        y = ops.conv(x, weight, padding=3, groups=groups)
        dense = functional.conv2d(densify(x), weight, padding=3, groups=groups)
        assert_same_function(y.features, at_sites(dense, y.coords), [x.features, weight])


def test_rows_beyond_two_billion_elements():
    rows, channels = 2**21 + 8, 1024
    if DEVICE.type == "cuda":
        features = torch.zeros(rows, channels, dtype=torch.float16, device=DEVICE)
    else:  # untouched pages take no memory
        memory = mmap.mmap(-1, rows * channels * 2, flags=mmap.MAP_PRIVATE)
        features = torch.frombuffer(memory, dtype=torch.float16).view(rows, channels)
    features[-1] = 3
    table = plan.from_reference(torch.tensor([[rows - 1], [0], [0]], device=DEVICE), 1, 1)
    assert (cuda.sum_pool(features, table, 1) == 3).all()
    assert (cuda.max_pool(features, table, 1, False)[0] == 3).all()
    for outputs, groups in ((1, 1), (channels, channels)):
        weight = torch.ones(outputs, channels // groups, 1, device=DEVICE)
        y = cuda.convolve(features, weight, None, table, 1, groups, False, False)
        assert (y == 3 * channels // groups).all()
        grad = cuda.weight_grad(features, torch.ones_like(y), weight, table, groups, False)
        assert_close(grad, 3 * weight)


@settings(max_examples=10)
@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=3, max_size=3))
@example([-1, -(2**63), 2**63 - 1])
def test_overwritten_coordinates_send_no_kernel_out_of_bounds(garbage):
    x, weight = random_sparse((12, 12), 2, 0.8), torch.ones(4, 2, 3, 3)
    x.coords[::3] = torch.tensor(garbage)
    with engine("cuda"):
        windowed = (
            ops.submanifold_conv(x, weight),
            ops.conv(x, weight, stride=3),
            ops.max_pool(x, 2),
        )
        for y in (*(y.features for y in windowed), ops.global_avg_pool(x)):
            assert torch.autograd.grad(y.sum(), x.features)[0].isfinite().all()
