from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from ..common.precision import widen
from .kernel_map import by_offset


def convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    plan: Tensor,
    rows: int,
    groups: int,
    transposed: bool,
    mirrored: bool,
) -> Tensor:
    matrices = _matrices(widen(weight), groups, transposed)
    if mirrored:
        matrices = matrices.flip(0)
    inputs: Tensor = widen(features).unflatten(1, (groups, -1))
    output = inputs.new_zeros(rows, groups * matrices.shape[-1])
    with _no_autocast(features):
        for offset, sources, targets in by_offset(plan):
            products = torch.einsum("pgi,gio->pgo", inputs[sources], matrices[offset])
            output.index_add_(0, targets, products.flatten(1))
    return (output if bias is None else output + bias).to(features.dtype)


def weight_grad(
    features: Tensor, grad: Tensor, weight: Tensor, plan: Tensor, groups: int, transposed: bool
) -> Tensor:
    inputs, grads = (widen(tensor).unflatten(1, (groups, -1)) for tensor in (features, grad))
    result: Tensor = inputs.new_zeros(weight.shape)
    matrices = _matrices(result, groups, transposed)
    with _no_autocast(features):
        for offset, sources, targets in by_offset(plan):
            matrices[offset] = torch.einsum("pgi,pgo->gio", inputs[sources], grads[targets])
    return result.to(weight.dtype)


def _matrices(weight: Tensor, groups: int, transposed: bool) -> Tensor:
    """View torch's layout as `[offset, group, input, output]`."""
    grouped: Tensor = weight.flatten(2).unflatten(0, (groups, -1))
    return grouped.permute(3, 0, 1, 2) if transposed else grouped.permute(3, 0, 2, 1)


def _no_autocast(features: Tensor) -> AbstractContextManager[object]:
    device = features.device.type
    available = torch.amp.is_autocast_available(device)
    return torch.autocast(device, enabled=False) if available else nullcontext()
