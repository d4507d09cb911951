"""What recorded results cannot show: errors, edge cases, and MinkowskiEngine's faults."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import sparselight.compat.minkowski as ME
from helpers import assert_close
from sparselight.compat.minkowski.modules.senet_block import SEBasicBlock, SEBottleneck

Mode = ME.SparseTensorQuantizationMode


def line(positions, values, samples=None, **options):
    coordinates = torch.tensor([samples or [0] * len(positions), positions]).T
    features = torch.tensor(values, dtype=torch.float32)[:, None]
    return ME.SparseTensor(features, coordinates, **options)


def cloud(count=200, channels=3, samples=2):
    torch.manual_seed(0)
    coordinates = torch.randint(-6, 6, (count, 3))
    coordinates[:, 0] %= samples
    return ME.SparseTensor(torch.randn(count, channels), coordinates)


def small_unet():
    torch.manual_seed(0)
    cross = ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=2)
    return torch.nn.Sequential(
        ME.MinkowskiConvolution(3, 16, 3, stride=2, bias=True, dimension=2),
        SEBasicBlock(16, 16, reduction=4, D=2),
        ME.MinkowskiMaxPooling(2, 2, dimension=2),
        ME.MinkowskiConvolution(16, 16, kernel_generator=cross, dimension=2),
        ME.MinkowskiInstanceNorm(16),
        ME.MinkowskiPoolingTranspose(2, 2, dimension=2),
        ME.MinkowskiConvolutionTranspose(16, 4, 2, stride=2, dimension=2),
        ME.MinkowskiConvolution(4, 2, 1, dimension=2),
    )


def test_global_pools_have_a_row_for_each_sample_in_their_order():
    x = line([0, 0, 1, 0, 0, 1], [-7, 2, 4, -1, 9, -5], samples=[5, 0, 0, 1, 3, 5])
    assert ME.MinkowskiGlobalAvgPooling()(x).F.flatten().tolist() == [3, -1, 9, -6]
    assert ME.MinkowskiGlobalSumPooling()(x).F.flatten().tolist() == [6, -1, 9, -12]
    pooled = ME.MinkowskiGlobalMaxPooling()(x)
    assert pooled.F.flatten().tolist() == [4, -1, 9, -5]
    assert pooled.C.tolist() == [[0, 0], [1, 0], [3, 0], [5, 0]]
    assert ME.MinkowskiBroadcast()(x, pooled).F.flatten().tolist() == [-5, 4, 4, -1, 9, -5]
    assert [len(rows) for rows in x.decomposed_features] == [2, 1, 0, 1, 0, 2]


def test_a_sample_that_was_pruned_away_keeps_its_place():
    x = line([0, 0], [2, 3], samples=[0, 1])
    kept = ME.MinkowskiPruning()(x, torch.tensor([True, False]))
    assert ME.MinkowskiGlobalAvgPooling()(kept).F.flatten().tolist() == [2, 0]
    assert [rows.tolist() for rows in kept.decomposed_coordinates] == [[[0]], []]


def test_the_maximum_of_negative_points_is_negative():
    points = torch.tensor([[0, 0.1], [0, 0.9]])
    field = ME.TensorField(torch.tensor([[-3.0], [-1.0]]), points, quantization_mode=Mode.MAX_POOL)
    assert field.sparse().F.tolist() == [[-1]]


def test_a_field_merges_into_given_sites():
    x = line([4, 0, 2], [0, 0, 0], tensor_stride=2)
    points = torch.tensor([[0, 0.5], [0, 5.0], [0, 1.5], [0, 9.0]])
    features = torch.tensor([[1.0], [2.0], [5.0], [7.0]])
    field = ME.TensorField(features, points, coordinate_manager=x.coordinate_manager)
    merged = field.sparse(coordinate_map_key=x.coordinate_map_key)
    assert merged.F.flatten().tolist() == [2, 3, 0]
    assert merged.slice(field).F.flatten().tolist() == [3, 2, 3, 0]


def test_a_strided_output_is_sliced_by_each_points_cell():
    points = torch.tensor([[0, 5.5], [0, -0.5], [0, 1.0], [0, 4.0]])
    field = ME.TensorField(torch.tensor([[1.0], [2.0], [4.0], [8.0]]), points)
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=1)(field.sparse())
    assert coarse.slice(field).F.flatten().tolist() == [9, 2, 4, 9]


def test_only_a_cell_whose_labels_disagree_is_ignored():
    points, labels = np.array([[0], [0], [1], [2], [2], [1]]), np.array([4, 4, 5, 6, 7, 5])
    cells, agreed = ME.utils.sparse_quantize(points, labels=labels, ignore_label=255)
    assert (cells.tolist(), agreed.tolist()) == ([[0], [1], [2]], [4, 5, 255])


@pytest.mark.parametrize("kind", ["Max", "Avg", "Sum"])
def test_a_cross_pools_its_active_taps(kind):
    coordinates = torch.tensor([[0, 0, 0], [0, 0, 1], [0, 1, 1]])
    x = ME.SparseTensor(torch.tensor([[-1.0], [-2.0], [-6.0]]), coordinates)
    cross = ME.KernelGenerator(3, region_type=ME.RegionType.HYPER_CROSS, dimension=2)
    pool = getattr(ME, f"Minkowski{kind}Pooling")(3, kernel_generator=cross, dimension=2)
    expected = {"Max": [-1, -1, -2], "Avg": [-1.5, -3, -4], "Sum": [-3, -9, -8]}[kind]
    assert pool(x).F.flatten().tolist() == expected
    assert pool(x, torch.tensor([[0, 9, 9]])).F.tolist() == [[0]]


def test_a_channelwise_cross_is_a_convolution_with_diagonal_weights():
    cross = ME.KernelGenerator(5, 2, region_type=ME.RegionType.HYPER_CROSS, dimension=2)
    options = {"kernel_generator": cross, "bias": True, "dimension": 2}
    channelwise = ME.MinkowskiChannelwiseConvolution(3, **options)
    full = ME.MinkowskiConvolution(3, 3, **options)
    full.load_state_dict({"kernel": channelwise.kernel.diag_embed(), "bias": channelwise.bias})
    assert_close(channelwise(cloud()).F, full(cloud()).F)


def test_a_block_with_a_gate_of_one_half_halves_its_branch():
    block = SEBottleneck(8, 2, D=2, reduction=2).eval()
    plain = ME.modules.resnet_block.Bottleneck(8, 2, dimension=2).eval()
    for parameter in block.se.parameters():
        torch.nn.init.zeros_(parameter)
    plain.load_state_dict({k: v for k, v in block.state_dict().items() if not k.startswith("se.")})
    torch.nn.init.constant_(plain.norm3.bn.weight, 0.5)
    assert_close(block(cloud(channels=8)).F, plain(cloud(channels=8)).F)


def test_no_sites_give_no_rows_and_zero_gradients():
    x = cloud()
    network = small_unet()
    empty = ME.MinkowskiPruning()(x, torch.zeros(len(x), dtype=torch.bool))
    y = network[:5](empty)
    y.F.sum().backward()
    assert y.shape == (0, 16)
    assert not network[0].kernel.grad.any()
    assert network(cloud(count=0)).shape == (0, 2)


def test_copies_and_half_precision_give_the_same():
    network, x = small_unet().eval(), cloud()
    expected = network(x).F
    assert torch.equal(pickle.loads(pickle.dumps(network))(copy.deepcopy(x)).F, expected)
    with torch.autocast("cpu", torch.bfloat16):
        output = network(pickle.loads(pickle.dumps(x))).F
    output.sum().backward()
    assert (output.dtype, network[0].kernel.grad.dtype) == (torch.bfloat16, torch.float32)
    assert_close(output, expected)


def test_sites_from_inference_can_be_trained_on():
    network, x = small_unet(), cloud()
    with torch.inference_mode():
        network.eval()(x)
    network.train()(x).F.square().sum().backward()
    assert network[0].kernel.grad.any()


def test_a_batch_is_freed_without_the_collector():
    network, x = small_unet(), cloud()
    gc.disable()
    try:
        manager = weakref.ref(network(x).coordinate_manager)
        del x
        assert manager() is None
    finally:
        gc.enable()


def test_work_in_place_and_on_coordinates_spares_the_callers_tensors_and_the_sites():
    features = torch.tensor([[-1.0], [2.0]])
    x = ME.SparseTensor(features, torch.tensor([[0, 0], [0, 1]]))
    x.C[:, 1] *= 10
    y = ME.MinkowskiSumPooling(3, dimension=1)(ME.MinkowskiReLU(inplace=True)(x))
    assert features.tolist() == [[-1], [2]]
    assert (y.C.tolist(), y.F.tolist()) == ([[0, 0], [0, 1]], [[2], [2]])


def test_a_shared_manager_lets_new_tensors_meet():
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    try:
        total = line([0, 1], [1, 2]) + line([1, 2], [10, 20])
        assert total.coordinate_manager is ME.global_coordinate_manager()
    finally:
        ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode(0))
        ME.clear_global_coordinate_manager()
    assert total.F.flatten().tolist() == [1, 12, 20]


def test_synchronised_norms_keep_the_state_and_its_keys():
    network = small_unet()
    network(cloud())
    converted = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(network).eval())
    assert type(converted[1].norm1) is ME.MinkowskiSyncBatchNorm
    assert type(converted[1].norm1.bn) is torch.nn.SyncBatchNorm
    assert list(converted.state_dict()) == list(network.state_dict())
    assert torch.equal(converted(cloud()).F, network.eval()(cloud()).F)


@pytest.mark.parametrize(("mode", "fan"), [("fan_in", 27 * 8), ("fan_out", 27 * 50)])
def test_initial_weights_follow_the_kernels_layout(mode, fan):
    torch.manual_seed(0)
    kernel = ME.utils.kaiming_normal_(torch.nn.Parameter(torch.empty(27, 8, 50)), mode=mode)
    torch.manual_seed(0)
    assert_close(kernel, torch.randn(27, 8, 50) * (2 / fan) ** 0.5)


def pruned(x):
    return ME.MinkowskiPruning()(x, x.F[:, 0] > 0)


MISTAKES = {
    "has no CoordsManager; use CoordinateManager": lambda x: ME.CoordsManager,
    "did you mean 'MinkowskiConvolution'": lambda x: ME.MinkowskiConvolutio,
    "has no summary": lambda x: ME.utils.summary,
    "CUSTOM": lambda x: ME.KernelGenerator(3, region_type=ME.RegionType.CUSTOM, dimension=2),
    "axis_types": lambda x: ME.KernelGenerator(3, axis_types=[0, 1], dimension=2),
    "needs odd sizes": lambda x: ME.KernelGenerator(2, region_type=1, dimension=2),
    "dimension must be an integer": lambda x: ME.MinkowskiConvolution(3, 3, 3),
    "kernel_size must be at least 1": lambda x: ME.MinkowskiConvolution(3, 3, dimension=2),
    "with 3 spatial axes, got 2": lambda x: ME.MinkowskiConvolution(3, 3, 1, dimension=3)(x),
    "expected 4 input channels": lambda x: ME.MinkowskiConvolution(4, 3, 3, dimension=2)(x),
    "must divide its input's": lambda x: ME.MinkowskiPoolingTranspose(2, 2, dimension=2)(x),
    "share a coordinate manager": lambda x: x + cloud(),
    "same coordinate_map_key": lambda x: ME.cat(x, pruned(x)),
    "call its sparse": lambda x: ME.MinkowskiMaxPooling(2, dimension=2)(x.slice(x)),
    "cannot be combined": lambda x: x + x.slice(x),
    "negative position": lambda x: x.dense(),
    "outside the shape": lambda x: x.dense((2, 3, 4, 4), torch.tensor([-6, -6])),
    "cannot merge": lambda x: line([0, 0], [1, 2], quantization_mode=Mode.NO_QUANTIZATION),
    "must be finite": lambda x: line([0, float("nan")], [1, 2]),
    "2 rows of features for 1": lambda x: line([0], [1, 2]),
    "either coordinates": lambda x: ME.SparseTensor(x.F, coordinate_map_key=x.coordinate_map_key),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_explained(message):
    with pytest.raises((ValueError, TypeError, AttributeError, NotImplementedError), match=message):
        MISTAKES[message](cloud())
