"""A plan is `[3, pairs]`: source rows, target rows and offsets, ordered by offset."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..common.box import Box, IndexedCoords
from ..common.geometry import Geometry, taps

_QUERIES_AT_ONCE = 2**22


def window_plan(fine: IndexedCoords, coarse: IndexedCoords, geometry: Geometry, box: Box) -> Tensor:
    keys, rows = box.keys(fine.coords).sort()
    if len(keys) == 0 or len(coarse.coords) == 0:
        return keys.new_empty(3, 0)
    stride, padding = (
        keys.new_tensor((1, *geometry.stride)),
        keys.new_tensor((0, *geometry.padding)),
    )
    origins = box.keys(coarse.coords * stride - padding)
    shifts = (keys.new_tensor(taps(geometry)) * keys.new_tensor(box.steps[1:])).sum(1)
    step = max(1, _QUERIES_AT_ONCE // len(origins))
    parts = []
    for first in range(0, len(shifts), step):
        wanted = shifts[first : first + step, None] + origins
        places = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        offsets, targets = (keys[places] == wanted).nonzero().unbind(1)
        parts.append(torch.stack([rows[places[offsets, targets]], targets, first + offsets]))
    return torch.cat(parts, dim=1)


def index_plan(index: Tensor, source_rows: int) -> Tensor:
    targets = (index != -1).nonzero()[:, 0]
    return torch.stack([index[targets], targets, torch.zeros_like(targets)])


def reverse_plan(
    plan: Tensor, source_rows: int, target_rows: int, volume: int, order: Tensor | None
) -> Tensor:
    return plan[[1, 0, 2]]


def count_pairs(plan: Tensor) -> int:
    return plan.shape[1]


def by_offset(plan: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each offset that has pairs, with its source and target rows."""
    offsets, counts = plan[2].unique_consecutive(return_counts=True)
    if len(offsets):
        for offset, pairs in zip(offsets.tolist(), plan.split(counts.tolist(), 1), strict=True):
            yield offset, pairs[0], pairs[1]
