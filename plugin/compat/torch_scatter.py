"""The reductions of `torch_scatter` that the point transformers call, in plain torch."""

import torch
from torch import Tensor

from ..utils.spelling import unknown

__all__ = ["scatter", "scatter_mean", "segment_coo", "segment_csr"]

_REDUCTIONS = ("sum", "add", "mean", "min", "max")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the entries of `src` along `dim` that have the same `index`. Empty groups give 0."""
    return _reduce(src, index, dim, out, dim_size, reduce, "floor")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter` with `reduce="mean"`."""
    return scatter(src, index, dim, out, dim_size, "mean")


def segment_coo(
    src: Tensor, index: Tensor, out: None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`scatter` along the last axis of a sorted `index`."""
    return _reduce(src, index, index.dim() - 1, out, dim_size, reduce, "trunc")


def segment_csr(src: Tensor, indptr: Tensor, out: None = None, reduce: str = "sum") -> Tensor:
    """Reduce each stretch of `src` that lies between two neighbouring entries of `indptr`."""
    dim, bounds = indptr.dim() - 1, indptr.shape[-1]
    places = torch.arange(src.shape[dim], device=src.device).expand(*indptr.shape[:-1], -1)
    # The first and the last group collect what lies outside all stretches.
    index = torch.searchsorted(indptr.contiguous(), places.contiguous(), right=True)
    groups = segment_coo(src, index, out, bounds + 1, reduce)
    return groups.narrow(dim, 1, max(bounds - 1, 0))


def _reduce(
    src: Tensor, index: Tensor, dim: int, out: None, count: int | None, reduce: str, rounding: str
) -> Tensor:
    """`rounding` is that of a mean of integers, in which the library's functions differ."""
    if out is not None:
        raise NotImplementedError("sparselight's torch_scatter has no out=; use the result")
    if reduce not in _REDUCTIONS:
        raise ValueError(
            f"sparselight's torch_scatter has an {unknown('reduce', reduce, _REDUCTIONS)}"
        )
    dim = range(src.dim())[dim]
    if count is None:
        count = int(index.max()) + 1 if index.numel() else 0
    leading = (1,) * dim if index.dim() == 1 else ()
    index = index.reshape(*leading, *index.shape, *(1,) * (src.dim() - len(leading) - index.dim()))
    shape = (*src.shape[:dim], count, *src.shape[dim + 1 :])
    if reduce in ("min", "max"):
        return _extremes(src, index.expand_as(src), dim, shape, f"a{reduce}")
    wide = src.to(torch.promote_types(src.dtype, torch.float32)) if src.is_floating_point() else src
    total = wide.new_zeros(shape).scatter_add(dim, index.expand_as(src), wide)
    if reduce == "mean":
        sizes = index.new_zeros(*index.shape[:dim], count, *index.shape[dim + 1 :])
        sizes = sizes.scatter_add(dim, index, torch.ones_like(index)).clamp(min=1)
        total = total.div(sizes, rounding_mode=None if src.is_floating_point() else rounding)
    return total.to(src.dtype)


def _extremes(src: Tensor, index: Tensor, dim: int, shape: tuple[int, ...], reduce: str) -> Tensor:
    """Of equal values the first takes the whole gradient. Torch's own reduction would share it."""
    best = src.new_zeros(shape).scatter_reduce(dim, index, src.detach(), reduce, include_self=False)
    if not (src.requires_grad and torch.is_grad_enabled()):
        return best
    length = src.shape[dim]
    places = torch.arange(length, device=src.device).view(-1, *(1,) * (src.dim() - dim - 1))
    candidates = places.where((src == best.gather(dim, index)) | src.isnan(), length)
    firsts = index.new_full(shape, length).scatter_reduce(dim, index, candidates, "amin")
    zero = src.new_zeros(*shape[:dim], 1, *shape[dim + 1 :])  # for the empty groups
    return torch.cat([src, zero], dim).gather(dim, firsts)
