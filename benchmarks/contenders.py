"""One network, with the same weights, on each of the other implementations."""

import copy
import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import sparselight as sl

from . import baseline


class Contender(nn.Module):
    """Runs our network's tree with its own layers. Kernel maps are built in every call."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)

    def forward(self, features: Tensor, coords: Tensor, size: int) -> Tensor:
        output = self.run(self.network, self.start(features, coords, size))
        return output if isinstance(output, Tensor) else output.features

    def start(self, features: Tensor, coords: Tensor, size: int) -> Any:
        return sl.SparseTensor(features, coords, size)

    def run(self, layer: Any, x: Any) -> Any:
        return layer(x)


class Rival(Contender):
    """Its tensors have `features`, `indices` and `replace_feature`, as spconv's do."""

    def run(self, layer: Any, x: Any) -> Any:
        match layer:
            case sl.nn.Sequential():
                for child in layer:
                    x = self.run(child, x)
                return x
            case sl.nn.UNet():
                return self._unet(layer, x, 0)
            case sl.nn.Residual():
                shortcut = x if layer.shortcut is None else self.run(layer.shortcut, x)
                body = self.run(layer.body, x)
                return body.replace_feature(body.features + shortcut.features)
            case sl.nn.BatchNorm():
                return x.replace_feature(layer.norm(x.features))
            case sl.nn.ReLU():
                return x.replace_feature(x.features.relu_())
            case sl.nn.Linear():
                return layer(x) if isinstance(x, Tensor) else x.replace_feature(layer(x.features))
            case sl.nn.GlobalAvgPool():
                samples = x.indices[:, 0].long()
                counts = samples.bincount()[:, None]
                totals = x.features.new_zeros(len(counts), x.features.shape[1])
                return totals.index_add(0, samples, x.features) / counts
        return self.spatial(layer, x)

    def spatial(self, layer: Any, x: Any) -> Any:
        raise NotImplementedError

    def _unet(self, unet: sl.nn.UNet, x: Any, level: int) -> Any:
        x = self.run(unet.encode[level], x)
        if level == len(unet.down):
            return x
        below = self.run(unet.up[level], self._unet(unet, self.run(unet.down[level], x), level + 1))
        return self.run(
            unet.decode[level], x.replace_feature(torch.cat([x.features, below.features], 1))
        )


@dataclass
class _Level:
    features: Tensor
    indices: Tensor
    size: int
    above: "tuple[_Level, baseline.Pairs] | None" = None
    maps: dict[str, baseline.Pairs] = field(default_factory=dict)

    def replace_feature(self, features: Tensor) -> "_Level":
        return replace(self, features=features)


class Plain(Rival):
    def __init__(self, network: nn.Module) -> None:
        super().__init__(network)
        for layer in convolutions(self.network):
            layer.weight = nn.Parameter(baseline.from_torch_layout(layer.weight, layer.transposed))

    def start(self, features: Tensor, coords: Tensor, size: int) -> Any:
        return _Level(features, coords, size)

    def spatial(self, layer: Any, x: Any) -> Any:
        if isinstance(layer, sl.nn.SubmanifoldConv):
            if not x.maps:
                x.maps["same"] = baseline.submanifold_pairs(x.indices)
            return x.replace_feature(baseline.convolve(x.features, layer.weight, x.maps["same"]))
        if isinstance(layer, sl.nn.ConvTranspose):
            fine, pairs = x.above
            return fine.replace_feature(
                baseline.convolve(x.features, layer.weight, pairs.reversed())
            )
        is_pool = isinstance(layer, sl.nn.MaxPool)
        coarse, pairs = baseline.strided_pairs(x.indices, 3 if is_pool else 2, x.size)
        if is_pool:
            return _Level(baseline.MaxPool.apply(x.features, pairs), coarse, x.size // 2)
        features = baseline.convolve(x.features, layer.weight, pairs)
        return _Level(features, coarse, x.size // 2, (x.replace_feature(features), pairs))


def spconv() -> Any:
    """spconv, or None if it is not installed."""
    if importlib.util.find_spec("spconv") is None:
        return None
    library: Any = importlib.import_module("spconv.pytorch")
    library.ops.get_current_stream = lambda: 0  # its CPU backward asks for a CUDA stream
    return library


class Spconv(Rival):
    package = "spconv"
    install = "pip install spconv-cu126, or the build for your CUDA"

    def __init__(self, network: nn.Module) -> None:
        super().__init__(network)
        library = self.library()
        self.tensor_type = library.SparseConvTensor
        self.constants: Any = importlib.import_module(f"{self.package}.constants")
        for layer in convolutions(self.network):
            dim, widths = layer.geometry.dim, (layer.in_channels, layer.out_channels)
            kinds = {
                sl.nn.SubmanifoldConv: "SubMConv",
                sl.nn.Conv: "SparseConv",
                sl.nn.ConvTranspose: "SparseInverseConv",
            }
            options = {"stride": 2} if type(layer) is sl.nn.Conv else {}
            make = getattr(library, f"{kinds[type(layer)]}{dim}d")
            layer.theirs = make(
                *widths, layer.geometry.kernel_size, bias=False, indice_key="", **options
            )
            weight = layer.weight.transpose(0, 1) if layer.transposed else layer.weight
            layer.theirs.weight.data = weight.detach().movedim(1, -1).contiguous()
            del layer.weight
        self.pool = library.SparseMaxPool2d(3, 2)

    def library(self) -> Any:
        return spconv()

    def start(self, features: Tensor, coords: Tensor, size: int) -> Any:
        # An earlier commit, which this module also times, may have it elsewhere.
        from sparselight.ops.common.precision import uses_tf32

        shape, samples = [size] * (coords.shape[1] - 1), int(coords[:, 0].max()) + 1
        self.constants.SPCONV_ALLOW_TF32 = features.is_cuda and uses_tf32(features.dtype)
        return self.tensor_type(features, coords.int(), shape, samples)

    def spatial(self, layer: Any, x: Any) -> Any:
        if isinstance(layer, sl.nn.MaxPool):
            return self.pool(x)
        kind = "same" if isinstance(layer, sl.nn.SubmanifoldConv) else "down"
        layer.theirs.indice_key = f"{kind}{x.spatial_shape[0] * (2 if layer.transposed else 1)}"
        return layer.theirs(x)


class SpconvTriton(Spconv):
    """spconv's interface on Triton kernels, for GPUs only."""

    package = "spconv_triton"
    install = "pip install spconv-triton"

    def library(self) -> Any:
        return importlib.import_module("spconv_triton.pytorch")


def dense_step(network: nn.Module, x: sl.SparseTensor, targets: Tensor) -> Callable[[], Tensor]:
    """Torch's dense layers in their fastest memory layout. They also compute the empty sites."""
    images = x.to_dense().contiguous(memory_format=torch.channels_last)
    for parameter in network.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return training_step(network, (images,), lambda y: functional.cross_entropy(y, targets))


def training_step(
    model: nn.Module, inputs: tuple[Any, ...], loss_of: Callable[[Tensor], Tensor]
) -> Callable[[], Tensor]:
    """Forward, backward and an SGD update, at a rate of zero so that every call is alike."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)

    def step() -> Tensor:
        optimizer.zero_grad()
        output: Tensor = model(*inputs)
        loss_of(output).backward()
        optimizer.step()
        return output.detach()

    return step


def available() -> dict[str, type[Contender]]:
    return {"sparselight": Contender, "plain": Plain} | ({"spconv": Spconv} if spconv() else {})


def convolutions(network: nn.Module) -> list[Any]:
    kinds = (sl.nn.SubmanifoldConv, sl.nn.Conv, sl.nn.ConvTranspose)
    return [layer for layer in network.modules() if isinstance(layer, kinds)]
