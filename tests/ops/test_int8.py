"""The int8 convolution, against dense torch on values that NumPy has rounded."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import sparselight as sl
from helpers import (
    CHANNELS,
    CUDA_MODE,
    THREADS,
    assert_close,
    at_sites,
    dense_function,
    densify,
    engine,
    grids,
    in_int8,
    random_sparse,
)
from sparselight.ops.common.int8_weight import MAX_INPUTS, Int8Weight, levels_of
from sparselight.ops.cpu import library

pytestmark = pytest.mark.skipif(bool(CUDA_MODE), reason="int8 is for the CPU")
each_engine = pytest.mark.parametrize("name", ["reference", *library.available_isas()])


def rounded(values, scales):
    return torch.from_numpy(np.rint(values.detach().numpy() / scales) * scales.astype(np.float64))


def rounded_rows(x):
    rows = x.features.detach().numpy()
    levels = np.where((rows < 0).any(1, keepdims=True), 127, 255).astype(np.float32)
    return x.with_features(
        rounded(x.features, abs(rows).max(1, keepdims=True).clip(1e-30) / levels)
    )


def rounded_weight(layer):
    """By the scales that the layer will get. A test below checks those."""
    scales = Int8Weight(layer.weight, layer.transposed).scales.numpy()
    return rounded(
        layer.weight, scales.reshape(-1, *[1] * (layer.weight.dim() - 1 - layer.transposed))
    )


def mixed_rows(x):
    """Rows with and without negative values, of magnitudes far apart, and some of zeros."""
    features = x.features.detach() * 10 ** torch.randint(-2, 2, (len(x.coords), 1)).float()
    features[::2].relu_()
    features[::7] = 0
    return x.with_features(features)


@each_engine
@settings(max_examples=12)
@given(grids(), CHANNELS, CHANNELS | st.just(100), st.booleans(), THREADS)
def test_each_kind_of_convolution(name, grid, inputs, outputs, bias, threads):
    size, density, window = grid
    dim, x = len(size), mixed_rows(random_sparse(size, inputs, density))
    steps = {key: window[key] for key in ("stride", "padding", "dilation")}
    down = sl.nn.Conv(inputs, outputs, **window, dim=dim, bias=bias)
    up = sl.nn.ConvTranspose(
        outputs, inputs, **window | {"padding": 0}, dim=dim, bias=bias, generative=True
    )
    same = sl.nn.SubmanifoldConv(inputs, outputs, 3, dim=dim, bias=bias)

    def check(layer, x, function, **options):
        weight, shift = rounded_weight(layer), layer.bias.double() if bias else None
        expected = dense_function(function, dim)(densify(rounded_rows(x)), weight, shift, **options)
        with engine(name, threads):
            y = in_int8(layer)(x)
        assert_close(y.features, at_sites(expected, y.coords))
        return y

    check(same, x, "conv", padding=1)
    check(up, check(down, x, "conv", **steps), "conv_transpose", **steps | {"padding": 0})


@each_engine
def test_a_transposed_convolution_onto_its_own_sites_mirrors_the_taps(name):
    x = mixed_rows(random_sparse((9, 9), 20))
    layer = sl.nn.ConvTranspose(20, 17, 3, padding=1, dim=2, bias=False)
    weight = rounded_weight(layer)
    expected = dense_function("conv_transpose", 2)(densify(rounded_rows(x)), weight, padding=1)
    with engine(name):
        assert_close(in_int8(layer)(x, target=x).features, at_sites(expected, x.coords))


@pytest.mark.parametrize("power", [0, 1, 5])
def test_the_weights_are_as_fine_as_sums_in_16_bits_allow(power):
    draws = torch.randn(7, 40, 9)
    weight = Int8Weight(draws.sign() * draws.abs() ** power, transposed=False)
    levels = levels_of(weight.words, 40, 7).long()
    fours = [[first + step for step in (0, 1, 4, 5)] for first in range(40) if first % 8 in (0, 2)]
    sums = torch.stack([(sign * levels[..., fours]).clamp(min=0).sum(-1) for sign in (1, -1)])
    largest = sums.amax((0, 1, 3))
    assert (largest * 255 < 2**15).all()
    assert (largest >= 124).all()


@each_engine
@pytest.mark.parametrize("value", [1.0, -1.0])
@pytest.mark.parametrize("step", [1, 8])
def test_the_largest_sums_do_not_saturate(name, value, step):
    """With every weight the same, and with one large weight among zeros."""
    layer = sl.nn.SubmanifoldConv(MAX_INPUTS, 2, 1, dim=1, bias=False)
    layer.weight.data[:] = 0
    layer.weight.data[0, ::step], layer.weight.data[1, ::step] = 1, -1
    expected = value * rounded_weight(layer).sum((1, 2))[None]
    x = sl.SparseTensor(torch.full((1, MAX_INPUTS), value), torch.tensor([[0, 0]]))
    with engine(name):
        assert_close(in_int8(layer)(x).features, expected, 1e-6)


@each_engine
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_a_value_that_is_not_finite_makes_nan_of_the_sites_that_see_it(name, value):
    x = sl.SparseTensor.from_dense(torch.rand(1, 19, 6) + 1)
    x.features[2, 17] = value
    with engine(name):
        y = in_int8(sl.nn.SubmanifoldConv(19, 5, dim=1))(x).features
    assert y.isnan().all(1).tolist() == [False, True, True, True, False, False]
    assert y[[0, 4, 5]].isfinite().all()


@each_engine
def test_a_weight_that_is_not_finite_shows_in_its_channel_and_one_of_zeros_gives_the_bias(name):
    layer = sl.nn.SubmanifoldConv(4, 3, dim=1)
    layer.weight.data[0, 0, 0], layer.weight.data[1] = torch.nan, 0
    with engine(name):
        y = in_int8(layer)(sl.SparseTensor.from_dense(torch.rand(1, 4, 5) + 1)).features
    assert y.isnan().all(0).tolist() == [True, False, False]
    assert (y[:, 1] == layer.bias[1]).all()


def test_wrong_input_is_refused():
    layer, x = in_int8(sl.nn.SubmanifoldConv(16, 16, dim=2)), random_sparse((5, 5), 16)
    with pytest.raises(ValueError, match="expected 16 input channels, got 15"):
        layer(x.with_features(x.features[:, :15]))
    with pytest.raises(TypeError, match="int8 needs float32"):
        layer(x.with_features(x.features.double()))
    with pytest.raises(ValueError, match="65,536 input channels at most"):
        Int8Weight(torch.ones(1, MAX_INPUTS + 1, 1), False)
