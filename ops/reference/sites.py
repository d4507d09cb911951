import torch
from torch import Tensor

from ..common.box import Box
from ..common.geometry import Geometry


def bounds(coords: Tensor) -> Tensor:
    return torch.stack(coords.aminmax(dim=0))


def sort_sites(coords: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    keys, order = box.keys(coords).sort(stable=True)
    return keys, order


def reach(coords: Tensor, geometry: Geometry, transposed: bool, box: Box) -> Tensor:
    # A window is a product of intervals, so the axes can be taken one at a time.
    for column, (kernel, stride, padding, dilation) in enumerate(zip(*geometry, strict=True), 1):
        shifts = torch.arange(kernel, device=coords.device) * dilation - padding
        positions = coords[:, column, None]
        if transposed:
            reached, lands = positions * stride + shifts, torch.ones_like(shifts, dtype=torch.bool)
        else:
            reached, lands = (positions - shifts) // stride, (positions - shifts) % stride == 0
        valid = (reached >= box.low[column]) & (reached <= box.high[column]) & lands
        coords = coords[valid.nonzero()[:, 0]]
        coords[:, column] = reached[valid]
    return box.coords(box.keys(coords).unique())


def inspect_order(keys: Tensor, order: Tensor) -> tuple[bool, bool]:
    answers = [(keys[1:] == keys[:-1]).any(), (order[1:] > order[:-1]).all()]
    repeats, is_sorted = torch.stack(answers).tolist()
    return repeats, is_sorted
