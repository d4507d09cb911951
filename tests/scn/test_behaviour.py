import copy
import pickle

import pytest
import torch
from torch.nn import functional

from helpers import assert_close
from sparselight import scn


def line(values, size=5, mode=3):
    features = torch.tensor([[float(value)] for _, value in values], requires_grad=True)
    return scn.InputLayer(1, size, mode)([torch.tensor([[site] for site, _ in values]), features])


def sites(x):
    return dict(
        zip(x.get_spatial_locations()[:, 0].tolist(), x.features[:, 0].tolist(), strict=True)
    )


def weighted(layer):
    layer.weight.data = torch.tensor([1.0, 10, 100])[: layer.filter_volume].view(-1, 1, 1, 1)
    return layer


@pytest.fixture
def x():
    return line([(0, 1), (1, 2), (3, 3)])


@pytest.mark.parametrize(
    ("layer", "expected", "pairs"),
    [
        (weighted(scn.SubmanifoldConvolution(1, 1, 1, 3, False)), {0: 210, 1: 21, 3: 30}, 5),
        (weighted(scn.ValidConvolution(1, 1, 1, 2, False)), {0: 10, 1: 21, 3: 30}, 4),
        (weighted(scn.Convolution(1, 1, 1, 3, 1, False)), {0: 21, 1: 302, 2: 30}, 5),
        (weighted(scn.Convolution(1, 1, 1, [3], torch.tensor([2]), False)), {0: 21, 1: 30}, 3),
        (
            weighted(scn.FullConvolution(1, 1, 1, 2, 2, False)),
            {0: 1, 1: 10, 2: 2, 3: 20, 6: 3, 7: 30},
            6,
        ),
        (scn.MaxPooling(1, 3, 2), {0: 2, 1: 3}, 0),
        (scn.AveragePooling(1, 3, 2), {0: 1, 1: 1}, 0),
    ],
)
def test_worked_examples(x, layer, expected, pairs):
    scn.forward_pass_multiplyAdd_count = scn.forward_pass_hidden_states = 0
    assert sites(layer(x)) == expected
    assert scn.forward_pass_multiplyAdd_count == pairs
    assert scn.forward_pass_hidden_states == (len(expected) if pairs else 0)


def test_deconvolution_of_a_tensor_that_a_script_assembled(x):
    pooled = scn.MaxPooling(1, 3, 2)(x)
    coarse = scn.SparseConvNetTensor()
    coarse.metadata, coarse.spatial_size = x.metadata, pooled.spatial_size
    coarse.features = torch.tensor([[1.0], [2.0]])
    assert sites(weighted(scn.Deconvolution(1, 1, 1, 3, 2, False))(coarse)) == {0: 1, 1: 10, 3: 20}
    assert sites(scn.UnPooling(1, 3, 2)(coarse)) == {0: 1, 1: 1, 3: 2}
    with pytest.raises(ValueError, match="never had the spatial size 4"):
        scn.Deconvolution(1, 1, 1, 2, 2, False)(coarse)


def test_two_site_sets_of_one_size_do_not_overwrite_each_other():
    x = line([(1, 1), (7, 1)], size=8)
    first, second = scn.MaxPooling(1, 2, 2)(x), scn.MaxPooling(1, 5, 1)(x)
    deeper = scn.MaxPooling(1, 4, 4)(first)
    assert sites(second).keys() == {0, 1, 3}
    assert sites(scn.UnPooling(1, 4, 4)(deeper)).keys() == {0, 3}
    assert sites(scn.AddTable()([first, second])) == {0: 2, 1: 1, 3: 2}


def test_grouped_transposed_weights_match_torch():
    layer, dense = scn.FullConvolution(2, 4, 6, [3, 2], 2, True, groups=2), torch.randn(2, 4, 3, 3)
    weight = torch.stack([layer.weight[:, g, i].T for g in range(2) for i in range(2)]).view(
        4, 3, 3, 2
    )
    actual = scn.Sequential(scn.DenseToSparse(2), layer, scn.SparseToDense(2, 6))(dense)
    assert_close(actual, functional.conv_transpose2d(dense, weight, stride=2, groups=2))


@pytest.mark.parametrize(
    ("mode", "per_point"), [(1, [2, 5, 0]), (2, [0, 5, 6]), (3, [8, 5, 8]), (4, [4, 5, 4])]
)
def test_duplicate_modes(mode, per_point):
    x = line([(3, 2), (0, 5), (3, 6)], mode=mode)
    assert list(sites(x)) == [3, 0]
    assert scn.OutputLayer(1)(x).flatten().tolist() == per_point
    resorted = weighted(scn.Convolution(1, 1, 1, 1, 1, False))(x)
    assert scn.OutputLayer(1)(resorted).flatten().tolist() == per_point


def test_a_least_batch_size_keeps_empty_samples():
    x = scn.InputLayer(1, 2)([torch.tensor([[1.0, 1.0]]), torch.ones(1, 1), 3])
    assert scn.SparseToDense(1, 1)(x).flatten(1).tolist() == [[0, 0], [0, 1], [0, 0]]


def test_input_batch():
    batch = scn.InputBatch(2, torch.tensor([4, 4]))
    batch.add_sample()
    batch.set_location(torch.tensor([3, 1]), torch.tensor([1.0]))
    assert batch.features.tolist() == [[1]]
    batch.set_locations(torch.tensor([[3, 1], [0, 0]]), torch.tensor([[2.0], [3.0]]))
    batch.set_locations(torch.tensor([[0, 0, 0], [2, 2, 1]]), torch.tensor([[4.0], [5.0]]), True)
    batch.add_sample_from_tensor(torch.tensor([[[6.0], [7.0]]]), torch.tensor([1, 3]))
    batch.precompute_metadata(2)
    batch = pickle.loads(pickle.dumps(batch)).to(torch.float64)
    assert batch.get_spatial_locations().tolist() == [[3, 1, 0], [0, 0, 0], [2, 2, 1], [1, 3, 2]]
    assert batch.features.flatten().tolist() == [1, 4, 5, 6]
    assert scn.SparseToDense(2, 1)(batch).shape == (batch.batch_size(), 1, 4, 4) == (3, 1, 4, 4)


def test_max_pooling_floor_ties_and_dropped_channels():
    features = torch.tensor([[9.0, -3, 2], [9, -1, 2]], requires_grad=True)
    y = scn.MaxPooling(1, 2, 2, 1)(scn.InputLayer(1, 2)([torch.tensor([[0], [1]]), features]))
    y.features.sum().backward()
    assert (y.features.tolist(), features.grad.tolist()) == ([[0, 2]], [[0, 0, 1]] * 2)


def test_batch_norm_conventions():
    layer = scn.BatchNormalization(1, eps=1e-5, momentum=0.9)
    assert list(sites(layer(line([(0, 1), (1, 3)]))).values()) == pytest.approx([-1, 1], abs=1e-4)
    assert [layer.running_mean.item(), layer.running_var.item()] == pytest.approx([0.2, 1.1])
    assert list(scn.BatchNormalization(1, affine=False).state_dict()) == [
        "running_mean",
        "running_var",
    ]


@pytest.mark.parametrize("kind", [scn.Dropout, scn.BatchwiseDropout])
def test_dropout_scales_in_evaluation(kind):
    layer, x = kind(0.25), scn.SparseConvNetTensor(torch.full((2, 2000), 4.0))
    y = layer(x).features
    assert (y.unique().tolist(), y.mean().item()) == ([0, 4], pytest.approx(3, abs=0.15))
    assert torch.equal(y[0], y[1]) == (kind is scn.BatchwiseDropout)
    assert (layer.eval()(x).features == 3).all()


@pytest.mark.parametrize("name", ["ReLU", "Tanh", "Sigmoid", "ELU", "SELU", "LeakyReLU"])
def test_activations(name):
    features, theirs = torch.randn(9, 2), getattr(torch.nn, name)(*[1 / 3] * (name == "LeakyReLU"))
    assert torch.equal(
        getattr(scn, name)()(scn.SparseConvNetTensor(features)).features, theirs(features)
    )


def test_the_classic_table_adds_to_the_leading_channels():
    wide, narrow = (
        scn.InputLayer(1, 1)([torch.zeros(1, 1), torch.tensor([v])]) for v in ([1.0, 2, 3], [10.0])
    )
    assert scn.CAddTable()([wide, narrow]).features.tolist() == [[11, 2, 3]]
    with pytest.raises(ValueError, match="equally many channels"):
        scn.AddTable()([wide, narrow])


def test_sizes():
    model = scn.Sequential(*[scn.MaxPooling(2, 3, 2) for _ in range(3)]).add(
        scn.Convolution(2, 1, 1, 3, 1, False)
    )
    assert model.input_spatial_size(torch.tensor([10, 1])).tolist() == [103, 31]
    assert scn.Deconvolution(1, 1, 1, 3, 2, False).input_spatial_size(
        torch.tensor([9])
    ).tolist() == [4]
    with pytest.raises(ValueError, match="do not fit the spatial size 5"):
        scn.MaxPooling(1, 2, 2)(line([(0, 1)]))


@pytest.mark.parametrize(
    ("body", "head", "parameters"),
    [
        (
            lambda: scn.SparseVggNet(
                2,
                3,
                [
                    *[["C", 8]] * 2,
                    "MP",
                    *[["C", 16]] * 2,
                    "MP",
                    *[["C", 16, 8]] * 2,
                    "MP",
                    *[["C", 24, 8]] * 2,
                    "MP",
                ],
            ),
            5,
            97_295,
        ),
        (
            lambda: scn.Sequential(
                scn.SubmanifoldConvolution(2, 3, 8, 3, False),
                scn.MaxPooling(2, 3, 2),
                scn.SparseResNet(
                    2, 8, [["b", 8, 2, 1], ["b", 16, 2, 2], ["b", 24, 2, 2], ["b", 32, 2, 2]]
                ),
            ),
            5,
            139_551,
        ),
    ],
)
def test_the_assamese_networks(body, head, parameters):
    model = scn.Sequential(
        body(),
        scn.Convolution(2, 32, 64, head, 1, False),
        scn.BatchNormReLU(64),
        scn.SparseToDense(2, 64),
    )
    assert sum(p.numel() for p in model.parameters()) + 65 * 183 == parameters
    assert model.input_spatial_size(torch.tensor([1, 1])).tolist() == [95, 95]


def test_a_model_survives_copies_autocast_and_compilation():
    model = scn.Sequential(
        scn.InputLayer(2, 15, mode=4), scn.SparseVggNet(2, 3, [["C", 4, 2, 2, 2]]),
        scn.UNet(2, 1, [4, 8], True, [3, 2], 0.2, n_input_planes=10), scn.OutputLayer(2),
    ).eval()  # fmt: skip
    inputs = [torch.randint(15, (60, 2)), torch.randn(60, 3)]
    expected = model(inputs)
    for twin in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.compile(model, backend="aot_eager"),
    ):
        assert torch.equal(twin(inputs), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(model(inputs), expected)


def test_other_names_say_what_to_use():
    with pytest.raises(AttributeError, match="use sparselight.nn.Prune"):
        _ = scn.Sparsify
    with pytest.raises(AttributeError, match="did you mean 'MaxPooling'"):
        _ = scn.MaxPoolling
    with pytest.raises(ValueError, match="unknown entry 'AP'"):
        scn.SparseVggNet(2, 3, ["AP"])
