"""The work of `FusedBackend`, by a backend's own fused kernel or else by its separate ones."""

from torch import Tensor

from .. import cpu, cuda
from ..common.finishing import finish_in_place
from ..common.interface import FusedBackend, Norm
from ..common.precision import FLOAT_TYPES, WIDE_TYPES
from .dispatch import BACKENDS

# By the backend's name and the features' dtype.
_FUSED: dict[tuple[str, object], FusedBackend] = {
    **{("cpu", dtype): cpu for dtype in WIDE_TYPES},
    **{("cuda", dtype): cuda for dtype in FLOAT_TYPES},
}
# By source, the kernel's vectors lie along the input channels, so those must fill some.
_FEWEST_INPUTS_BY_SOURCE = 16


def convolve_and_finish(
    backend: str,
    features: Tensor,
    settings: tuple[Tensor, Tensor | None, Tensor, int, int, bool, bool],
    residual: Tensor | None,
    slope: float,
    packed: Tensor | None,
) -> Tensor:
    """`settings` are the other arguments of `Backend.convolve`. Only CUDA has `packed` weights."""
    if packed is not None:
        return cuda.convolve_and_finish(features, *settings, residual, slope, packed)
    if (backend, features.dtype) in _FUSED:
        fused = _FUSED[backend, features.dtype]
        return fused.convolve_and_finish(features, *settings, residual, slope)
    return finish_in_place(BACKENDS[backend].convolve(features, *settings), residual, slope)


def normalize_and_add(
    backend: str, features: Tensor, norm: Norm, residual: Tensor | None
) -> Tensor:
    if residual is None:
        return BACKENDS[backend].normalize(features, norm)
    if (backend, features.dtype) in _FUSED:
        return _FUSED[backend, features.dtype].normalize_and_add(features, norm, residual)
    normalized = BACKENDS[backend].normalize(features, norm._replace(negative_slope=1.0))
    return finish_in_place(normalized, residual, norm.negative_slope)


def weight_grad(
    backend: str,
    features: Tensor,
    norm: Norm | None,
    grad: Tensor,
    weight: Tensor,
    plans: tuple[Tensor, Tensor | None],
    groups: int,
    transposed: bool,
    is_own_reverse: bool,
) -> Tensor:
    """For features that go through `norm`. `plans` is the plan, and its reverse or None."""
    plan, reverse = plans
    if (
        backend == "cpu"
        and features.dtype in WIDE_TYPES
        and reverse is not None
        and features.shape[1] // groups >= _FEWEST_INPUTS_BY_SOURCE
    ):
        return cpu.weight_grad_by_source(
            features, norm, grad, weight, reverse, groups, transposed, is_own_reverse
        )
    kernels = BACKENDS[backend]
    inputs = features if norm is None else kernels.normalize(features, norm)
    result = kernels.weight_grad(inputs, grad, weight, plan, groups, transposed)
    return result.flip(list(range(2, weight.dim()))) if transposed and is_own_reverse else result


def normalize_grads(
    backend: str, grad: Tensor, features: Tensor, norm: Norm, row_share: float, *, owns_grad: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the features, weight and bias. `owns_grad` lets them overwrite `grad`."""
    if (backend, features.dtype) in _FUSED:
        fused = _FUSED[backend, features.dtype]
        return fused.normalize_grads(grad, features, norm, row_share, owns_grad)
    kernels = BACKENDS[backend]
    sums = kernels.normalize_affine_grads(grad, features, norm)
    return kernels.normalize_input_grad(grad, features, norm, *sums, row_share), *sums
