"""What a backend implements. Arguments arrive checked, and all on one device.

A *plan* is one direction of a kernel map: (source row, target row, offset) triples, laid out in
one tensor however the backend likes. Only the backend that built a plan reads it. Every size
that a kernel needs comes as an argument, so a device never has to be asked for one.

Features may be float16 or bfloat16 beside float32 parameters. Sums are then taken in float32;
features and their gradients keep the features' dtype, and other results take the parameters'.
"""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from .box import Box, IndexedCoords
from .geometry import Geometry


class Norm(NamedTuple):
    """leaky_relu((x - mean) * scale + bias, negative_slope), scale = weight / sqrt(variance + eps).

    So that all backends put a value on the same side of the kink, the scale is worked out in
    float64, and the gradient asks whether `(x - mean) * scale > -bias`, which no compiler can fuse.
    """

    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float
    negative_slope: float


# Stands for the fields of a `Norm` where they are passed one by one, and there is none.
NO_NORM: tuple[Any, ...] = (None, None, None, None, 0.0, 1.0)


class Response(NamedTuple):
    """x / (k + alpha / size * sum of x ** 2 over `size` channels) ** beta"""

    size: int
    alpha: float
    beta: float
    k: float


class Backend(Protocol):
    def bounds(self, coords: Tensor) -> Tensor:
        """The least and greatest value in each column, `[2, 1 + D]`, of at least one row."""

    def sort_sites(self, coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
        """The keys in rising order, and the row of each. Equal keys keep their row order."""

    def inspect_order(self, keys: Tensor, order: Tensor) -> tuple[bool, bool]:
        """Of `sort_sites`' results: whether a key repeats, and whether no row has moved."""

    def reach(self, coords: Tensor, geometry: Geometry, transposed: bool, box: Box) -> Tensor:
        """The sorted coarse sites in `box` that meet these; the fine ones if `transposed`."""

    def window_plan(
        self, fine: IndexedCoords, coarse: IndexedCoords, geometry: Geometry, box: Box
    ) -> Tensor:
        """The plan from fine to coarse rows. `box` holds the fine sites and every window."""

    def index_plan(self, index: Tensor, source_rows: int) -> Tensor:
        """The plan of one offset in which target `i` has the source `index[i]`; none for -1."""

    def reverse_plan(
        self, plan: Tensor, source_rows: int, target_rows: int, volume: int, order: Tensor | None
    ) -> Tensor:
        """Swap a plan's sources and targets. `order` lists its sources in coordinate order."""

    def count_pairs(self, plan: Tensor) -> int: ...

    def convolve(
        self,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        plan: Tensor,
        rows: int,
        groups: int,
        transposed: bool,
        mirrored: bool,
    ) -> Tensor:
        """`transposed` reads `weight` as `[in, out / groups, ...]`; `mirrored` flips its taps."""

    def weight_grad(
        self,
        features: Tensor,
        grad: Tensor,
        weight: Tensor,
        plan: Tensor,
        groups: int,
        transposed: bool,
    ) -> Tensor: ...

    def sum_pool(self, features: Tensor, plan: Tensor, rows: int) -> Tensor: ...

    def max_pool(
        self, features: Tensor, plan: Tensor, rows: int, floor_at_zero: bool
    ) -> tuple[Tensor, Tensor]:
        """The maxima and, as int32, the source row of each. With no source: 0 and -1."""

    def max_pool_grad(self, grad: Tensor, winners: Tensor, reverse: Tensor, rows: int) -> Tensor:
        """Send each gradient to its winner."""

    def max_pool_tied_grad(
        self, grad: Tensor, features: Tensor, pooled: Tensor, reverse: Tensor
    ) -> Tensor:
        """Send each gradient, whole, to every source that equals the maximum."""

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's mean and biased variance over at least one row, in float32 or wider."""

    def normalize(self, features: Tensor, norm: Norm) -> Tensor: ...

    def normalize_affine_grads(
        self, grad: Tensor, features: Tensor, norm: Norm
    ) -> tuple[Tensor, Tensor]:
        """The gradients of the weight and of the bias."""

    def normalize_input_grad(
        self,
        grad: Tensor,
        features: Tensor,
        norm: Norm,
        weight_grad: Tensor,
        bias_grad: Tensor,
        row_share: float,
    ) -> Tensor:
        """`row_share` is one over the rows behind the statistics, or 0 if those are fixed."""

    def local_response(self, x: Tensor, response: Response) -> Tensor:
        """Across axis 1 of `[outer, channels, inner]`."""

    def local_response_grad(self, grad: Tensor, x: Tensor, response: Response) -> Tensor: ...


class Int8Backend(Protocol):
    """The backends that have int8 inference: the CPU's and the reference."""

    def convolve_int8(
        self,
        features: Tensor,
        words: Tensor,
        scales: Tensor,
        bias: Tensor | None,
        plan: Tensor,
        rows: int,
        mirrored: bool,
        residual: Tensor | None,
        slope: float,
    ) -> Tensor:
        """As `convolve_and_finish`, in float32, with the two tensors of an `Int8Weight`."""


class FusedBackend(Protocol):
    """Kernels that do the work of several of `Backend`'s in one pass, to the same bits.

    `fused_kernels.py` says which backends have them for which types, and else calls the separate
    ones.
    """

    def convolve_and_finish(
        self,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        plan: Tensor,
        rows: int,
        groups: int,
        transposed: bool,
        mirrored: bool,
        residual: Tensor | None,
        slope: float,
    ) -> Tensor:
        """`leaky_relu(convolve(...) + residual, slope)`."""

    def normalize_and_add(self, features: Tensor, norm: Norm, residual: Tensor | None) -> Tensor:
        """`normalize`, with `residual` added before the activation."""

    def normalize_grads(
        self, grad: Tensor, features: Tensor, norm: Norm, row_share: float, owns_grad: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of the features, weight and bias. With `owns_grad`, the first is `grad`."""
