import pytest
import torch
from torch.nn import functional

import sparselight as sl
from helpers import assert_close, assert_same_function, at_sites, densify, occupancy, random_sparse
from sparselight import nn, ops

pytestmark = pytest.mark.usefixtures("each_backend")


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_pruned_sites_convolve_like_fresh_ones_and_keep_their_parent(share):
    x, weight = random_sparse((12, 12), 2, 0.6), torch.randn(2, 2, 3, 3)
    keep = torch.rand(len(x.coords)) < share
    fresh = sl.SparseTensor(x.features[keep], x.coords[keep], 12, 2)
    results = (ops.submanifold_conv(t, weight).features for t in (ops.prune(x, keep), fresh))
    assert_same_function(*results, [x.features])
    down = nn.Prune(threshold=2 - 4 * share)(ops.max_pool(x, 2))
    assert (down.features[:, 0] > 2 - 4 * share).all()
    assert torch.equal(ops.unpool(down, 2).coords, x.coords)


def test_unpool_sums_the_covering_windows():
    fine = random_sparse((9, 7), 3)
    x = ops.max_pool(fine, 3, 2)
    x = x.with_features(torch.randn_like(x.features, requires_grad=True))
    dense = functional.conv_transpose2d(densify(x), torch.ones(3, 1, 3, 3), stride=2, groups=3)
    assert_same_function(nn.Unpool(3, 2)(x).features, at_sites(dense, fine.coords), [x.features])


@pytest.mark.parametrize("size", [(5, 4), (5, 4, 3)])
def test_interpolation_matches_grid_sample(size):
    x, extent = random_sparse(size, 2, 0.6, dtype=torch.float64), 0.5 * torch.tensor(size)
    points = ((torch.rand(2, 50, len(size)).double() * 1.6 - 0.3) * extent).requires_grad_()
    grid = (2 * points / extent - 1).flip(-1).view(2, *[1] * (len(size) - 1), 50, len(size))

    def sampled(dense):
        return functional.grid_sample(dense, grid, align_corners=False).flatten(2).mT.flatten(0, 1)

    arguments = {"points": points.flatten(0, 1), "batch": torch.arange(2).repeat_interleave(50)}
    network = sl.build_network([{"interpolate": 0.5}], in_channels=2, dim=len(size))
    assert_close(
        nn.Interpolate(0.5, normalize=True)(x, **arguments),
        (sampled(densify(x)) / sampled(occupancy(x))).nan_to_num(),
    )
    assert_same_function(network(x, **arguments), sampled(densify(x)), [x.features, points])


@pytest.mark.parametrize(
    ("sources", "count", "missing"),
    [(40, 1500, 0.0), (40, 1500, 0.6), (700, 300, 0.5), (5, 300, 1.0), (0, 9, 1.0), (5, 0, 0.0)],
)
def test_taking_rows_is_indexing_with_zeros_for_the_missing(sources, count, missing):
    features = torch.randn(sources, 3, dtype=torch.float64, requires_grad=True)
    rows = torch.randint(max(sources, 1), (count,)).masked_fill(torch.rand(count) < missing, -1)
    then_zeros = functional.pad(features, (0, 0, 0, 1))
    assert_same_function(ops.take_rows(features, rows), then_zeros[rows], [features])


def test_finding_rows_agrees_with_a_dictionary():
    x = random_sparse((6, 7), 1, 0.4)
    wanted = torch.randint(-2, 9, (400, 3), dtype=torch.int32)
    row_of = {tuple(site): row for row, site in enumerate(x.coords.tolist())}
    expected = [row_of.get(tuple(site), -1) for site in wanted.tolist()]
    assert ops.find_rows(x, wanted).tolist() == expected
    with pytest.raises(ValueError, match="expected coords with 3 columns"):
        ops.find_rows(x, wanted[:, :2])
    with pytest.raises(ValueError, match="rows must be from -1 to 1, but row 1 is 2"):
        ops.take_rows(torch.ones(2, 1), torch.tensor([0, 2]))


def test_voxels_can_keep_the_order_of_their_first_points():
    points, weight = torch.randint(-4, 4, (200, 2)), torch.randn(1, 1, 3, 3)
    x, inverse = sl.voxelize(points, torch.ones(200, 1), 1, reduce="sum", keep_order=True)
    assert x.coords[:, 1:].tolist() == [*map(list, dict.fromkeys(map(tuple, points.tolist())))]
    assert torch.equal(x.coords[inverse, 1:], points)
    checked = sl.SparseTensor(x.features, x.coords)
    assert_close(*(ops.submanifold_conv(y, weight).features for y in (x, checked)))


def test_a_voxel_size_that_is_a_tensor_gets_a_gradient():
    x, size = sl.SparseTensor.from_dense(torch.tensor([[[2.0, 4.0]]])), torch.ones(1)
    value = ops.interpolate(x, torch.tensor([[1.25]]), size.requires_grad_())
    assert torch.autograd.grad(value.sum(), size)[0].item() == pytest.approx(-2.5)
