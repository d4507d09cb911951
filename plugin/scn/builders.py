"""SparseConvNet's networks, nested as there so that their state dictionaries load."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.nn import Module

from .containers import AddTable, ConcatTable, JoinTable, Sequential
from .pointwise import BatchNormLeakyReLU, BatchNormReLU, Identity, NetworkInNetwork
from .spatial import Convolution, Deconvolution, MaxPooling, SubmanifoldConvolution, UnPooling


def SparseVggNet(dimension: int, nInputPlanes: int, layers: Sequence[Any]) -> Sequential:
    """Entries are `['C', a, ...]`, `'MP'`, `['MP', size, stride]`, `'C3/2'` and `['C3/2', n]`."""
    modules: list[Module] = []
    width = nInputPlanes
    for entry in layers:
        words: list[Any] = [entry] if isinstance(entry, str) else entry
        match words:
            case ["MP"]:
                modules.append(MaxPooling(dimension, 3, 2))
                continue
            case ["MP", size, stride]:
                modules.append(MaxPooling(dimension, size, stride))
                continue
            case ["C3/2", *given] if len(given) <= 1:
                widths = given or [width]
                modules.append(Convolution(dimension, width, widths[0], 3, 2, False))
            case ["C", *widths] if 1 <= len(widths) <= 4:
                direct = _submanifold(dimension, width, widths[0])
                detours = [
                    Sequential(*_detour(dimension, width, extra, depth))
                    for depth, extra in enumerate(widths[1:], 1)
                ]
                modules += [ConcatTable(direct, *detours), JoinTable()] if detours else [direct]
            case _:
                raise ValueError(f"unknown entry {entry!r}; expected 'C', 'MP' or 'C3/2' and sizes")
        width = sum(widths)
        modules.append(BatchNormReLU(width))
    return Sequential(*modules)


def SparseResNet(dimension: int, nInputPlanes: int, layers: Sequence[Any]) -> Sequential:
    """Stages are `['b', width, blocks, stride]`."""
    modules: list[Module] = []
    width = nInputPlanes
    for kind, planes, blocks, stride in layers:
        if not str(kind).startswith("b"):
            raise ValueError(f"unknown block type {kind!r}; the only one is 'b', for basic")
        for block in range(blocks):
            strided = block == 0 and stride > 1
            main, shortcut = (
                [Convolution(dimension, width, planes, 3, stride, False) for _ in range(2)]
                if strided
                else [_submanifold(dimension, width, planes), _shortcut(width, planes)]
            )
            path = [main, BatchNormReLU(planes), _submanifold(dimension, planes, planes)]
            if block == 0:
                modules.append(BatchNormReLU(width))  # it feeds both paths
            else:
                path.insert(0, BatchNormReLU(width))
            modules += [ConcatTable(Sequential(*path), shortcut), AddTable()]
            width = planes
    return Sequential(*modules, BatchNormReLU(width))


def UNet(
    dimension: int,
    reps: int,
    nPlanes: Sequence[int],
    residual_blocks: bool = False,
    downsample: Sequence[Any] = (2, 2),
    leakiness: float = 0,
    n_input_planes: int = -1,
) -> Sequential:
    def norm(width: int) -> Module:
        return BatchNormLeakyReLU(width, leakiness=leakiness)

    def blocks(inputs: int) -> list[Module]:
        return _blocks(dimension, reps, inputs, nPlanes[0], residual_blocks, norm)

    modules = blocks(nPlanes[0] if n_input_planes == -1 else n_input_planes)
    if len(nPlanes) > 1:
        fine, coarse, (size, stride) = nPlanes[0], nPlanes[1], downsample
        lower = Sequential(
            norm(fine),
            Convolution(dimension, fine, coarse, size, stride, False),
            UNet(dimension, reps, nPlanes[1:], residual_blocks, downsample, leakiness),
            norm(coarse),
            Deconvolution(dimension, coarse, fine, size, stride, False),
        )
        modules += [ConcatTable(Identity(), lower), JoinTable(), *blocks(2 * fine)]
    return Sequential(*modules)


def FullyConvolutionalNet(
    dimension: int,
    reps: int,
    nPlanes: Sequence[int],
    residual_blocks: bool = False,
    downsample: Sequence[Any] = (2, 2),
) -> Sequential:
    """The output has `sum(nPlanes)` channels."""
    modules = _blocks(dimension, reps, nPlanes[0], nPlanes[0], residual_blocks, BatchNormReLU)
    if len(nPlanes) > 1:
        size, stride = downsample
        lower = Sequential(
            BatchNormReLU(nPlanes[0]),
            Convolution(dimension, nPlanes[0], nPlanes[1], size, stride, False),
            FullyConvolutionalNet(dimension, reps, nPlanes[1:], residual_blocks, downsample),
            UnPooling(dimension, size, stride),
        )
        modules += [ConcatTable(Identity(), lower), JoinTable()]
    return Sequential(*modules)


def _submanifold(dimension: int, inputs: int, outputs: int) -> Module:
    return SubmanifoldConvolution(dimension, inputs, outputs, 3, False)


def _shortcut(inputs: int, outputs: int) -> Module:
    return Identity() if inputs == outputs else NetworkInNetwork(inputs, outputs, False)


def _detour(dimension: int, inputs: int, width: int, depth: int) -> list[Module]:
    """Down `depth` scales and back."""

    def convolved() -> list[Module]:
        return [BatchNormReLU(width), _submanifold(dimension, width, width), BatchNormReLU(width)]

    modules = [Convolution(dimension, inputs, width, 3, 2, False), *convolved()]
    if depth > 1:
        modules += [*_detour(dimension, width, width, depth - 1), *convolved()]
    return [*modules, Deconvolution(dimension, width, width, 3, 2, False)]


def _blocks(
    dimension: int,
    reps: int,
    inputs: int,
    width: int,
    residual: bool,
    norm: Callable[[int], Module],
) -> list[Module]:
    modules: list[Module] = []
    for incoming in [inputs, *[width] * reps][:reps]:
        path = Sequential(norm(incoming), _submanifold(dimension, incoming, width))
        if residual:
            path.add(norm(width)).add(_submanifold(dimension, width, width))
            modules += [ConcatTable(_shortcut(incoming, width), path), AddTable()]
        else:
            modules.append(path)
    return modules
