"""Following sizes and strides through a network without running it."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from torch import nn

from sparselight.ops.geometry import Geometry, Size, format_size


class Window(NamedTuple):
    """One resampling of the grid."""

    geometry: Geometry
    up: bool = False
    growth: Size | None = None  # the output padding of a layer that makes its own finer grid


def windows_of(modules: Iterable[nn.Module], dim: int) -> list[Window] | None:
    """The windows of modules that run one after another."""
    windows: list[Window] = []
    for module in modules:
        describe = getattr(module, "windows", None)
        own = describe(dim) if callable(describe) else _foreign_windows(module, dim)
        if own is None:
            return None
        windows += own
    return windows


def stride_of(windows: Sequence[Window], dim: int) -> tuple[Fraction, ...]:
    stride = (Fraction(1),) * dim
    for geometry, up, _ in windows:
        steps = zip(stride, geometry.stride, strict=True)
        stride = tuple(total / step if up else total * step for total, step in steps)
    return stride


def output_size(windows: Sequence[Window], size: Size) -> Size:
    parents: list[Size] = []
    for geometry, up, growth in windows:
        before = size
        if not up:
            parents.append(size)
            size = geometry.coarse_size(size)
        elif growth is None:
            size = parents.pop() if parents else geometry.fine_size(size)
        else:
            del parents[-1:]
            size = tuple(map(sum, zip(geometry.fine_size(size), growth, strict=True)))
        if min(size) < 1:
            raise ValueError(
                f"a window with {geometry} takes the spatial size from {format_size(before)} "
                f"to {format_size(size)}; use a larger grid, padding, or fewer strided layers"
            )
    return size


def input_size(windows: Sequence[Window], size: Size) -> Size:
    lasting: list[Window] = []
    for window in windows:
        if window.up and window.growth is None and lasting and not lasting[-1].up:
            lasting.pop()  # it returns to the size from before that window
        else:
            lasting.append(window)
    wanted = size
    for geometry, up, growth in reversed(lasting):
        if growth is not None:
            size = tuple(side - extra for side, extra in zip(size, growth, strict=True))
        size = geometry.coarse_size(size) if up else geometry.fine_size(size)
        size = tuple(max(side, 1) for side in size)
    if output_size(windows, size) != wanted:
        raise ValueError(f"no input size gives an output of size {format_size(wanted)}")
    return size


def _foreign_windows(module: nn.Module, dim: int) -> list[Window] | None:
    """Only a module's `forward` knows in what order it calls its children."""
    if isinstance(module, nn.Sequential):
        return windows_of(module, dim)
    if hasattr(module, "stride") or windows_of(module.children(), dim) != []:
        return None
    return []
