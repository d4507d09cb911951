"""The layout of plans, which `kernels/plan.cuh` reads. Both kinds are int32.

A window's plan is a *table*. Its targets are sorted into *slots* by which offsets they have, so
that a tile of slots lacks many offsets altogether. Line `k` of the table holds, in turn:

- the number of pairs at offset `k`;
- each slot's source at that offset, or -1; the one extra line has each slot's target here;
- the slots that have a source, packed to the front;
- for each tile, a mask of which offsets from `32 * k` on it has.

An index plan is flat *lists*: the number of pairs, where each target's sources start and the last
ones end, and the sources.

Any family of kernels may have to be replaced by the reference backend while the others work on, so
plans convert both ways in plain torch.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .driver import Field
from .variants import TILE_ROWS, divide_up

MASK_BITS = 32
_SORT_BITS = 31  # mirrored in kernel_map.cu


def is_table(plan: Tensor) -> bool:
    return plan.dim() == 2


def fields(plan: Tensor, rows: int) -> tuple[Field, ...]:
    """The struct `Table`. Lists have a volume of 0."""
    return (plan, rows, plan.shape[0] - 1, plan.shape[1]) if is_table(plan) else (plan, rows, 0, 0)


def new_table(neighbours: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Sort `[volume, rows]` sources by mask into a table, and say which entries are filled."""
    volume, rows = neighbours.shape
    targets = masks.argsort(stable=True)
    sources = neighbours.index_select(1, targets)
    table = neighbours.new_zeros(volume + 1, 1 + 2 * rows + divide_up(rows, TILE_ROWS))
    table[:-1, 1 : 1 + rows] = sources
    table[-1, 1 : 1 + rows] = targets
    return table, sources >= 0


def new_lists(starts: Tensor, sources: Tensor) -> Tensor:
    return torch.cat([starts[-1:], starts, sources]).int()


def to_reference(plan: Tensor) -> Tensor:
    if is_table(plan):
        rows = (plan.shape[1] - 1) * TILE_ROWS // (2 * TILE_ROWS + 1)
        entries = plan[:, 1 : 1 + rows]
        offsets, slots = (entries[:-1] >= 0).nonzero().unbind(1)
        return torch.stack([entries[offsets, slots].long(), entries[-1, slots].long(), offsets])
    starts, sources = plan[1:].long().tensor_split([len(plan) - 1 - int(plan[0])])
    targets = torch.repeat_interleave(starts.diff())
    pairs = torch.stack([sources[int(starts[0]) :], targets, torch.zeros_like(targets)])
    return pairs[:, pairs[0] >= 0]


def from_reference(pairs: Tensor, rows: int, volume: int) -> Tensor:
    """The table that the kernels would build."""
    neighbours = pairs.new_full((volume, rows), -1, dtype=torch.int32)
    neighbours[pairs[2], pairs[1]] = pairs[0].int()
    masks = _pack_bits(_any_in_runs(neighbours.T >= 0, divide_up(volume, _SORT_BITS)))
    table, filled = new_table(neighbours, masks)
    offsets, slots = filled.nonzero().unbind(1)
    table[:-1, 0] = filled.sum(1)
    table[offsets, rows + filled.cumsum(1)[offsets, slots]] = slots.int()
    for word, in_tiles in enumerate(_any_in_runs(filled, TILE_ROWS).split(MASK_BITS)):
        table[word, 1 + 2 * rows :] = _pack_bits(in_tiles.T)
    return table


def _any_in_runs(flags: Tensor, length: int) -> Tensor:
    runs = divide_up(flags.shape[1], length)
    padded = functional.pad(flags, (0, runs * length - flags.shape[1]))
    return padded.reshape(len(flags), runs, length).any(2)


def _pack_bits(flags: Tensor) -> Tensor:
    return (flags.long() << torch.arange(flags.shape[1], device=flags.device)).sum(1).int()
