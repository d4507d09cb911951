from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sparselight as sl
from helpers import (
    COMPILED_ENGINES,
    CUDA_MODE,
    DTYPES,
    ENGINES,
    THREADS,
    assert_same_function,
    at_sites,
    brute_force_pairs,
    dense_function,
    densify,
    engine,
    grids,
    occupancy,
    random_sparse,
    widths,
)
from sparselight import ops

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
every_engine = pytest.mark.parametrize("name", ENGINES)


def parameters(channels, kernel_size, dtype, has_bias, transposed=False):
    inputs, outputs, groups = channels
    shape = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    weight = torch.randn(*shape, *kernel_size, dtype=dtype, requires_grad=True)
    return weight, torch.randn(outputs, dtype=dtype, requires_grad=True) if has_bias else None


@every_engine
@given(grids(), widths(), DTYPES, THREADS, st.booleans(), st.booleans())
def test_submanifold_matches_dense(name, grid, channels, dtype, threads, has_bias, shuffle):
    size, density, window = grid
    x = random_sparse(size, channels[0], density, dtype=dtype, shuffle=shuffle)
    weight, bias = parameters(channels, window["kernel_size"], dtype, has_bias)
    options = {"dilation": window["dilation"], "groups": channels[2]}
    dense = dense_function("conv", len(size))(densify(x), weight, bias, padding="same", **options)
    with engine(name, threads):
        y = ops.submanifold_conv(x, weight, bias, **options)
        assert torch.equal(y.coords, x.coords)
        assert_same_function(y.features, at_sites(dense, x.coords), [x.features, weight, bias])


@pytest.mark.parametrize("name", COMPILED_ENGINES)
@given(grids(), widths(), st.booleans(), st.booleans(), st.randoms(use_true_random=False))
def test_a_weights_order_in_memory_changes_no_bit(
    name, grid, channels, transposed, has_gaps, random
):
    size, density, window = grid
    x = random_sparse(size, channels[0], density)
    weight, _ = parameters(channels, window["kernel_size"], torch.float32, False, transposed)
    order = random.sample(range(weight.dim()), weight.dim())
    stored = weight.detach().permute(order).contiguous()
    stored = torch.stack([stored, -stored], -1)[..., 0] if has_gaps else stored
    view = stored.requires_grad_().movedim(list(range(weight.dim())), order)
    convolve = partial(ops.conv_transpose, generative=True) if transposed else ops.submanifold_conv
    results = []
    with engine(name):
        for given_weight in (weight, view):
            y = convolve(x, given_weight, groups=channels[2]).features
            results.append([y, *torch.autograd.grad(y.square().sum(), [x.features, given_weight])])
    assert all(map(torch.equal, *results))


@every_engine
@given(grids(), widths(), DTYPES, THREADS, st.booleans())
def test_strided_matches_dense(name, grid, channels, dtype, threads, has_bias):
    size, density, window = grid
    kernel_size, window = window["kernel_size"], {k: window[k] for k in list(window)[1:]}
    x = random_sparse(size, channels[0], density, dtype=dtype)
    weight, bias = parameters(channels, kernel_size, dtype, has_bias)
    conv = dense_function("conv", len(size))
    dense = conv(densify(x), weight, bias, groups=channels[2], **window)
    touched = conv(occupancy(x), torch.ones(1, 1, *kernel_size).double(), **window)[:, 0].nonzero()
    with engine(name, threads):
        y = ops.conv(x, weight, bias, groups=channels[2], **window)
        assert y.spatial_size == dense.shape[2:]
        assert torch.equal(y.coords, touched)
        assert_same_function(y.features, at_sites(dense, touched), [x.features, weight, bias])


@every_engine
@given(grids(), widths(), DTYPES, THREADS, st.sampled_from(["parent", "target", "generative"]))
def test_transposed_matches_dense(name, grid, channels, dtype, threads, mode):
    size, density, window = grid
    kernel_size, window = window["kernel_size"], {k: window[k] for k in list(window)[1:]}
    fine = random_sparse(size, 1, density)
    weight, bias = parameters(channels, kernel_size, dtype, True, transposed=True)
    ones = torch.ones(1, 1, *kernel_size)
    with engine(name, threads):
        x = ops.conv(fine, ones, **window)
        x = x.with_features(torch.randn(len(x.coords), channels[0], dtype=dtype).requires_grad_())
        axes = zip(size, kernel_size, *window.values(), strict=True)
        lost = [(n + 2 * p - (k - 1) * d - 1) % s for n, k, s, p, d in axes]
        transpose = dense_function("conv_transpose", len(size))
        dense = transpose(
            densify(x), weight, bias, groups=channels[2], output_padding=lost, **window
        )
        options, sites = {}, fine.coords
        if mode == "target":
            options = {"target": random_sparse(size, 1, 0.4)}
            sites = options["target"].coords
        elif mode == "generative":
            options = {"generative": True, "output_padding": lost}
            sites = transpose(occupancy(x), ones.double(), output_padding=lost, **window)[
                :, 0
            ].nonzero()
        y = ops.conv_transpose(x, weight, bias, groups=channels[2], **window, **options)
        assert y.spatial_size == size
        assert torch.equal(y.coords, sites)
        assert_same_function(y.features, at_sites(dense, sites), [x.features, weight, bias])


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("operator", ["conv", "conv_transpose"])
def test_the_input_as_its_own_target(operator):
    x = random_sparse((7, 6), 3)
    weight = torch.randn(3, 3, 3, 3, requires_grad=True)
    y = getattr(ops, operator)(x, weight, padding=1, target=x)
    dense = dense_function(operator, 2)(densify(x), weight, padding=1)
    assert_same_function(y.features, at_sites(dense, x.coords), [x.features, weight])


@every_engine
@settings(max_examples=15)
@given(st.data(), st.integers(4, 10), st.booleans(), THREADS)
def test_many_dimensions_match_a_loop(name, data, dim, submanifold, threads):
    def axes(*choices):
        return [data.draw(st.sampled_from(choices)) for _ in range(dim)]

    torch.manual_seed(dim)
    kernel_size, dilation = axes(2, 1, 3 if dim < 8 else 1), axes(1, 1, 2)
    stride, padding = axes(2, 1), axes(0, 1)
    coords = torch.randint(-1, 2 if dim < 7 else 1, (20, 1 + dim))
    coords[:, 0] = coords[:, 0].abs()
    coords = coords.unique(dim=0).flip(0)
    x = sl.SparseTensor(torch.randn(len(coords), 3).double().requires_grad_(), coords)
    weight, _ = parameters((3, 2, 1), kernel_size, torch.float64, False)
    with engine(name, threads):
        if submanifold:
            stride = [1] * dim
            padding = [(k - 1) * d // 2 for k, d in zip(kernel_size, dilation, strict=True)]
            y = ops.submanifold_conv(x, weight, dilation=dilation)
        else:
            y = ops.conv(x, weight, None, stride, padding, dilation)
        rows = {tuple(site): row for row, site in enumerate(y.coords.tolist())}
        pairs = list(brute_force_pairs(coords, kernel_size, stride, padding, dilation))
        if not submanifold:
            assert list(rows) == sorted({site for _, site, _ in pairs})
        found = [(row, rows[site], *offset) for row, site, offset in pairs if site in rows]
        sources, targets, *offset = torch.tensor(found, dtype=torch.long).reshape(-1, 2 + dim).T
        terms = (weight.movedim((0, 1), (-2, -1))[tuple(offset)] * x.features[sources, None]).sum(2)
        expected = torch.zeros_like(y.features).index_add(0, targets, terms)
        assert_same_function(y.features, expected, [x.features, weight])


@pytest.mark.usefixtures("each_backend")
def test_a_full_kernel_in_ten_dimensions():
    coords = torch.tensor([[0] * 11, [0] + [1] * 10])
    weight = torch.arange(3.0**10).reshape(1, 1, *[3] * 10)
    y = ops.submanifold_conv(sl.SparseTensor(torch.tensor([[1.0], [2.0]]), coords), weight)
    centre, last = 3**10 // 2, 3**10 - 1
    assert y.features.flatten().tolist() == [centre + 2 * last, 2 * centre]


@pytest.mark.parametrize("name", COMPILED_ENGINES)
@pytest.mark.parametrize("threads", [1] if CUDA_MODE else [1, 2, 5])
@pytest.mark.parametrize(
    "channels", [(3, 16, 1), (35, 19, 1), (40, 130, 1), (70, 70, 70), (8, 12, 4)]
)
def test_many_tiles_match_the_reference_and_repeat_exactly(name, threads, channels):
    x = random_sparse((24, 20, 12), channels[0], 0.25)
    weight, bias = parameters(channels, (3, 3, 3), torch.float32, True)

    def step(name):
        fresh = sl.SparseTensor(x.features, x.coords, x.spatial_size)
        with engine(name, threads):
            same = ops.submanifold_conv(fresh, weight, bias, groups=channels[2])
            down = ops.conv(fresh, weight, bias, 2, 1, groups=channels[2])
        return torch.cat([same.features, down.features])

    assert_same_function(step(name), step("reference"), [x.features, weight, bias])
    with engine(name, threads):
        first, second = (
            (y := step(name), *torch.autograd.grad(y.square().sum(), [x.features, weight]))
            for _ in range(2)
        )
    assert all(map(torch.equal, first, second))
