from torch import Tensor
from torch.nn import functional

from ..common.interface import Response
from ..common.precision import widen


def local_response(x: Tensor, response: Response) -> Tensor:
    return (widen(x) * _bases(x, response).pow(-response.beta)).to(x.dtype)


def local_response_grad(grad: Tensor, x: Tensor, response: Response) -> Tensor:
    size, alpha, beta, _ = response
    bases = _bases(x, response)
    direct = widen(grad) * bases.pow(-beta)
    through_others = _window_sums(direct * x / bases, (size - 1) // 2, size)
    return (direct - 2 * alpha * beta / size * widen(x) * through_others).to(x.dtype)


def _bases(x: Tensor, response: Response) -> Tensor:
    size, alpha, _, k = response
    return k + alpha / size * _window_sums(widen(x).square(), size // 2, size)


def _window_sums(values: Tensor, before: int, size: int) -> Tensor:
    return functional.pad(values, (0, 0, before, size - 1 - before)).unfold(1, size, 1).sum(-1)
