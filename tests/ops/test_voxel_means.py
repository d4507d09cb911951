"""The CPU's one-pass `voxelize`, which serves when no gradient is wanted."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sparselight as sl
from helpers import CUDA_MODE, DTYPES, assert_close

pytestmark = pytest.mark.skipif(bool(CUDA_MODE), reason="it is about the CPU backend")

LAYOUTS = st.sampled_from(
    [lambda m: m, lambda m: m.T.contiguous().T, lambda m: m.repeat(1, 2)[:, ::2]]
)


@given(
    st.sampled_from([1, 50, 4000]),
    st.sampled_from([1, 2, 3, 10]),
    st.sampled_from([0.3, 2.0]),
    DTYPES,
    LAYOUTS,
    st.booleans(),
    st.booleans(),
)
def test_it_gives_the_bits_of_the_separate_steps(
    count, dim, size, dtype, layout, batched, keep_order
):
    torch.manual_seed(count + dim)
    points, features = (layout(torch.randn(count, width, dtype=dtype)) for width in (dim, 3))
    arguments = (
        [size * (1 + axis) for axis in range(dim)],
        torch.randint(3, (count,)) if batched else None,
    )

    def voxelized(features):
        return sl.voxelize(points, features, *arguments, keep_order=keep_order)

    x, inverse = voxelized(features)
    separate, _ = voxelized(features.clone().requires_grad_())
    with sl.backend("reference"):
        expected, expected_inverse = voxelized(features)
    assert torch.equal(x.features, separate.features)
    assert torch.equal(x.coords, expected.coords)
    assert torch.equal(inverse, expected_inverse)
    assert x.batch_size == expected.batch_size
    assert_close(x.features, expected.features)


@pytest.mark.parametrize(
    ("value", "words"), [(torch.nan, "finite"), (1e30, "limit"), (9.0, "outside")]
)
def test_an_error_names_the_point_and_not_its_site(value, words):
    points = torch.tensor([[0.5], [0.6], [0.7], [value]])
    with pytest.raises(ValueError, match=f"{words}.*row 3 is"):
        sl.voxelize(points, torch.ones(4, 1), 1.0, spatial_size=5)
