"""Local response normalisation."""

import math
from collections.abc import Container
from typing import Any, TypeVar

from torch import Tensor

from .common.checks import require_shape
from .common.geometry import whole_number
from .common.interface import Response
from .common.precision import FLOAT_TYPES
from .common.tracers import is_exporting
from .core.coordinates import require_tensor
from .core.tensor import SparseTensor
from .runtime.custom_op import Grads, custom_op
from .runtime.dispatch import BACKENDS, run

Value = TypeVar("Value", SparseTensor, Tensor)


def local_response_norm(
    x: Value, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    """Divide each value by `(k + alpha / size * sum of squares over nearby channels) ** beta`.

    The sum for channel `c` is over `size` channels from `c - size // 2` on. Those beyond either
    end count as zero.

    Args:
        x: a SparseTensor, `[batch, C]`, `[batch, C, height, width, ...]`, or one image
            `[C, height, width]`, which torch's function would read as a batch.
        size: the number of channels in the sum, from 1 to 16.
        alpha: the factor on the mean of the squares.
        beta: the exponent, at least 0.01.
        k: the constant that is added, at least 1e-5.

    Returns:
        A tensor of the same kind and shape as `x`.

    >>> local_response_norm(torch.tensor([[1.0, 2.0, 3.0]]), size=2, alpha=2, beta=1)
    tensor([[0.5000, 0.3333, 0.2143]])
    """
    response = checked_response(size, alpha, beta, k)
    if isinstance(x, SparseTensor):
        return x.with_features(_respond(x.features, response))
    return _respond(x, response)


def checked_response(size: int, alpha: float, beta: float, k: float) -> Response:
    if not (math.isfinite(alpha) and 0.01 <= beta < math.inf and 1e-5 <= k < math.inf):
        raise ValueError(
            "expected a finite alpha, beta of at least 0.01 and k of at least 1e-5; "
            f"got alpha={alpha}, beta={beta} and k={k}"
        )
    return Response(whole_number("size", size, 1, 16), float(alpha), float(beta), float(k))


def _respond(x: Tensor, response: Response) -> Tensor:
    require_tensor("the input", x)
    shape = (1, *x.shape) if x.dim() == 3 else x.shape
    if x.dim() < 2 or shape[1] == 0 or x.dtype not in FLOAT_TYPES:
        raise ValueError(
            f"expected floats with a channel axis, got shape {list(x.shape)} and {x.dtype}"
        )
    stacked = x.reshape(*shape[:2], math.prod(shape[2:]))
    if is_exporting():
        return BACKENDS["reference"].local_response(stacked, response).view(x.shape)
    result = run("local_response_norm", lambda name, x: _local_response(x, response, name), stacked)
    return result.view(x.shape)


def _check_stacked(x: Tensor) -> None:
    if x.dim() != 3:
        raise ValueError(f"expected the shape [outer, channels, inner], got {list(x.shape)}")


def _fake(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _save(ctx: Any, output: Tensor, x: Tensor, response: Response, backend: str) -> None:
    ctx.response, ctx.backend = response, backend
    ctx.save_for_backward(x)


def _backward(ctx: Any, wanted: Container[str], grad: Tensor) -> Grads:
    (x,) = ctx.saved_tensors
    return {"x": _local_response_grad(grad, x, ctx.response, ctx.backend)}


@custom_op(_fake, _backward, _save)
def _local_response(x: Tensor, response: Response, backend: str) -> Tensor:
    _check_stacked(x)
    return BACKENDS[backend].local_response(x, checked_response(*response)).contiguous()


@custom_op(_fake)
def _local_response_grad(grad: Tensor, x: Tensor, response: Response, backend: str) -> Tensor:
    _check_stacked(x)
    require_shape("a gradient", grad, x.shape)
    return BACKENDS[backend].local_response_grad(grad, x, checked_response(*response)).contiguous()
