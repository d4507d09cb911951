"""Following sizes and strides through a network without running it."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from torch import nn

from sparselight.ops.common.geometry import Geometry, Size, format_size


class Window(NamedTuple):
    """One resampling of the grid.

    Attributes:
        geometry: the kernel size, stride, padding and dilation.
        up: whether it leads to a finer grid, as a transposed convolution does.
        growth: the output padding of a layer that makes its own finer grid. None for one that goes
            down, or that returns to the grid from before a downsampling.
    """

    geometry: Geometry
    up: bool = False
    growth: Size | None = None


def windows_of(modules: Iterable[nn.Module], dim: int) -> list[Window] | None:
    """The windows of modules that run one after another; None if any one's are unknown."""
    windows: list[Window] = []
    for module in modules:
        describe = getattr(module, "windows", None)
        own = describe(dim) if callable(describe) else _foreign_windows(module, dim)
        if own is None:
            return None
        windows += own
    return windows


def stride_of(windows: Sequence[Window], dim: int) -> tuple[Fraction, ...]:
    """How many of the input's cells one output cell spans, on each axis."""
    stride = (Fraction(1),) * dim
    for geometry, up, _ in windows:
        steps = zip(stride, geometry.stride, strict=True)
        stride = tuple(total / step if up else total * step for total, step in steps)
    return stride


def output_size(windows: Sequence[Window], size: Size) -> Size:
    """The size that `windows` turn `size` into. Raises if the grid shrinks to nothing."""
    finer_sizes: list[Size] = []  # from before each downsampling that is not undone yet
    for geometry, up, growth in windows:
        before = size
        if not up:
            finer_sizes.append(size)
            size = geometry.coarse_size(size)
        elif growth is None:
            size = finer_sizes.pop() if finer_sizes else geometry.fine_size(size)
        else:
            if finer_sizes:
                finer_sizes.pop()
            sides = zip(geometry.fine_size(size), growth, strict=True)
            size = tuple(side + extra for side, extra in sides)
        if min(size) < 1:
            raise ValueError(
                f"a window with {geometry} takes the spatial size from {format_size(before)} "
                f"to {format_size(size)}; use a larger grid, padding, or fewer strided layers"
            )
    return size


def input_size(windows: Sequence[Window], size: Size) -> Size:
    """The smallest size that `windows` turn into `size`. Raises if there is none."""
    # A downsampling and the upsampling that returns from it cancel out.
    lasting: list[Window] = []
    for window in windows:
        if window.up and window.growth is None and lasting and not lasting[-1].up:
            lasting.pop()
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
    """Infer the windows of a module that has no `windows` method.

    They are unknown if it has a stride, or children that resample: only its `forward` knows in what
    order it calls them. The order of a `torch.nn.Sequential` is known.
    """
    if isinstance(module, nn.Sequential):
        return windows_of(module, dim)
    if hasattr(module, "stride") or windows_of(module.children(), dim) != []:
        return None
    return []
