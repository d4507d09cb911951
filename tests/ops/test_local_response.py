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
    random_sparse,
)
from sparselight import nn, ops


@pytest.mark.parametrize("name", ENGINES)
@given(
    CHANNELS,
    st.sampled_from([(), (1, 1), (5, 3), (19, 23), (2, 3, 2)]),
    st.integers(1, 16),
    st.sampled_from([1e-4, 2.0, -1e-3]),
    st.sampled_from([0.75, 0.01, 1.0, 1.7]),
    st.sampled_from([1.0, 0.2, 3.0]),
    DTYPES,
    THREADS,
)
def test_matches_torch(name, channels, size, window, alpha, beta, k, dtype, threads):
    torch.manual_seed(channels)
    x = torch.randn(3 if size else 700, channels, *size, dtype=dtype, requires_grad=True)
    expected = functional.local_response_norm(
        x.reshape(len(x), channels, -1), window, alpha, beta, k
    )
    with engine(name, threads):
        assert_same_function(
            ops.local_response_norm(x, window, alpha, beta, k), expected.view(x.shape), [x]
        )


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("size", "grad"), [(3, [0.0933, -0.1412, -0.0737]), (2, [-0.1111, -0.1168, -0.0204])]
)
def test_a_single_image_with_known_gradients(size, grad):
    image = torch.tensor([1.0, 2, 3]).view(3, 1, 1).requires_grad_()
    nn.LocalResponseNorm(size, alpha=size, beta=1)(image).sum().backward()
    assert_close(image.grad.flatten(), torch.tensor(grad), 1e-4)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("beta", [0.75, 0.6])
def test_extreme_values_stay_accurate_and_nan_stays_in_its_site(beta):
    x = random_sparse((9, 9), 4)
    values = x.features.detach() * torch.logspace(-15, 15, len(x.coords))[:, None]
    values[3, 3] = torch.nan
    x = x.with_features(values.requires_grad_())
    y = nn.LocalResponseNorm(5, 1.0, beta, 1e-5)(x).features
    expected = functional.local_response_norm(values.double()[..., None], 5, 1.0, beta, 1e-5)[
        ..., 0
    ]
    torch.testing.assert_close(y, expected.float(), rtol=2e-5, atol=0, equal_nan=True)
    y.sum().backward()
    assert values.grad.isnan().any(1).nonzero().flatten().tolist() == [3]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("shape", [(0, 3), (0, 3, 2, 2), (2, 3, 0, 2)])
def test_empty_input(shape):
    assert ops.local_response_norm(torch.ones(shape)).shape == shape


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 17}, {"k": 1e-6}, {"beta": 0.001}])
def test_limits(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nn.LocalResponseNorm(**options)
