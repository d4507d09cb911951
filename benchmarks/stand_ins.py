"""Times one network in `sl.nn`, in each stand-in, and in spconv itself if it is installed.

Each twin has the same weights, and is written as published models for its library are. So the
residual blocks of spconv's call torch's own batch norm on the features, as SpUNet's do.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import sparselight as sl
from sparselight import configs, scn
from sparselight.compat import minkowski, spconv

from . import contenders, scenes
from .timing import agree, medians

NETWORKS = {
    "minkunet34": "network=minkunet34",
    "narrow": "network=minkunet14 network.stem_width=16 network.stem_kernel=3 "
    "network.widths=[16,32,48,64,48,32,16,16]",
}
_CHANNELS, _CLASSES, _GRID = 6, 20, 1024
Function = Callable[[Any], Any]


class Twin(nn.Module):
    """A network of `sl.nn` in another library's layers."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        self.run = self.chain(list(_in_sequence(network)), in_block=False)

    def chain(self, layers: list[Any], in_block: bool) -> Function:
        steps = [self.translate(layer) for layer in layers]
        return lambda x: functools.reduce(lambda value, step: step(value), steps, x)

    def translate(self, layer: Any) -> Function:
        if isinstance(layer, sl.nn.Concat):
            branches = [self.chain(list(_in_sequence(branch)), False) for branch in layer]
            return lambda x: self.join([branch(x) for branch in branches])
        if isinstance(layer, sl.nn.Residual):
            body = self.chain(list(_in_sequence(layer.body)), in_block=True)
            shortcut = self.chain(list(_in_sequence(layer.shortcut)), in_block=False)
            return lambda x: self.add(body(x), shortcut(x))
        self.parts.append(self.layer(layer))
        return self.parts[-1]

    def layer(self, layer: Any) -> nn.Module:
        raise NotImplementedError

    def join(self, values: list[Any]) -> Any:
        raise NotImplementedError

    def add(self, body: Any, shortcut: Any) -> Any:
        raise NotImplementedError


class MinkowskiTwin(Twin):
    def forward(self, features: Tensor, coords: Tensor) -> Any:
        return self.run(minkowski.SparseTensor(features, coords.int())).F

    def layer(self, layer: Any) -> nn.Module:
        if isinstance(layer, sl.nn.BatchNorm):
            return minkowski.MinkowskiBatchNorm(layer.channels)
        if isinstance(layer, sl.nn.ReLU):
            return minkowski.MinkowskiReLU(inplace=True)
        weight, size, stride = _convolution_of(layer)
        is_up = isinstance(layer, sl.nn.ConvTranspose)
        kind = minkowski.MinkowskiConvolutionTranspose if is_up else minkowski.MinkowskiConvolution
        widths = (weight.shape[1], weight.shape[0])
        made = kind(*widths, size, stride, bias=layer.bias is not None, dimension=3)
        return _filled(made, made.kernel, weight.permute(4, 3, 2, 1, 0), layer.bias)

    def join(self, values: list[Any]) -> Any:
        return minkowski.cat(values)

    def add(self, body: Any, shortcut: Any) -> Any:
        body += shortcut
        return body


class SpconvTwin(Twin):
    def __init__(self, network: nn.Module, library: Any) -> None:
        self.library = library
        self.depth = 0  # the strides so far, from which the indice keys are made
        super().__init__(network)

    def forward(self, features: Tensor, coords: Tensor) -> Any:
        library = self.library
        return self.run(library.SparseConvTensor(features, coords.int(), [_GRID] * 3, 1)).features

    def chain(self, layers: list[Any], in_block: bool) -> Function:
        library = self.library
        steps: list[Function] = []
        for layer in layers:
            step: Any = self.translate(layer)
            follows_layer = bool(steps) and isinstance(steps[-1], library.SparseSequential)
            if isinstance(step, library.SparseModule):
                steps.append(library.SparseSequential(step))
            elif isinstance(step, nn.Module) and follows_layer and not in_block:
                steps[-1].add(step)  # type: ignore[attr-defined]
            elif isinstance(step, nn.Module):
                steps.append(functools.partial(_on_features, step))
            else:
                steps.append(step)
        return lambda x: functools.reduce(lambda value, step: step(value), steps, x)

    def layer(self, layer: Any) -> nn.Module:
        library = self.library
        if isinstance(layer, sl.nn.BatchNorm):
            return nn.BatchNorm1d(layer.channels)
        if isinstance(layer, sl.nn.ReLU):
            return nn.ReLU()
        weight, size, stride = _convolution_of(layer)
        shape, bias = (weight.shape[1], weight.shape[0], size), layer.bias is not None
        if isinstance(layer, sl.nn.ConvTranspose):
            made = library.SparseInverseConv3d(*shape, indice_key=f"down{self.depth}", bias=bias)
            self.depth -= 1
        elif stride > 1:
            self.depth += 1
            made = library.SparseConv3d(*shape, stride, bias=bias, indice_key=f"down{self.depth}")
        else:
            made = library.SubMConv3d(*shape, bias=bias, indice_key=f"same{self.depth}-{size}")
        # spconv reads a kernel of one offset as [in, out].
        laid_out = weight.flatten(1).T if size == 1 else weight.movedim(1, -1)
        return _filled(made, made.weight, laid_out, layer.bias)

    def join(self, values: list[Any]) -> Any:
        return values[0].replace_feature(torch.cat([value.features for value in values], 1))

    def add(self, body: Any, shortcut: Any) -> Any:
        return body.replace_feature(body.features + shortcut.features)


class ScnTwin(Twin):
    def forward(self, features: Tensor, coords: Tensor) -> Any:
        return self.run(scn.InputLayer(3, _GRID, mode=0)([coords.roll(-1, 1), features])).features

    def chain(self, layers: list[Any], in_block: bool) -> Function:
        """SparseConvNet's models have a ReLU inside the norm before it."""
        merged: list[Any] = []
        for layer in layers:
            if isinstance(layer, sl.nn.ReLU) and merged and type(merged[-1]) is sl.nn.BatchNorm:
                layer = sl.nn.BatchNormReLU(merged.pop().channels)
            merged.append(layer)
        return super().chain(merged, in_block)

    def layer(self, layer: Any) -> nn.Module:
        if isinstance(layer, sl.nn.BatchNorm):
            return scn.BatchNormalization(layer.channels, 1e-5, 0.9, True, layer.negative_slope)
        if isinstance(layer, sl.nn.ReLU):
            return scn.ReLU()
        weight, size, stride = _convolution_of(layer)
        widths, bias = (weight.shape[1], weight.shape[0]), layer.bias is not None
        made: Any
        if size == 1:
            made = scn.NetworkInNetwork(*widths, bias)
        elif stride == 1:
            made = scn.SubmanifoldConvolution(3, *widths, size, bias)
        else:
            kind = scn.Deconvolution if isinstance(layer, sl.nn.ConvTranspose) else scn.Convolution
            made = kind(3, *widths, size, stride, bias)
        return _filled(made, made.weight, weight.permute(2, 3, 4, 1, 0), layer.bias)

    def join(self, values: list[Any]) -> Any:
        return scn.JoinTable()(values)

    def add(self, body: Any, shortcut: Any) -> Any:
        return scn.AddTable()([body, shortcut])


class Ours(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, features: Tensor, coords: Tensor) -> Any:
        return self.network(sl.SparseTensor(features, coords)).features


def _in_sequence(layer: Any) -> Iterator[Any]:
    if type(layer) is sl.nn.Sequential:
        for child in layer:
            yield from _in_sequence(child)
    elif layer is not None and not isinstance(layer, sl.nn.Identity):
        yield layer


def _convolution_of(layer: Any) -> tuple[Tensor, int, int]:
    """The weight as `[out, in, *kernel]`, the kernel's size, and the stride."""
    if isinstance(layer, sl.nn.Linear):
        return layer.weight[:, :, None, None, None], 1, 1
    weight = layer.weight.transpose(0, 1) if layer.transposed else layer.weight
    return weight, layer.geometry.kernel_size[0], layer.geometry.stride[0]


def _filled(made: nn.Module, parameter: Tensor, weight: Tensor, bias: Tensor | None) -> nn.Module:
    parameter.detach().copy_(weight.detach().reshape(parameter.shape))
    if bias is not None:
        made.get_parameter("bias").detach().copy_(bias.detach())
    return made


def _on_features(module: nn.Module, x: Any) -> Any:
    return x.replace_feature(module(x.features))


def models_of(name: str, with_spconv: bool) -> dict[str, nn.Module]:
    spec = configs.compose(*NETWORKS[name].split()).network
    network = sl.build_network(spec, in_channels=_CHANNELS, dim=3, num_classes=_CLASSES)
    models = {
        "sl.nn": Ours(network),
        "compat.spconv": SpconvTwin(network, spconv),
        "compat.minkowski": MinkowskiTwin(network),
        "scn": ScnTwin(network),
    }
    if with_spconv and (real := contenders.spconv()):
        models["spconv"] = SpconvTwin(network, real)
    return models


def _run(model: nn.Module, features: Tensor, coords: Tensor, is_training: bool) -> Tensor:
    """From the coordinates on, so that the kernel maps are built each time."""
    model.train(is_training).zero_grad()
    for part in model.modules():
        # spconv refuses a bias on the CPU in evaluation. The mode changes nothing else in a layer.
        part.training |= hasattr(part, "indice_key")
    with torch.set_grad_enabled(is_training):
        output: Tensor = model(features, coords)
    if is_training:
        output.square().mean().backward()
    return output.detach()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stand_ins", description=__doc__)
    parser.add_argument("scene", nargs="?", type=Path, help="an .npy file of [N, 3] coordinates")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--without-spconv", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    coords = scenes.load(options.scene) if options.scene else scenes.generate()
    coords[:, 1:] -= coords[:, 1:].amin(0)
    features = torch.randn(len(coords), _CHANNELS)
    for name in NETWORKS:
        models = models_of(name, not options.without_spconv)
        for work, is_training in (("evaluation", False), ("forward and backward", True)):
            runs = {
                key: functools.partial(_run, model, features, coords, is_training)
                for key, model in models.items()
            }
            expected = runs["sl.nn"]()
            wrong = {key for key, run in runs.items() if not agree([run()], [expected])}
            seconds = medians(runs, options.rounds)
            cells = [
                f"{key} {time * 1e3:.0f} ms, {time / seconds['sl.nn']:.2f}"
                + " (wrong)" * (key in wrong)
                for key, time in seconds.items()
            ]
            print(f"| {name}, {work} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
