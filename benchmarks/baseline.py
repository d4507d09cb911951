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
    device = features.device.type
    if torch.is_autocast_enabled(device):  # backward's products are outside its reach
        half = torch.get_autocast_dtype(device)
        features, weight = features.to(half), weight.to(half)
    output: Tensor = Convolve.apply(features, weight, pairs)
    return output


def from_torch_layout(weight: Tensor, transposed: bool = False) -> Tensor:
    order = (2, 0, 1) if transposed else (2, 1, 0)
    return weight.detach().flatten(2).permute(order).contiguous()


def strided_pairs(coords: Tensor, kernel: int, size: int | None) -> tuple[Tensor, Pairs]:
    """The coarse sites and pairs of an unpadded window of size 2 or 3 and stride 2."""
    dim = coords.shape[1] - 1
    cells = torch.cat([coords[:, :1], coords[:, 1:] >> 1], dim=1)
    taps, rows = coords[:, 1:] & 1, torch.arange(len(coords), device=coords.device)
    if kernel == 3:  # an even position is also the last tap of the window before
        assert size is not None
        back = coords.new_tensor(list(itertools.product((0, 1), repeat=dim)))[:, None]
        positions, taps = cells[:, 1:] - back, taps + 2 * back
        valid = ((taps < 3) & (positions >= 0) & (positions < size // 2)).all(2)
        rows = valid.nonzero()[:, 1]
        cells, taps = torch.cat([coords[rows, :1], positions[valid]], dim=1), taps[valid]
    low, high = cells.aminmax(dim=0)
    keys, outputs = ((cells - low) * _steps(high - low + 1)).sum(1).unique(return_inverse=True)
    coarse = cells.new_empty(len(keys), 1 + dim).index_copy_(0, outputs, cells)
    offsets = (taps * _steps(coords.new_full((dim,), kernel))).sum(1)
    members = offsets.argsort(stable=True).split(offsets.bincount(minlength=kernel**dim).tolist())
    return coarse, Pairs([(rows[m], outputs[m]) for m in members], len(coords), len(keys))


class MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, pairs: Pairs) -> Tensor:
        inputs, outputs = map(torch.cat, zip(*filter(None, pairs.by_offset), strict=True))
        values = features.index_select(0, inputs)
        pooled = features.new_full((pairs.outputs, features.shape[1]), -torch.inf)
        pooled.scatter_reduce_(0, outputs[:, None].expand_as(values), values, "amax")
        ctx.save_for_backward(inputs, outputs, values == pooled.index_select(0, outputs))
        ctx.rows = pairs.inputs
        return pooled

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        inputs, outputs, wins = ctx.saved_tensors
        shares = grad.index_select(0, outputs).mul_(wins)
        return grad.new_zeros(ctx.rows, grad.shape[1]).index_add_(0, inputs, shares), None
