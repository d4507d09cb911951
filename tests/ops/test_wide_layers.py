"""The CPU's kernels for wide layers: without a ReLU's zeros, and in bfloat16."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from helpers import (
    COMPILED_ENGINES,
    CUDA_MODE,
    THREADS,
    assert_close,
    at_sites,
    densify,
    engine,
    random_sparse,
)
from sparselight import ops
from sparselight.ops.cpu import library

pytestmark = pytest.mark.skipif(bool(CUDA_MODE), reason="it is about the CPU backend")
each_engine = pytest.mark.parametrize("name", COMPILED_ENGINES)


@each_engine
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(64, 64), (96, 96), (67, 70), (130, 137), (192, 64)]
)
def test_skipping_zeros_changes_no_bit(name, inputs, outputs):
    """Alone, the first sample has enough zeros to skip them. Beside the others it has not."""
    x = random_sparse((7, 6), inputs, 0.6, samples=4)
    is_first = x.coords[:, 0] == 0
    x = x.with_features(torch.where(is_first[:, None], (x.features - 0.3).relu(), x.features))
    alone = ops.SparseTensor(x.features[is_first], x.coords[is_first], x.spatial_size)
    weight, bias = torch.randn(outputs, inputs, 3, 3), torch.randn(outputs)
    with engine(name):
        y, among_others = (ops.submanifold_conv(own, weight, bias).features for own in (alone, x))
    assert torch.equal(y, among_others[is_first])
    assert_close(
        y, at_sites(functional.conv2d(densify(alone), weight, bias, padding=1), alone.coords)
    )


@each_engine
def test_zeros_are_not_skipped_where_that_would_hide_a_nan(name):
    features = torch.zeros(3, 64)
    features[2, 63] = torch.nan
    x = ops.SparseTensor(features, torch.tensor([[0, 0], [0, 1], [0, 2]]))
    weight = torch.ones(64, 64, 1)
    with engine(name):
        assert ops.submanifold_conv(x, weight).features.isnan().sum(1).tolist() == [0, 0, 64]
        weight[5, 0] = torch.inf
        assert ops.submanifold_conv(x, weight).features.isnan().sum(1).tolist() == [1, 1, 64]


@pytest.mark.skipif("avx512_bf16" not in library.available_isas(), reason="no bfloat16 products")
@settings(max_examples=25)
@given(
    st.sampled_from([32, 34, 48, 96, 130]),
    st.sampled_from([1, 17, 32, 48, 70, 96]),
    st.sampled_from([3, 9, 40]),
    st.booleans(),
    st.booleans(),
    THREADS,
)
def test_bfloat16_products_are_those_of_rounded_factors(
    inputs, outputs, side, transposed, permuted, threads
):
    torch.manual_seed(side + inputs)
    x = random_sparse((side, side), inputs, 0.6, dtype=torch.bfloat16)
    shape = (inputs, outputs, 3, 3) if transposed else (outputs, inputs, 3, 3)
    weight = torch.randn(shape)
    weight = weight.permute(2, 3, 0, 1).contiguous().permute(2, 3, 0, 1) if permuted else weight
    leaves = [x.features, weight.requires_grad_(), torch.randn(outputs, requires_grad=True)]
    with engine("avx512_bf16", threads), torch.autocast("cpu"):
        convolve = ops.conv_transpose if transposed else ops.conv
        y = convolve(x, *leaves[1:], padding=1, target=x).features
    upstream = torch.randn_like(y)
    grads = torch.autograd.grad(y, leaves[:2], upstream)

    exact = [leaf.detach().bfloat16().double().contiguous().requires_grad_() for leaf in leaves[:2]]
    dense = functional.conv_transpose2d if transposed else functional.conv2d
    inputs = densify(x.with_features(exact[0]))
    expected = at_sites(dense(inputs, exact[1], leaves[2].double(), padding=1), x.coords)
    expected_grads = torch.autograd.grad(expected, exact, upstream.double())
    torch.testing.assert_close(y.double(), expected, rtol=2**-8, atol=1e-3)  # the last rounding
    assert_close(grads[0], expected_grads[0], 1e-2)
    assert_close(grads[1], expected_grads[1], 1e-5)
