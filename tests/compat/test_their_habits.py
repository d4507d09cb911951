"""What programs for the other libraries do, beside calling their layers as documented."""

import importlib
import itertools
import sys

import numpy as np
import pytest
import torch
from spconv_cases import random_rows
from torch.nn import functional
from torch.optim.swa_utils import update_bn
from torch.testing import assert_close

from sparselight import compat, scn
from sparselight.compat import minkowski, spconv


@pytest.mark.usefixtures("own_imports")
def test_points_reach_the_voxel_generator_through_cumm():
    compat.install("spconv")
    import cumm.tensorview as tv
    from cumm import tensorview
    from spconv.utils import Point2VoxelCPU3d

    points = np.array([[1.5, 0.1, 0.1], [0.2, 0.1, 0.1], [0.4, 0.3, 0.1]], np.float32)
    generator = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 2, 2, 2], 3, 10, 3)
    voxels, cells, counts = generator.point_to_voxel(tv.from_numpy(points[::-1]))
    assert tensorview is tv
    assert counts.numpy().tolist() == counts.cpu().numpy_view().tolist() == [2, 1]
    assert cells.numpy().tolist() == [[0, 0, 0], [0, 0, 1]]
    assert np.shares_memory(voxels.numpy_view(), voxels.numpy_view())
    assert not np.shares_memory(voxels.numpy(), voxels.numpy_view())
    assert type(voxels.sum(1)) is torch.Tensor
    filled = generator.point_to_voxel_empty_mean(tv.from_numpy(points))[0].numpy()
    np.testing.assert_allclose(filled[1, 2], points[1:].mean(0))


@pytest.mark.usefixtures("own_imports")
def test_an_installed_cumm_is_left_alone(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/cumm.py").write_text("is_real = True")
    monkeypatch.setattr("sys.path", [*sys.path, str(tmp_path / "site")])
    compat.install("spconv")
    assert importlib.import_module("cumm").is_real


def submanifold_by_hashing(features, indices, shape, weight):
    """Pair rows as spconv does: by the numbers of cells on the grid, for half of the offsets."""
    (height, width), rows = shape, {}
    for row, (sample, y, x) in enumerate(indices.tolist()):
        rows.setdefault((sample * height + y) * width + x, row)
    output = features @ weight[:, 1, 1].T
    steps = [(0, 1), (1, -1), (1, 0), (1, 1)]
    for (row, (sample, y, x)), (dy, dx) in itertools.product(enumerate(indices.tolist()), steps):
        other = rows.get((sample * height + y + dy) * width + x + dx)
        if other is not None and 0 <= y + dy < height and 0 <= x + dx < width:
            output[row] += weight[:, 1 + dy, 1 + dx] @ features[other]
            output[other] += weight[:, 1 - dy, 1 - dx] @ features[row]
    return output


@pytest.mark.parametrize("shape", [[5, 6], [0, 6]])
@torch.no_grad()
def test_a_spatial_shape_that_is_the_largest_index(shape):
    features, indices = random_rows([size + 1 for size in shape], density=0.7)
    x = spconv.SparseConvTensor(features, indices, shape, 2)
    layer = spconv.SubMConv2d(3, 2, 3, bias=False)
    assert_close(layer(x).features, submanifold_by_hashing(features, indices, shape, layer.weight))
    with pytest.raises(ValueError, match="one more than the largest index"):
        x.dense()


@torch.no_grad()
def test_a_strided_layer_reads_past_such_a_shape_and_is_undone():
    features, indices = random_rows([7, 6], density=0.7)
    down = spconv.SparseConv2d(3, 2, 3, 2, 1, bias=False, indice_key="down")
    y = down(spconv.SparseConvTensor(features, indices, [6, 5], 2))
    dense = spconv.SparseConvTensor(features, indices, [7, 6], 2).dense()
    expected = functional.conv2d(dense, down.weight.movedim(-1, 1), None, 2, 1)
    assert_close(y.dense(), expected[..., :3, :3])
    assert torch.equal(spconv.SparseInverseConv2d(2, 1, 3, "down")(y).indices, indices)


FAR = np.array([[5e8, 5.2e9], [5e8, 5.2e9 + 7000]])


@pytest.mark.parametrize(
    "convert",
    [
        lambda: minkowski.utils.sparse_quantize(FAR / 1000, quantization_size=0.001),
        lambda: minkowski.utils.sparse_quantize(-FAR.astype(np.int64), labels=np.arange(2)),
        lambda: minkowski.utils.batched_coordinates([FAR]),
        lambda: minkowski.utils.batched_coordinates([torch.tensor([[2.0**31]])]),
        lambda: minkowski.utils.batched_coordinates([torch.tensor([[torch.nan]])]),
        lambda: minkowski.utils.sparse_collate([FAR.astype(np.int64)], [np.ones((2, 1))]),
        lambda: minkowski.SparseTensor(torch.ones(1, 1), torch.tensor([[0, 2**31]])).C,
    ],
)
def test_coordinates_past_int32_are_refused(convert):
    with pytest.raises(ValueError, match="do not fit torch.int32"):
        convert()


def test_the_ends_of_int32_fit():
    ends = np.array([[-(2.0**31)], [2.0**31 - 0.5]])
    assert minkowski.utils.batched_coordinates([ends])[:, 1].tolist() == [-(2**31), 2**31 - 1]


def one_site():
    return minkowski.SparseTensor(torch.ones(1, 1), torch.zeros(1, 3, dtype=torch.int32))


@pytest.mark.parametrize(
    ("mistake", "kind"),
    [
        (lambda: one_site() + one_site(), ValueError),
        (lambda: minkowski.cat(one_site(), one_site()), ValueError),
        (lambda: minkowski.MinkowskiUnion()(one_site(), one_site()), ValueError),
        (lambda: minkowski.SparseTensor(torch.ones(2, 1), torch.zeros(1, 3).int()), ValueError),
        (lambda: minkowski.SparseTensor([[1.0]], torch.zeros(1, 3).int()), TypeError),
        (lambda: spconv.SparseConvTensor(torch.ones(1, 1), torch.zeros(1, 2), [3], 1), TypeError),
    ],
)
def test_what_the_libraries_assert_is_an_assertion_error_too(mistake, kind):
    with pytest.raises(AssertionError) as raised:
        mistake()
    assert isinstance(raised.value, kind)


@pytest.mark.parametrize("convert", [lambda x: x, torch.nn.SyncBatchNorm.convert_sync_batchnorm])
def test_update_bn_averages_the_batches_of_an_scn_norm(convert):
    model = convert(scn.Sequential(scn.DenseToSparse(1), scn.BatchNormReLU(3))).eval()
    norm, theirs = model[1], torch.nn.BatchNorm1d(3, momentum=0.01)
    for _ in range(2):
        batches = [5 + torch.randn(2, 3, 9) * scale for scale in (1, 2, 3)]
        update_bn(batches, model)
        update_bn(batches, theirs)
    for network in (model, theirs):  # the momentum is as it was
        network.train()(batches[0])
    assert_close((norm.running_mean, norm.running_var), (theirs.running_mean, theirs.running_var))
    assert set(norm.state_dict()) == {"weight", "bias", "running_mean", "running_var"}
