"""The work that is timed. Each case gives its contenders, whose results must agree."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import sparselight as sl
from sparselight.configs import compose

from . import baseline, contenders

DRAWINGS = 100

Work = dict[str, Callable[[], Sequence[Tensor]]]


def side_of(coords: Tensor) -> int:
    """A grid that halves evenly four times."""
    return (int(coords.max()) // 16 + 1) * 16


def kernel_map(coords: Tensor) -> Work:
    """The results are the numbers of pairs."""
    # An earlier commit, which the other cases can time, may have these elsewhere.
    from sparselight.ops.common.geometry import Geometry
    from sparselight.ops.core.sites import Sites

    def ours() -> list[Tensor]:
        sites = Sites.of(coords)
        return [torch.tensor(float(sites.map_to(sites, Geometry.centred(3, 3)).pairs("cpu")))]

    def plain() -> list[Tensor]:
        found = baseline.submanifold_pairs(coords).by_offset
        return [torch.tensor(float(sum(len(rows[0] if rows else coords) for rows in found)))]

    def theirs(indices: Tensor, shape: list[int]) -> list[Tensor]:
        library, window = contenders.spconv(), ([3] * 3, [1] * 3, [1] * 3, [1] * 3, [0] * 3)
        counts = library.ops.get_indice_pairs(
            indices, 1, shape, library.ConvAlgo.Native, *window, True
        )[2]
        return [2.0 * counts[:13].sum() + len(coords)]

    work: Work = {"sparselight": ours, "plain": plain}
    if contenders.spconv():
        work["spconv"] = partial(theirs, coords.int(), [side_of(coords)] * 3)
    return work


def convolution(coords: Tensor, inputs: int, outputs: int) -> Work:
    """Forward and both gradients, on a map that is built already."""
    layer = sl.nn.SubmanifoldConv(inputs, outputs, dim=3, bias=False)
    features, grad = (
        torch.randn(len(coords), inputs, requires_grad=True),
        torch.randn(len(coords), outputs),
    )

    def step(model: Any, x: Any) -> list[Tensor]:
        y = model.run(model.network, x).features
        features_grad, weight_grad = torch.autograd.grad(y, [features, *model.parameters()], grad)
        return [y.detach(), features_grad, weight_grad.norm()]  # the weights' layouts differ

    work: Work = {}
    for name, kind in contenders.available().items():
        model = kind(layer)
        x = model.start(features, coords, side_of(coords))
        if name == "spconv":  # it caches the map on its output
            x.indice_dict = model.run(model.network, x).indice_dict
        work[name] = partial(step, model, x)
    return work


def unet_step(coords: Tensor, only: str | None = None) -> Work:
    steps = {
        role: {f"preact_{block}": "$channels"}
        for role, block in zip(
            ("encode", "down", "up", "decode"), ("unit", "down", "up", "unit"), strict=True
        )
    }
    stem = {"submanifold_conv": {"out_channels": 16, "bias": False}}
    spec = compose().network
    spec.layers = [stem, {"unet": {"channels": [16, 32, 48, 64, 80], **steps}}]
    network = sl.build_network(spec, in_channels=3, dim=3)
    inputs = (torch.randn(len(coords), 3), coords, side_of(coords))
    return _steps(network, inputs, partial(_Dot.apply, torch.randn(len(coords), 16)), only)


def vgg_step() -> Work:
    from sparselight.datamodules import Collate, Pendigits, StrokeEncoder

    batch: Any = Collate(StrokeEncoder(63, 56))(list(Pendigits().splits.train[:100]))
    x, targets = batch
    # Straight lines would tie in max pooling, where the contenders route gradients differently.
    x = x.with_features(x.features + 0.01 * torch.randn_like(x.features))

    def build(name: str) -> sl.nn.Sequential:
        spec = compose(f"network={name}", "network.width=16", "network.padding=0").network
        return sl.build_network(spec, in_channels=3, dim=2, num_classes=10)

    work = _steps(
        build("vgg"), (x.features, x.coords, 63), lambda y: functional.cross_entropy(y, targets)
    )
    dense = contenders.dense_step(build("dense_vgg"), x, targets)
    return work | {"dense": lambda: [dense()]}


def local_response() -> Work:
    x, grad = torch.randn(32, 96, 55, 55, requires_grad=True), torch.randn(32, 96, 55, 55)

    def step(function: Callable[[Tensor, int], Tensor]) -> list[Tensor]:
        y = function(x, 5)
        return [y.detach(), *torch.autograd.grad(y, x, grad)]

    return {
        "sparselight": partial(step, sl.ops.local_response_norm),
        "plain": partial(step, functional.local_response_norm),
    }


def inference(coords: Tensor) -> Work:
    """The packaged U-Net: optimised, and as it is under `inference_mode`."""
    network = sl.build_network(
        compose("network=unet").network, in_channels=3, dim=3, num_classes=4
    ).eval()
    features = torch.randn(len(coords), 3)

    @torch.inference_mode()
    def run(model: torch.nn.Module) -> list[Tensor]:
        return [model(sl.SparseTensor(features, coords)).features]

    return {
        "sparselight": partial(run, sl.optimize_for_inference(network)),
        "plain": partial(run, network),
    }


def precisions(coords: Tensor, name: str) -> Work:
    """A packaged network, optimised in each precision.

    Its norms have this input's statistics, so that float32 finds a ReLU's usual zeros to skip.
    """
    network = sl.build_network(
        compose(f"network={name}").network, in_channels=3, dim=3, num_classes=4
    )
    features = torch.randn(len(coords), 3)
    torch.optim.swa_utils.update_bn([sl.SparseTensor(features, coords)], network)

    def run(model: torch.nn.Module) -> list[Tensor]:
        return [model(sl.SparseTensor(features, coords)).features]

    return {
        precision: partial(run, sl.optimize_for_inference(network, precision=precision))
        for precision in ("float32", "int8")
    }


def trained(model: Path, scans: Sequence[Path], precision: str) -> Work:
    """A saved model on one batch of whole scans: optimised, and forward and backward."""
    predictor = sl.Predictor(model)
    samples = [own for scan in scans for own in predictor.data.input_from_file(scan).samples]
    x: Any = predictor.data.batch_maker()(samples).inputs
    options = {"precision": precision} if precision == "int8" else {}  # an earlier commit lacks it
    optimized = sl.optimize_for_inference(predictor.network, **options)

    def run(network: torch.nn.Module) -> list[Tensor]:
        with torch.autocast("cpu", enabled=precision == "bfloat16"):
            loss = network(sl.SparseTensor(x.features, x.coords)).features.float().square().mean()
        if loss.requires_grad:
            loss.backward()
            network.zero_grad()
        return [loss.detach()]

    learning = predictor.network.train().requires_grad_()
    return {"inference": partial(run, optimized), "step": partial(run, learning)}


def drawings() -> Work:
    """Digits of about 61 sites, one at a time, through the optimised default network.

    Its dense twin is optimised too, and gets its images ready-made, in each of two layouts.
    """
    from sparselight.datamodules import Collate, Pendigits, StrokeEncoder

    collate: Any = Collate(StrokeEncoder(21, 15, stretch=True))
    digits = [collate([sample]).inputs for sample in Pendigits().splits.train[:2000]]
    digits = sorted(digits, key=lambda x: abs(len(x.coords) - 61))[:DRAWINGS]

    def optimized(name: str, layout: torch.memory_format | None = None) -> torch.nn.Module:
        spec = compose(f"network={name}").network
        network = sl.optimize_for_inference(
            sl.build_network(spec, in_channels=3, dim=2, num_classes=10)
        )
        for parameter in network.parameters():
            if layout and parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=layout)
        return network

    def dense(layout: torch.memory_format) -> Callable[[], list[Tensor]]:
        network = optimized("dense_vgg", layout)
        images = [x.to_dense().contiguous(memory_format=layout) for x in digits]
        return lambda: [torch.cat([network(image) for image in images])]

    sparse = optimized("vgg")
    return {
        "sparselight": lambda: [
            torch.cat([sparse(sl.SparseTensor(x.features, x.coords, 21)) for x in digits])
        ],
        "dense": dense(torch.contiguous_format),
        "channels last": dense(torch.channels_last),
    }


def packaged_unet_step(coords: Tensor, compiled: bool = False) -> Work:
    """Forward and backward through `network=unet`. Each call moves the sites, so none is cached."""
    spec = compose("network=unet").network
    network = sl.build_network(spec, in_channels=3, dim=3, num_classes=4)
    run = torch.compile(network) if compiled else network
    features, moves = torch.randn(len(coords), 3), itertools.count()

    def step() -> list[Tensor]:
        moved = coords + coords.new_tensor([0, 8 * next(moves), 0, 0])
        output = run(sl.SparseTensor(features, moved)).features
        output.sum().backward()
        return [output.detach()]

    return {"sparselight": step}


class _Dot(torch.autograd.Function):
    """A loss that costs almost nothing, so that the step's time is the network's."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, output: Tensor) -> Tensor:
        ctx.weights = weights
        return output.flatten() @ weights.flatten()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.weights


def _steps(
    network: torch.nn.Module,
    inputs: tuple[Any, ...],
    loss_of: Callable[[Tensor], Tensor],
    only: str | None = None,
) -> Work:
    def result(step: Callable[[], Tensor], model: torch.nn.Module) -> list[Tensor]:
        output, first = step(), next(model.parameters())
        assert first.grad is not None
        return [output, first.grad.norm()]

    models = {
        name: kind(network) for name, kind in contenders.available().items() if only in (None, name)
    }
    return {
        name: partial(result, contenders.training_step(model, inputs, loss_of), model)
        for name, model in models.items()
    }
