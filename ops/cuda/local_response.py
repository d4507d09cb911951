from torch import Tensor

from .. import reference
from ..common.interface import Response
from ..common.precision import wide_type
from .driver import Field
from .library import load
from .variants import Variant


def local_response(x: Tensor, response: Response) -> Tensor:
    kernels = load(Variant("local_response", x.dtype), x.device)
    if kernels is None:
        return reference.local_response(x, response)
    result = x.new_empty(x.shape)
    kernels.launch_threads("respond", x.numel(), *_fields(x, response), None, None, result)
    return result


def local_response_grad(grad: Tensor, x: Tensor, response: Response) -> Tensor:
    kernels = load(Variant("local_response", x.dtype), x.device)
    if kernels is None:
        return reference.local_response_grad(grad, x, response)
    shares, result = x.new_empty(x.shape, dtype=wide_type(x.dtype)), x.new_empty(x.shape)
    arguments = (*_fields(x, response), grad, shares, result)
    kernels.launch_threads("find_shares", x.numel(), *arguments)
    kernels.launch_threads("input_grad", x.numel(), *arguments)
    return result


def _fields(x: Tensor, response: Response) -> tuple[Field, ...]:
    size, alpha, beta, k = response
    return x, x.numel(), *x.shape[1:], size, alpha / size, beta, k
