"""What scripts use around the layers: padded inputs, checkpoints and functions of tensors."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from sparselight import ModelFileError, scn


def random_pair(samples=2):
    """A dense tensor of which half the cells are empty, and the sparse one."""
    dense = torch.randn(samples, 3, 3, 5) * (torch.rand(samples, 1, 3, 5) < 0.5)
    return dense, scn.DenseToSparse(2)(dense.requires_grad_())


def to_dense(x):
    return scn.SparseToDense(2, x.features.shape[1])(x)


@pytest.mark.parametrize(
    ("mode", "merged", "returned", "gradient"),
    [
        (1, 6, [0, 6], [0, 1]),
        (2, 2, [2, 0], [1, 0]),
        (3, 8, [8, 8], [2, 2]),
        (4, 4, [4, 4], [1, 1]),
    ],
)
def test_padded_points_go_in_and_come_back(mode, merged, returned, gradient):
    coords = torch.tensor([[3, 3, 0], [-1, 3, -1], [-1, -1, -1]])[..., None]
    features = torch.tensor([[2.0, 6, 1], [9, 5, 9], [9, 9, 9]], requires_grad=True)
    x = scn.BLInputLayer(1, 4, mode)([coords, features[..., None]])
    assert scn.SparseToDense(1, 1)(x)[:, 0].tolist() == [[1, 0, 0, merged], [0, 0, 0, 5], [0] * 4]
    y = scn.BLOutputLayer(1)(scn.ReLU()(x))
    assert y[..., 0].tolist() == [[*returned, 1], [0, 5, 0], [0, 0, 0]]
    y.sum().backward()
    assert features.grad.tolist() == [[*gradient, 1], [0, 1, 0], [0, 0, 0]]


def test_samples_are_padded_or_indexed():
    coords = [torch.tensor([[1, 2]]), torch.tensor([]), torch.tensor([[0, 0], [2, 1]])]
    features = [torch.tensor([[5.0]]), torch.tensor([]), torch.tensor([[6.0], [7.0]])]
    padded = scn.prepare_BLInput(list(zip(coords, features, strict=True)))
    assert padded[0].tolist() == [[[1, 2], [-1, -1]], [[-1, -1]] * 2, [[0, 0], [2, 1]]]
    assert padded[1][..., 0].tolist() == [[5, 0], [0, 0], [6, 7]]
    indexed = scn.batch_location_tensors(coords)
    assert (indexed.tolist(), indexed.dtype) == ([[1, 2, 0], [0, 0, 2], [2, 1, 2]], torch.int64)
    for x in (
        scn.BLInputLayer(2, 3, mode=0)(padded),
        scn.InputLayer(2, 3)(scn.InputLayerInput(indexed, torch.cat(features))),
    ):
        assert x.metadata.getSpatialLocations(x.spatial_size).tolist() == indexed.tolist()
        assert (x.features.tolist(), x.metadata.getBatchSize(3)) == ([[5], [6], [7]], 3)


def test_a_batch_of_only_padding_keeps_its_shape():
    x = scn.BLInputLayer(1, 4)([torch.full((2, 3, 1), -1), torch.ones(2, 3, 5)])
    assert torch.equal(scn.BLOutputLayer(1)(x), torch.zeros(2, 3, 5))


def test_mistakes_are_explained():
    points, features = torch.zeros(2, 1).long(), torch.ones(2, 1)
    with pytest.raises(ValueError, match=r"coords \[B, L, 1\]"):
        scn.BLInputLayer(1, 4)([points, features])
    with pytest.raises(TypeError, match=r"expected \[coords, features\]"):
        scn.InputLayer(1, 4)(features)
    with pytest.raises(ValueError, match="came from a BLInputLayer"):
        scn.BLOutputLayer(1)(scn.InputLayer(1, 4)([points, features]))
    with pytest.raises(ValueError, match="sample 1"):
        scn.prepare_BLInput([(points, features), (points, features[:1])])
    with pytest.raises(ValueError, match="one spatial size"):
        scn.append_tensors([scn.InputLayer(1, size)([points, features]) for size in (2, 3)])
    with pytest.raises(AttributeError, match="compiled functions are not offered"):
        _ = scn.SCN.Convolution_updateOutput


def test_an_input_layer_remembers_its_device():
    assert scn.InputLayer(1, 4).to("cpu").to(torch.float64).device == torch.device("cpu")


def test_functions_of_tensors_agree_with_dense_ones():
    (a, x), (b, y), (c, z) = random_pair(), random_pair(), random_pair(samples=3)
    assert torch.equal(to_dense(scn.add_feature_planes([x, y])), a + b)
    assert torch.equal(to_dense(scn.concatenate_feature_planes([x, y])), torch.cat([a, b], 1))
    empty = scn.DenseToSparse(2)(torch.zeros_like(a))
    appended = scn.append_tensors([x, empty, z, empty])
    assert torch.equal(to_dense(appended), torch.cat([a, 0 * a, c, 0 * a]))
    distance = scn.compare_sparse(x, y)
    expected = (a - b).square().sum() / (a.any(1) | b.any(1)).sum()
    torch.testing.assert_close(distance, expected)
    gradient, dense_gradient = (torch.autograd.grad(d, b)[0] for d in (distance, expected))
    torch.testing.assert_close(gradient, dense_gradient * (b != 0))
    assert scn.compare_sparse(empty, empty) == 0


def test_coordinates_become_features():
    dense, x = random_pair()
    grid = torch.meshgrid(torch.linspace(-1, 1, 3), torch.linspace(-1, 1, 5), indexing="ij")
    expected = torch.cat([dense, torch.stack(grid) * dense.any(1, keepdim=True)], 1)
    torch.testing.assert_close(to_dense(scn.AddCoords()(x)), expected)


def test_batch_norm_with_elu():
    _, x = random_pair()
    layer, norm = scn.BatchNormELU(3), nn.BatchNorm1d(3, eps=1e-4, momentum=0.1)
    torch.testing.assert_close(layer(x).features, functional.elu(norm(x.features)))
    torch.testing.assert_close(layer.state_dict()["0.running_mean"], norm.running_mean)


def test_containers_grow_and_stay_ours():
    first, second, third = scn.MaxPooling(1, 2, 2), scn.ReLU(), scn.MaxPooling(1, 3, 2)
    model = scn.Sequential().append(second)
    model.insert(0, first)
    model = model + scn.Sequential(third)
    assert list(model.named_children()) == [("0", first), ("1", second), ("2", third)]
    assert model.input_spatial_size([1]).tolist() == [6]


def test_checkpointed_layers_run_twice_for_the_same_gradients():
    plain = scn.Sequential(scn.UNet(2, 1, [3, 4], downsample=[3, 2]), scn.Dropout())
    checkpointed = scn.CheckpointedSequential(*copy.deepcopy(plain))
    dense, _ = random_pair()
    gradients, work = [], []
    for model in (plain, checkpointed):
        torch.manual_seed(1)
        scn.forward_pass_multiplyAdd_count = 0
        x = scn.DenseToSparse(2)(dense)
        loss = model(x).features.square().sum()
        x.features = None
        gradients.append(torch.autograd.grad(loss, [dense, *model.parameters()]))
        work.append(scn.forward_pass_multiplyAdd_count)
    torch.testing.assert_close(*gradients)
    assert work[1] == 2 * work[0]


def test_older_spellings_and_small_conversions():
    batch = scn.InputBatch(1, 3)
    batch.addSample()
    batch.setLocation([2], [5.0])
    batch.set_locations_([[0], [2]], [[6.0], [7.0]])
    assert scn.SparseToDense(1, 1)(batch).tolist() == [[[6, 0, 5]]]
    assert batch.type("torch.DoubleTensor").type() == "torch.DoubleTensor"
    assert [scn.toLongTensor(2, x).tolist() for x in (0, (3, -4))] == [[0, 0], [3, -4]]
    assert [n for n in range(-2, 17) if scn.is_power2(n)] == [1, 2, 4, 8, 16]


def test_numbered_checkpoints(tmp_path, capsys):
    name, model = str(tmp_path / "run[1]"), nn.Linear(1, 1)
    assert scn.checkpoint_restore(model, name, "net", False) == 1
    for epoch in range(1, 8):
        model.bias.data.fill_(epoch)
        scn.checkpoint_save(model, name, "net", epoch, False)
    kept = [f"run[1]-00000000{epoch}-net.pth" for epoch in (1, 2, 4, 7)]
    assert sorted(path.name for path in tmp_path.glob("run*")) == kept
    assert torch.load(tmp_path / kept[1])["bias"] == 2
    scn.checkpoint_save(model, f"{name}-2", "net", 9, False)  # another experiment
    assert (scn.checkpoint_restore(model, name, "net", False, 4), model.bias) == (5, 4)
    assert (scn.checkpoint_restore(model, name, "net", False), model.bias) == (8, 7)
    assert capsys.readouterr().out.splitlines()[-1] == f"Restore from {tmp_path / kept[3]}"
    with pytest.raises(FileNotFoundError):
        scn.checkpoint_restore(model, name, "net", False, 3)
    (tmp_path / kept[3]).write_bytes((tmp_path / kept[3]).read_bytes()[:100])
    with pytest.raises(ModelFileError, match="truncated"):
        scn.checkpoint_restore(model, name, "net", False)


def test_a_truncated_file_of_torchs_older_format_is_explained(tmp_path):
    model, path = torch.nn.Linear(2, 2), tmp_path / "run-000000001-net.pth"
    torch.save(model.state_dict(), path, _use_new_zipfile_serialization=False)
    whole = path.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelFileError, match="truncated"):
            scn.checkpoint_restore(model, str(tmp_path / "run"), "net", use_cuda=False)
