"""The window that a convolution or pool slides over the grid."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

MAX_DIM = 10
MAX_KERNEL_VOLUME = 65_536
MAX_STEP = 65_536  # of a stride, padding or dilation

Size = tuple[int, ...]
PerAxis = int | Sequence[int]


def whole_number(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Return `value` as an int, or raise an error that names the argument."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    number = operator.index(value)
    if not least <= number <= most:
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be {bounds}, got {number}")
    return number


def per_axis(name: str, value: Any, dim: int, least: int = 1, most: float = math.inf) -> Size:
    """Spread one integer over `dim` axes, or check that a sequence has one for each.

    Args:
        name: what an error calls the argument.
        value: an integer, or a sequence, array or tensor of them.
        dim: the number of axes.
        least, most: the bounds of each entry.

    >>> per_axis("kernel_size", 3, 2)
    (3, 3)
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, str) or not isinstance(value, Sequence):
        return (whole_number(name, value, least, most),) * dim
    if len(value) != dim:
        raise ValueError(f"{name} needs one value or {dim}, one for each axis; got {list(value)}")
    return tuple(whole_number(name, entry, least, most) for entry in value)


def format_size(size: Sequence[int]) -> str:
    return "x".join(map(str, size))


class Geometry(NamedTuple):
    """At offset `j`, coarse site `q` meets fine site `q * stride - padding + j * dilation`."""

    kernel_size: Size
    stride: Size
    padding: Size
    dilation: Size

    @staticmethod
    def of(
        dim: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
    ) -> "Geometry":
        """Check the arguments and spread them over the axes."""
        dim = whole_number("dim", dim, 1, MAX_DIM)
        geometry = Geometry(
            per_axis("kernel_size", kernel_size, dim),
            per_axis("stride", stride, dim, 1, MAX_STEP),
            per_axis("padding", padding, dim, 0, MAX_STEP),
            per_axis("dilation", dilation, dim, 1, MAX_STEP),
        )
        if geometry.volume > MAX_KERNEL_VOLUME:
            raise ValueError(
                f"a {format_size(geometry.kernel_size)} kernel has {geometry.volume:,} offsets; "
                f"the limit on kernel volume is {MAX_KERNEL_VOLUME:,}"
            )
        return geometry

    @staticmethod
    def centred(dim: int, kernel_size: PerAxis, dilation: PerAxis = 1) -> "Geometry":
        """Torch's "same" padding: an even kernel reaches further towards higher coordinates."""
        geometry = Geometry.of(dim, kernel_size, dilation=dilation)
        return geometry._replace(padding=tuple(span // 2 for span in geometry.spans))

    @property
    def dim(self) -> int:
        return len(self.kernel_size)

    @property
    def volume(self) -> int:
        return math.prod(self.kernel_size)

    @property
    def spans(self) -> Size:
        """The distance from the first tap to the last."""
        return tuple([(k - 1) * d for k, d in zip(self.kernel_size, self.dilation, strict=True)])

    @property
    def is_symmetric(self) -> bool:
        """Whether p meets q at an offset exactly when q meets p at the mirrored one."""
        return _is_symmetric(self)

    def axes(self) -> Iterator[tuple[int, int, int]]:
        """The span, stride and padding of each axis."""
        return zip(self.spans, self.stride, self.padding, strict=True)

    def coarse_size(self, fine: Size) -> Size:
        axes = zip(fine, self.axes(), strict=True)
        return tuple((n + 2 * p - span - 1) // s + 1 for n, (span, s, p) in axes)

    def fine_size(self, coarse: Size) -> Size:
        """The smallest size whose `coarse_size` is `coarse`."""
        axes = zip(coarse, self.axes(), strict=True)
        return tuple((n - 1) * s - 2 * p + span + 1 for n, (span, s, p) in axes)

    def __str__(self) -> str:
        return ", ".join(
            f"{name}={values[0] if len(set(values)) == 1 else values}"
            for name, values in zip(self._fields, self, strict=True)
        )


@lru_cache(maxsize=64)
def _is_symmetric(geometry: Geometry) -> bool:
    return all(s == 1 and span == 2 * p for span, s, p in geometry.axes())


@lru_cache(maxsize=64)
def taps(geometry: Geometry) -> tuple[Size, ...]:
    """Each offset's distance from the window's origin, in the order of torch's weights."""
    steps = zip(geometry.spans, geometry.dilation, strict=True)
    return tuple(itertools.product(*(range(0, span + 1, d) for span, d in steps)))
