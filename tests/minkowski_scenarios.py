"""Small programs for MinkowskiEngine, and a fingerprint of what each computes.

With the real library importable, `python tests/minkowski_scenarios.py` records its fingerprints.
Those in the file are of MinkowskiEngine 0.5.4 (commit 02fc608), built for the CPU.
"""

import importlib
import json
import zlib
from pathlib import Path

import numpy as np
import torch

RECORDED = Path(__file__).parent / "compat/minkowski-0.5.4.json"
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def normal(random, *shape):
    return torch.from_numpy(random.normal(size=shape))


def points(random, dim=3, count=120, reach=5, samples=2):
    """Real points around the origin, the sample first, in no order."""
    positions = random.uniform(-reach, reach, (count, dim)).round(2)
    indices = np.arange(count) % samples
    return torch.from_numpy(np.column_stack([indices, positions])).float()


def tensor(ME, random, dim=3, channels=2, step=1, manager=None, **sizes):
    coordinates = points(random, dim, **sizes).floor().int()
    coordinates[:, 1:] *= step
    features = normal(random, len(coordinates), channels).requires_grad_()
    return ME.SparseTensor(features, coordinates, step, coordinate_manager=manager), features


def filled(random, module):
    module.double()
    for _, parameter in sorted(module.named_parameters()):
        parameter.data = normal(random, *parameter.shape) / 2
    return module


def in_order(x):
    """Row order is unspecified after most layers."""
    rows = np.lexsort(x.C.numpy().T[::-1])
    return x.C[rows], x.F[rows]


def outcome(y, *leaves):
    """A tensor's stride, sites and features, and the gradients of a sum over them."""
    coordinates, features = in_order(y)
    total = (features * normal(np.random.RandomState(0), *features.shape)).sum()
    return [
        y.tensor_stride,
        coordinates,
        features,
        *torch.autograd.grad(total, leaves, retain_graph=True),
    ]


def random_layer(ME, random, dim, stride_so_far, grows):
    """A layer of three channels that fits the tensor stride so far, and the stride after it."""
    kind = random.choice(
        ["Convolution"] * 3
        + ["ConvolutionTranspose", "GenerativeConvolutionTranspose", "ChannelwiseConvolution"]
        + ["MaxPooling", "AvgPooling", "SumPooling", "PoolingTranspose"]
    )
    is_transpose = "Transpose" in kind
    is_cross = random.rand() < 0.2 and kind != "ChannelwiseConvolution"
    stride = [
        int(random.choice([s for s in (1, 2, 3) if not is_transpose or own % s == 0]))
        for own in stride_so_far
    ]
    size = random.choice([1, 3, 5] if is_cross else [1, 2, 3, 4][: 3 if grows else 4], dim).tolist()
    dilation = random.choice([1, 1, 2], dim).tolist()
    if kind == "MaxPooling":  # MinkowskiEngine's CPU code leaves -inf in an empty window
        size, dilation, is_cross = [2 * s - 1 for s in stride], [1] * dim, False
    if "Pooling" in kind and not is_transpose and not is_cross and random.rand() < 0.4:
        size = stride
    if kind == "PoolingTranspose" and size == stride:  # its cells need not hold the finer sites
        size = [s + 2 for s in size]
    if dim == 1 and size == [1]:  # MinkowskiEngine overlooks this kernel's stride
        size = [3]
    region = ME.RegionType.HYPER_CROSS if is_cross else ME.RegionType.HYPER_CUBE
    kernel = ME.KernelGenerator(size, stride, dilation, region_type=region, dimension=dim)
    arguments = {"kernel_size": size, "stride": stride, "kernel_generator": kernel}
    if "Convolution" in kind:
        arguments |= {"in_channels": 3, "bias": bool(random.rand() < 0.5)}
    if "Convolution" in kind and kind != "ChannelwiseConvolution":
        arguments["out_channels"] = 3
    if kind == "ConvolutionTranspose":
        arguments["expand_coordinates"] = bool(random.rand() < 0.2)
    layer = getattr(ME, f"Minkowski{kind}")(**arguments, dimension=dim)
    pairs = zip(stride_so_far, stride, strict=True)
    return layer, [own // s if is_transpose else own * s for own, s in pairs]


def random_network(ME, random):
    dim = int(random.randint(1, 5))
    x, features = tensor(ME, random, dim, 3, int(random.choice([1, 1, 2])), count=60, reach=4)
    layers, stride = [], x.tensor_stride
    for _ in range(random.randint(1, 4)):
        layer, stride = random_layer(ME, random, dim, stride, grows=dim > 2)
        layers.append(layer)
    network = filled(random, torch.nn.Sequential(*layers))
    return outcome(network(x), features, *network.parameters())


SCENARIOS |= {f"random_network_{seed}": random_network for seed in range(60)}


@scenario
def merging_duplicates(ME, random):
    coordinates, features = points(random, 2, reach=3).floor().int(), normal(random, 120, 2)
    results = []
    for mode in ("RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM"):
        mode = getattr(ME.SparseTensorQuantizationMode, mode)
        x = ME.SparseTensor(features.requires_grad_(), coordinates, quantization_mode=mode)
        results += [x.C, x.F, x.unique_index, x.inverse_mapping, *outcome(x, features)]
    x = ME.SparseTensor(features, coordinates)
    return [*results, x.slice(x).C, x.slice(x).F]


@scenario
def fields(ME, random):
    results = []
    for mode in ("RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM", "MAX_POOL"):
        # Positive, since MinkowskiEngine's CPU code starts each maximum at 0.
        features = normal(random, 120, 2).abs().requires_grad_()
        mode = getattr(ME.SparseTensorQuantizationMode, mode)
        field = ME.TensorField(features, points(random, 2, reach=3), quantization_mode=mode)
        x = field.sparse()
        results += [x.C, x.F, *outcome(x, features), *outcome(field.sparse(2), features)]
    field = ME.TensorField(features, points(random, 2))
    network = filled(random, ME.MinkowskiConvolution(2, 3, 3, dimension=2))
    coarse = network(ME.MinkowskiReLU()(field).sparse(2))
    for y in (coarse.slice(field), coarse.cat_slice(field), ME.cat(field, field)):
        results += [y.C, y.F]
    field = ME.TensorField(features, points(random, 2))
    return [*results, *in_order(ME.MinkowskiGlobalMaxPooling()(field))]


@scenario
def interpolation(ME, random):
    x, _ = tensor(ME, random, 2, step=2, reach=3)
    x.float()
    queries = points(random, 2, reach=7)
    features, (sites, rows), weights = ME.MinkowskiInterpolation(True, True)(x, queries)
    pairs = np.lexsort([sites.numpy(), rows.numpy()])
    field = ME.TensorField(normal(random, 120, 2).float(), queries)
    splat = field.splat()
    return [
        *(features, x.features_at_coordinates(queries), sites[pairs], rows[pairs], weights[pairs]),
        *(*in_order(splat), splat.interpolate(field).F),
    ]


@scenario
def functions_on_rows(ME, random):
    matrix, values = normal(random, 30, 2).abs().requires_grad_(), normal(random, 50)
    rows, columns = (torch.from_numpy(random.randint(n, size=50)) for n in (20, 30))
    size = torch.Size([20, 30])
    outputs = [
        ME.MinkowskiSPMMFunction().apply(rows, columns, values, size, matrix),
        ME.MinkowskiSPMMAverageFunction().apply(rows, columns, size, matrix),
        ME.MinkowskiDirectMaxPoolingFunction().apply(columns, rows, matrix, 20),
    ]
    grads = [torch.autograd.grad(output.square().sum(), matrix)[0] for output in outputs]
    field = ME.TensorField(normal(random, 120, 2), points(random, 2))
    manager, key = field.coordinate_manager, field.sparse(2).coordinate_key
    sites, places = manager.field_to_sparse_map(field.coordinate_key, key)
    return [*outputs, *grads, sites[places.argsort()]]


@scenario
def arithmetic_on_other_sites(ME, random):
    x, first = tensor(ME, random, 2)
    y, second = tensor(ME, random, 2, manager=x.coordinate_manager)
    z, third = tensor(ME, random, 2, step=2, manager=x.coordinate_manager)
    results = [in_order(result)[1] for result in (x + y, x - y, x * y, x / y, x * x, x + x.F)]
    return [*results, *outcome(ME.MinkowskiUnion()(z, x, y), first, second, third)]


@scenario
def generating_and_pruning(ME, random):
    x, features = tensor(ME, random, 2, step=4, count=20)
    grow, back, down = (
        filled(random, layer(2, 2, 2, stride=2, dimension=2))
        for layer in (
            ME.MinkowskiGenerativeConvolutionTranspose,
            ME.MinkowskiConvolutionTranspose,
            ME.MinkowskiConvolution,
        )
    )
    grown = grow(x)
    kept = ME.MinkowskiPruning()(grown, grown.F[:, 0] > 0)
    # This returns to the sites before the pruning, which were the first of their stride.
    again = back(down(kept))
    return [*outcome(ME.MinkowskiUnion()(grow(kept), back(again)), features), *in_order(again)]


@scenario
def expanding_a_convolution(ME, random):
    results = []
    for size, stride in ((3, 1), (2, 1), (3, 2), (2, 2)):
        x, features = tensor(ME, random, 2, count=20)
        layer = ME.MinkowskiConvolution(2, 3, size, stride, expand_coordinates=True, dimension=2)
        results += outcome(filled(random, layer)(x), features)
    return results


@scenario
def given_sites(ME, random):
    x, features = tensor(ME, random, 2, step=2)
    other, _ = tensor(ME, random, 2, manager=x.coordinate_manager, reach=10)
    forward = filled(random, ME.MinkowskiConvolution(2, 3, 3, dimension=2))
    backward = filled(random, ME.MinkowskiConvolutionTranspose(2, 3, 3, 2, dimension=2))
    pool = ME.MinkowskiAvgPooling(3, dimension=2)
    return [
        *outcome(forward(x, other), features),
        *outcome(backward(x, other.coordinate_map_key), features),
        *outcome(pool(x, other.C), features),
        *in_order(forward(x, other.C)),
    ]


@scenario
def sites_off_their_strides_grid(ME, random):
    features = normal(random, 120, 2).requires_grad_()
    x = ME.SparseTensor(features, points(random, 2).floor().int(), tensor_stride=2)
    network = torch.nn.Sequential(
        ME.MinkowskiConvolution(2, 3, 3, dimension=2),
        ME.MinkowskiConvolution(3, 3, 2, stride=2, dimension=2),
        ME.MinkowskiConvolutionTranspose(3, 2, 3, stride=2, dimension=2),
        ME.MinkowskiSumPooling(2, stride=30, dimension=2),
    )
    return outcome(filled(random, network)(x), features, *network.parameters())


@scenario
def unpooling_cells(ME, random):
    x, features = tensor(ME, random, 2)
    coarse = ME.MinkowskiAvgPooling(3, 3, dimension=2)(x)
    return outcome(ME.MinkowskiPoolingTranspose(3, 3, dimension=2)(coarse), features)


@scenario
def per_sample(ME, random):
    results = []
    # MinkowskiEngine's CPU code mixes up the sums and means of three or more samples.
    for kind, samples in (("Max", 3), ("Sum", 2), ("Avg", 2)):
        x, features = tensor(ME, random, samples=samples)
        results += outcome(getattr(ME, f"MinkowskiGlobal{kind}Pooling")()(x), features)
    x, features = tensor(ME, random, samples=1)
    for join in ("", "Addition", "Multiplication", "Concatenation"):
        pooled = ME.MinkowskiGlobalAvgPooling()(x)
        results += outcome(getattr(ME, f"MinkowskiBroadcast{join}")()(x, pooled), features)
    x, features = tensor(ME, random, samples=3)
    norm = filled(random, ME.MinkowskiInstanceNorm(2))
    return [*results, *outcome(norm(x), features, norm.weight, norm.bias)]


@scenario
def residual_blocks(ME, random):
    blocks = importlib.import_module(f"{ME.__name__}.modules.resnet_block")
    shortcut = ME.MinkowskiConvolution(4, 8, 1, 2, dimension=3)
    network = torch.nn.Sequential(
        blocks.BasicBlock(4, 4, dilation=2, dimension=3),
        blocks.Bottleneck(4, 2, stride=2, downsample=shortcut, bn_momentum=0.3, dimension=3),
        ME.MinkowskiPReLU(8),
        ME.MinkowskiSinusoidal(8, 2),
    )
    x, features = tensor(ME, random, channels=4, reach=3)
    trained = outcome(filled(random, network)(x), features, *network.parameters())
    state = network.state_dict()
    return [*trained, *state.values(), list(" ".join(state).encode()), *in_order(network.eval()(x))]


@scenario
def stacks(ME, random):
    x, features = tensor(ME, random)
    results = []
    for kind in ("Cat", "Sum", "Mean", "Var"):
        layers = [ME.MinkowskiLinear(2, 3) for _ in range(3)]
        stack = filled(random, getattr(ME, f"MinkowskiStack{kind}")(*layers))
        results.append(stack(x).F)
    loss = ME.MinkowskiFunctional.mse_loss(x, x.F.flip(0), reduction="sum")
    return [*results, loss, *outcome(ME.MinkowskiFunctional.leaky_relu(x, 0.3), features)]


@scenario
def dense_and_back(ME, random):
    x, _ = tensor(ME, random, 2, step=2)
    least = torch.IntTensor([-12, -10])
    results = [*x.dense(min_coordinate=least), *x.dense(torch.Size([3, 1, 25, 21]), least, False)]
    grid = results[0]
    for y in (ME.to_sparse(grid), ME.to_sparse(grid.movedim(1, 3), "BXXC"), ME.to_sparse_all(grid)):
        results += [y.C, y.F, *y.dense()]
    y = ME.MinkowskiToSparseTensor()(grid)
    return [*results, y.C, ME.MinkowskiToDenseTensor()(y), x.sparse()[0].to_dense()]


@scenario
def the_managers_maps(ME, random):
    x, _ = tensor(ME, random, 2)
    manager, fine = x.coordinate_manager, x.coordinate_map_key
    coarse = manager.stride(fine, 2)

    def as_coordinates(pairs, source, target):
        sides = zip((source, target), pairs, strict=True)
        both = torch.cat([manager.get_coordinates(key)[rows.long()] for key, rows in sides], 1)
        return both.unique(dim=0)

    results = [manager.size(coarse), as_coordinates(manager.stride_map(fine, coarse), fine, coarse)]
    _, no_offsets, _ = ME.KernelGenerator(3, dimension=2).get_kernel([1, 1], False)
    for source, target, options in (
        (fine, fine, {"kernel_size": [3, 2], "dilation": 2, "region_offset": no_offsets}),
        (fine, fine, {"kernel_size": 5, "region_type": ME.RegionType.HYPER_CROSS}),
        (fine, coarse, {"kernel_size": 2, "stride": 2, "is_pool": True}),
        (coarse, fine, {"kernel_size": 3, "stride": 2, "is_transpose": True}),
    ):
        for tap, pairs in sorted(manager.kernel_map(source, target, **options).items()):
            results += [tap, as_coordinates(pairs, source, target)]
    return [*results, *(rows.sort()[0] for rows in x.decomposition_permutations)]


@scenario
def preparing_data(ME, random):
    utils, cloud = ME.utils, random.uniform(-1, 1, (90, 2))
    features, labels = random.normal(size=(90, 2)), random.randint(3, size=90).astype(np.int32)
    maps = {"return_index": True, "return_inverse": True}
    results = [utils.sparse_quantize(cloud * 3)]
    for convert in (np.asarray, torch.from_numpy):
        results += utils.sparse_quantize(
            convert(cloud), convert(features), quantization_size=[0.3, 0.2], **maps
        )
        results += utils.sparse_quantize(convert(cloud * 3), return_maps_only=True, **maps)
        # MinkowskiEngine marks the wrong cell when labels disagree, so these agree.
        by_side = convert((cloud[:, 0] > 0).astype(np.int32))
        results += utils.sparse_quantize(
            convert(cloud), None, by_side, quantization_size=0.5, **maps
        )
    samples = [(cloud[i::3] * 9, features[i::3], labels[i::3]) for i in range(3)]
    results += [*utils.batch_sparse_collate(samples), *utils.SparseCollation(70)(samples)]
    results.append(utils.batched_coordinates([cloud, cloud[:4]], dtype=torch.float32))
    cells = np.floor(cloud * 5 + 5)
    results += [utils.ravel_hash_vec(cells - 3), utils.fnv_hash_vec(cells) % 1000]
    kinds = [isinstance(result, np.ndarray) for result in results]
    return [*results, kinds, [result.dtype in (np.int32, torch.int32) for result in results]]


def fingerprint(results):
    """Each result's size and magnitude, and its product with a fixed random vector."""
    prints = []
    for result in results:
        values = np.asarray(result.detach() if torch.is_tensor(result) else result, dtype=float)
        probe = np.random.RandomState(values.size).normal(size=values.shape)
        numbers = (np.linalg.norm(values.flatten()), (values * probe).sum())
        prints.append([values.size, *(float(f"{number:.7g}") for number in numbers)])
    return prints


def run(ME, name):
    seed = zlib.crc32(name.encode())
    return fingerprint(SCENARIOS[name](ME, np.random.RandomState(seed)))


if __name__ == "__main__":
    import MinkowskiEngine

    lines = [f"{json.dumps(name)}: {json.dumps(run(MinkowskiEngine, name))}" for name in SCENARIOS]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
