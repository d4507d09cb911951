"""`SparseConvTensor` as models use it, and the stand-in's voxel generator."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from spconv_cases import random_tensor
from torch.testing import assert_close

from sparselight.compat import spconv
from sparselight.compat.spconv import SparseConvTensor
from sparselight.compat.spconv.sites import Sites


def rebuilt(x):
    return SparseConvTensor(x.features, x.indices.clone(), x.spatial_shape, x.batch_size)


def test_a_tensor_made_from_parts_keeps_the_keys_and_the_sites():
    def from_parts(x):
        parts = (x.indices, x.spatial_shape, x.batch_size, x.grid, x.voxel_num, x.indice_dict)
        return SparseConvTensor(x.features, *parts)

    x, subm = random_tensor(spconv), spconv.SubMConv2d(3, 3, 3)
    with mock.patch.object(Sites, "of_indices", wraps=Sites.of_indices) as build:
        coarse = spconv.SparseConv2d(3, 3, 2, 2, indice_key="down")(from_parts(subm(x)))
        y = spconv.SparseInverseConv2d(3, 3, 2, "down")(subm(from_parts(coarse)))
        subm(from_parts(y))
    assert (build.call_count, y.indices is x.indices) == (1, True)


def edit_in_place(x):
    x.indices[:, 1] *= 2


def edit_through_numpy(x):
    x.indices.numpy()[:, 1] *= 2


def reassign(x):
    x.indices = x.indices * torch.tensor([1, 2, 1]).int()


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
@pytest.mark.parametrize("is_coarse", [False, True])
@pytest.mark.parametrize("edit", [edit_in_place, edit_through_numpy, reassign])
def test_edited_indices_are_followed(edit, is_coarse, mode):
    layer, keyed = spconv.SubMConv2d(3, 3, 3), spconv.SubMConv2d(3, 3, 3, indice_key="key")
    with mode():
        x = random_tensor(spconv)
        x.spatial_shape = [24, 7]
        x = keyed(spconv.SparseMaxPool2d(2)(x) if is_coarse else x)
        before = layer(x).features
        edit(x)
        assert_close(layer(x).features, layer(rebuilt(x)).features)
        assert not torch.allclose(layer(x).features, before)
        with pytest.raises(ValueError, match="made for other indices"):
            keyed(x)


def test_an_edit_of_one_output_leaves_another_alone():
    x, pool = random_tensor(spconv), spconv.SparseMaxPool2d(2)
    first, second = pool(x), pool(x)
    expected = second.dense()
    first.indices.zero_()
    assert_close((second.dense(), pool(x).dense()), (expected, expected))


@pytest.mark.parametrize("row", [[0, 5], [0, -1], [2, 0], [-1, 0]])
def test_indices_off_the_grid_are_refused(row):
    x = SparseConvTensor(torch.ones(3, 1), torch.tensor([[0, 1], [0, 1], row]).int(), [4], 2)
    for use in (spconv.SubMConv1d(1, 1, 3), spconv.SparseGlobalMaxPool(), SparseConvTensor.dense):
        with pytest.raises(ValueError, match=r"spatial_shape=\[4\] and batch_size=2: .*row 2"):
            use(x)


def test_parts_that_do_not_fit_are_refused():
    x = random_tensor(spconv)
    with pytest.raises(TypeError, match="must be int32"):
        SparseConvTensor(x.features, x.indices.long(), [6, 7], 2)
    with pytest.raises(ValueError, match=r"needs indices of shape \[N, 2\]"):
        SparseConvTensor(x.features, x.indices, [6], 2)
    with pytest.raises(ValueError, match="1 rows of features"):
        x.replace_feature(x.features[:1]).dense()


def test_dense_and_back():
    dense = torch.tensor([[[0, 0], [0, 5], [0, 0]], [[0, 0], [0, 0], [7, 8]]])
    x = SparseConvTensor.from_dense(dense)
    assert (x.indices.tolist(), x.spatial_size, x.sparity) == ([[0, 1], [1, 2]], 3, 1 / 3)
    assert_close((x.dense(channels_first=False), x.dense()), (dense, dense.movedim(-1, 1)))


def test_selecting_rows_drops_the_keys_of_the_selection_only():
    x = spconv.SubMConv2d(3, 3, 3, indice_key="key")(random_tensor(spconv))
    selected = x.select_by_index(torch.tensor([4, 1]))
    assert_close((selected.features, selected.indices), (x.features[[4, 1]], x.indices[[4, 1]]))
    assert (selected.find_indice_pair("key"), list(x.indice_dict)) == (None, ["key"])


def test_tensors_are_added_by_row_only_on_the_same_indices():
    x = spconv.SubMConv2d(3, 3, 3, indice_key="key")(random_tensor(spconv))
    assert_close((x.features + (x + rebuilt(x)) + x.minus()).features, 2 * x.features)
    flipped = x.select_by_index(torch.arange(len(x.features)).flip(0))
    for merge in (spconv.AddTable(), spconv.JoinTable()):
        with pytest.raises(ValueError, match="different indices"):
            merge([x, flipped])

    total = spconv.functional.sparse_add(x, flipped)
    assert (total.indices is x.indices, list(total.indice_dict)) == (True, ["key"])
    assert_close(total.features, 2 * x.features)
    other = random_tensor(spconv)
    total = spconv.functional.sparse_add(x, other)
    assert total.indice_dict == {}
    assert_close(total.dense(), x.dense() + other.dense())


def test_the_tables_of_pairs():
    x = SparseConvTensor(torch.ones(3, 1), torch.tensor([[0, 3], [0, 0], [0, 1]]).int(), [4], 1)
    coarse = spconv.SparseConv1d(1, 1, 2, 2, indice_key="down")(x)
    data, inverse = coarse.indice_dict["down"], spconv.SparseInverseConv1d(1, 1, 2, "down")
    assert data.indice_pairs.tolist() == [[[1, -1, -1], [0, 2, -1]], [[0, -1, -1], [1, 0, -1]]]
    assert (data.indice_pair_num.tolist(), data.pair_fwd.tolist()) == ([1, 2], [[1, -1], [2, 0]])
    assert inverse(coarse).indices is data.indices
    data.indice_pairs[:, 0] = -1
    with pytest.raises(NotImplementedError, match="has been edited"):
        inverse(coarse)


def test_points_to_voxels_and_back():
    points = torch.tensor(
        [[2.5, 1], [9, 2], [0.5, 3], [2.25, 4], [1.5, 5], [2.75, 6], [torch.nan, 7]]
    )
    generator = spconv.utils.PointToVoxel([1], [0, 4], 2, 2, 2)
    voxels, indices, counts, ids = generator.generate_voxel_with_id(points)
    assert voxels[..., 1].tolist() == [[1, 4], [3, 0]]
    assert (indices.tolist(), counts.tolist()) == ([[2], [0]], [2, 1])
    gathered = spconv.utils.gather_features_by_pc_voxel_id(counts, ids, -5)
    assert gathered.tolist() == [2, -5, 1, 2, -5, 2, -5]
    assert generator(points, empty_mean=True)[0][..., 1].tolist() == [[1, 4], [3, 3]]
    assert generator(points[:0])[0].shape == (0, 2, 2)


def test_the_generator_for_arrays():
    generator = spconv.utils.Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 5, 2)
    _, indices, _ = generator.point_to_voxel(torch.tensor([[0.5, 1.5, 2.5]]).numpy())
    assert indices.numpy().tolist() == [[2, 1, 0]]
