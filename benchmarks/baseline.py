"""Sparse convolution as well as plain PyTorch can do it: sorted keys, gather, mm and index_add_."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Pairs(NamedTuple):
    """Input and output rows for each offset. None stands for every row meeting itself."""

    by_offset: list[tuple[Tensor, Tensor] | None]
    inputs: int
    outputs: int

    def reversed(self) -> "Pairs":
        return Pairs([p and (p[1], p[0]) for p in self.by_offset], self.outputs, self.inputs)


def _steps(extents: Tensor) -> Tensor:
    return torch.cat([extents.flip(0).cumprod(0).flip(0)[1:], extents.new_ones(1)])


def submanifold_pairs(coords: Tensor) -> Pairs:
    """For a kernel of size 3. Only half of the offsets are searched; the rest mirror them."""
    low, high = coords.aminmax(dim=0)
    steps = _steps(high - low + 3)
    keys, rows = ((coords - low + 1) * steps).sum(1).sort()
    taps = coords.new_tensor(list(itertools.product((-1, 0, 1), repeat=coords.shape[1] - 1)))
    half = []
    for shift in (taps * steps[1:]).sum(1)[: len(taps) // 2].tolist():
        wanted = keys + shift
        places = torch.searchsorted(keys, wanted)
        hits = (keys.index_select(0, places) == wanted).nonzero()[:, 0]
        half.append(
            (rows.index_select(0, places.index_select(0, hits)), rows.index_select(0, hits))
        )
    mirrored = [(outputs, inputs) for inputs, outputs in reversed(half)]
    return Pairs([*half, None, *mirrored], len(coords), len(coords))


class Convolve(torch.autograd.Function):
    """The weight is `[offsets, in, out]`. Backward gathers again instead of keeping the rows."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.pairs = pairs
        output = _centre(features, weight, pairs)
        for matrix, rows in zip(weight, pairs.by_offset, strict=True):
            if rows is not None:
                output.index_add_(0, rows[1], features.index_select(0, rows[0]) @ matrix)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        features, weight = ctx.saved_tensors
        needed = ctx.needs_input_grad[0]
        features_grad = _centre(grad, weight.mT, ctx.pairs.reversed()) if needed else None
        weight_grad = torch.empty_like(weight)
        for offset, rows in enumerate(ctx.pairs.by_offset):
            if rows is None:
                torch.mm(features.T, grad, out=weight_grad[offset])
                continue
            gathered = grad.index_select(0, rows[1])
            torch.mm(features.index_select(0, rows[0]).T, gathered, out=weight_grad[offset])
            if features_grad is not None:
                features_grad.index_add_(0, rows[0], gathered @ weight[offset].T)
        return features_grad, weight_grad, None


def _centre(features: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
    """The centre of a submanifold kernel needs no gather."""
    if pairs.by_offset[len(weight) // 2] is None:
        return features @ weight[len(weight) // 2]
    return features.new_zeros(pairs.outputs, weight.shape[2])


def convolve(features: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
    output: Tensor = Convolve.apply(features, weight, pairs)
    return output


def from_torch_layout(weight: Tensor, transposed: bool = False) -> Tensor:
    order = (2, 0, 1) if transposed else (2, 1, 0)
    return weight.detach().flatten(2).permute(order).contiguous()
