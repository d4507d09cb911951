from torch import Tensor

from ..common.interface import Response
from ..common.precision import cast, widen
from .library import call
from .memory import new_result


def local_response(x: Tensor, response: Response) -> Tensor:
    return _respond(x, None, response)


def local_response_grad(grad: Tensor, x: Tensor, response: Response) -> Tensor:
    return _respond(x, widen(grad), response)


def _respond(x: Tensor, grad: Tensor | None, response: Response) -> Tensor:
    wide = widen(x)
    result = new_result(wide, *wide.shape)
    call("local_response", wide.itemsize, wide, grad, *wide.shape, *response, result)
    return cast(result, x.dtype)
