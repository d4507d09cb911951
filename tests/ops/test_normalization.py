import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from helpers import (
    CHANNELS,
    DTYPES,
    ENGINES,
    THREADS,
    assert_close,
    assert_same_function,
    engine,
)
from sparselight import ops


@pytest.mark.parametrize("name", ENGINES)
@given(
    st.sampled_from([5, 31, 200, 3001]),
    CHANNELS,
    DTYPES,
    THREADS,
    st.sampled_from([1.0, 0.0, 0.333]),
    st.booleans(),
    st.booleans(),
)
def test_matches_torch(name, rows, channels, dtype, threads, slope, affine, training):
    torch.manual_seed(rows + channels)
    x = (3 * torch.randn(rows, channels, dtype=dtype) + 1).requires_grad_()
    scales = [torch.randn(channels, dtype=dtype).requires_grad_() if affine else None for _ in "wb"]
    ours = [torch.randn(channels, dtype=dtype), torch.rand(channels, dtype=dtype) + 0.5]
    theirs = [statistic.clone() for statistic in ours]
    expected = functional.batch_norm(x, *theirs, *scales, training, 0.2, 1e-3)
    with engine(name, threads):
        y = ops.batch_norm(x, *ours, *scales, training, 0.2, 1e-3, negative_slope=slope)
        assert_same_function(y, functional.leaky_relu(expected, slope), [x, *scales])
    assert_close(torch.stack(ours), torch.stack(theirs))


@pytest.mark.usefixtures("each_backend")
def test_a_large_mean_does_not_swamp_the_variance():
    x = torch.randn(50_000, 3) + 10_000
    x[0] = 0
    expected = functional.batch_norm(x.double(), None, None, training=True)
    assert_close(ops.batch_norm(x, None, None, training=True), expected)


@pytest.mark.usefixtures("each_backend")
def test_the_fused_relu_keeps_nan():
    x = torch.tensor([[torch.nan], [1.0]])
    assert ops.batch_norm(x, None, None, training=True, negative_slope=0).isnan().all()
