"""Checking that a layer fits what an earlier layer left under the same `indice_key`."""

import torch

from ..checks import FailedCheck
from .indice_data import IndiceData, Side

__all__ = ["check_inverse_key", "check_submanifold_key"]


def check_submanifold_key(key: str | None, earlier: IndiceData, own: IndiceData) -> None:
    """Raise unless the earlier layer's pairs, on which spconv would run, are this layer's too."""
    if not earlier.is_subm:
        raise FailedCheck(
            f"a submanifold convolution cannot use indice_key {key!r}, which belongs to a strided "
            "convolution or a pool"
        )
    _check_same(key, "kernel size", earlier.ksize, own.ksize)
    _check_same(key, "dilation", earlier.dilation, own.dilation)
    _check_same_size(key, earlier.source, own.source)
    earlier.check_unedited()
    then, now = earlier.source.sites, own.source.sites
    if then is now or torch.equal(then.row_coords(), now.row_coords()):
        return
    if not torch.equal(earlier.pair_bwd, own.pair_bwd):
        raise FailedCheck(
            f"indice_key {key!r} was made for other indices, whose neighbours spconv would use "
            "for these; give the layer another key, or clear the tensor's indice_dict"
        )


def check_inverse_key(
    key: str | None, earlier: IndiceData | None, kernel_size: list[int], source: Side
) -> IndiceData:
    """Return `earlier` if an inverse convolution with this input can undo its layer."""
    if earlier is None or earlier.is_subm:
        found = "no layer" if earlier is None else "a submanifold convolution"
        raise FailedCheck(
            "an inverse convolution needs the indice_key of an earlier strided convolution or "
            f"pool, but {key!r} belongs to {found}"
        )
    _check_same(key, "kernel size", earlier.ksize, kernel_size)
    _check_same_size(key, earlier.target, source)
    earlier.check_unedited()
    return earlier


def _check_same_size(key: str | None, earlier: Side, own: Side) -> None:
    _check_same(key, "spatial shape", earlier.spatial_shape, own.spatial_shape)
    _check_same(key, "number of indices", earlier.sites.row_count, own.sites.row_count)


def _check_same(key: str | None, what: str, earlier: object, own: object) -> None:
    if earlier != own:
        raise FailedCheck(
            f"layers that share indice_key {key!r} must have the same {what}; "
            f"expected {earlier}, got {own}"
        )
