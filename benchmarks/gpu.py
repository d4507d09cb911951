"""Times a 3x3x3 submanifold convolution on a GPU, forward and backward, with its map cached.

Beside it run the reference backend, dense cuDNN and, where it is installed, spconv.
"""

import argparse
import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import sparselight as sl
from sparselight.ops import submanifold_conv
from sparselight.ops.precision import uses_tf32

from . import scenes
from .timing import agree, medians

# Each returns the output, and the gradients of the features and of the weight, in torch's layout.
Step = Callable[[], Sequence[Tensor]]

PRECISIONS = {"float32": torch.float32, "tf32": torch.float32, "float16": torch.float16}


def sparse_step(backend: str, x: sl.SparseTensor, weight: Tensor, grad: Tensor) -> Step:
    def step() -> Sequence[Tensor]:
        with sl.backend(backend):
            y = submanifold_conv(x, weight).features
        return y, *torch.autograd.grad(y, [x.features, weight], grad)

    return step


def dense_step(x: sl.SparseTensor, weight: Tensor, grad: Tensor) -> Step:
    """Its results are grids, which `at_sites` reads outside the timed part."""
    inputs, grads = (
        x.with_features(values.detach()).to_dense().contiguous(memory_format=torch.channels_last_3d)
        for values in (x.features, grad)
    )
    inputs.requires_grad_()

    def step() -> Sequence[Tensor]:
        y = functional.conv3d(inputs, weight, padding=1)
        return y, *torch.autograd.grad(y, [inputs, weight], grads)

    return step


def at_sites(x: sl.SparseTensor, results: Sequence[Tensor]) -> Sequence[Tensor]:
    return [*(grid.movedim(1, -1)[tuple(x.coords.T)] for grid in results[:2]), results[2]]


def spconv_step(x: sl.SparseTensor, weight: Tensor, grad: Tensor) -> Step:
    spconv = importlib.import_module("spconv.pytorch")
    constants: Any = importlib.import_module("spconv.constants")
    constants.SPCONV_ALLOW_TF32 = uses_tf32(x.dtype)
    layer = spconv.SubMConv3d(weight.shape[1], weight.shape[0], 3, bias=False, indice_key="map")
    layer.weight = torch.nn.Parameter(weight.detach().movedim(1, -1).contiguous())
    size = (x.coords[:, 1:].amax(0) + 1).tolist()
    first = layer(spconv.SparseConvTensor(x.features, x.coords.int(), size, 1))
    mapped = first.replace_feature(x.features)

    def step() -> Sequence[Tensor]:
        y = layer(mapped).features
        features_grad, weight_grad = torch.autograd.grad(y, [x.features, layer.weight], grad)
        return y, features_grad, weight_grad.movedim(-1, 1)

    return step


def measure(coords: Tensor, channels: int, dtype: torch.dtype, rounds: int) -> dict[str, float]:
    """Median seconds of each contender that runs and agrees with the reference backend."""
    features, grad = torch.randn(2, len(coords), channels).to(coords.device, dtype)
    weight = (torch.randn(channels, channels, 3, 3, 3) / channels).to(features).requires_grad_()
    x = sl.SparseTensor(features.requires_grad_(), coords - coords.amin(0))
    steps = {
        "sparselight": sparse_step("auto", x, weight, grad),
        "reference": sparse_step("reference", x, weight, grad),
    }
    expected = [result.float() for result in steps["reference"]()]

    def is_right(results: Sequence[Tensor]) -> bool:
        return agree([result.float() for result in results], expected, tolerance=1e-2)

    if not is_right(steps["sparselight"]()):
        raise SystemExit("sparselight disagrees with the reference backend")
    rivals = {"dense": dense_step}
    if importlib.util.find_spec("spconv"):
        rivals["spconv"] = spconv_step
    for name, prepare in rivals.items():
        try:
            step = prepare(x, weight, grad)
            if not is_right(at_sites(x, step()) if name == "dense" else step()):
                raise ValueError("it disagrees with the reference backend")
            steps[name] = step
        except Exception as error:  # a grid too large, or a build for another GPU
            print(f"{name} is left out: {error}")

    def to_completion(step: Step) -> None:
        step()
        if coords.is_cuda:
            torch.cuda.synchronize()

    return medians({name: partial(to_completion, step) for name, step in steps.items()}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", nargs="?", type=Path, help="an .npy file of [N, 3] coordinates")
    scene = parser.parse_args().scene
    if not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU")
    coords = (scenes.load(scene) if scene else scenes.generate()).cuda()
    print(f"{torch.cuda.get_device_name()}, {len(coords):,} sites, median milliseconds")
    cudnn: Any = torch.backends.cudnn
    for name, dtype in PRECISIONS.items():
        cudnn.conv.fp32_precision = "tf32" if name == "tf32" else "ieee"
        for channels in (32, 64, 128):
            seconds = measure(coords, channels, dtype, rounds=7)
            cells = (f"{contender} {median * 1e3:8.2f}" for contender, median in seconds.items())
            print(f"{name:8} {channels:3} channels", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
