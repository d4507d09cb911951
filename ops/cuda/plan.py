"""The layout of plans, which `kernels/plan.cuh` reads. Both kinds are int32.

A window's plan is a *table*. Its targets are sorted into *slots* by which offsets they have, so
that a tile of slots lacks many offsets altogether. Empty slots follow, up to whole tiles, so no
kernel checks a bound. Line `k` of the table holds, in turn:

- each slot's source at offset `k`, or -1;
- the sources of the slots that have one, packed to the front, and then -1;
- likewise the targets of those slots;
- a bit for each slot, set if it has a source;
- the number of pairs, and zeros that keep the next line aligned.

One more line has each slot's target in place of a source.

An index plan is flat *lists*: the number of pairs, where each target's sources start and the last
ones end, and the sources.

Any family of kernels may have to be replaced by the reference backend while the others work on, so
plans convert both ways in plain torch.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .driver import Field
from .variants import WARP, divide_up

SLOT_MULTIPLE = 128  # these two are mirrored in plan.cuh
_TAIL_LENGTH = 4
_SORT_BITS = 31  # mirrored in kernel_map.cu


def is_table(plan: Tensor) -> bool:
    return plan.dim() == 2


def fields(plan: Tensor, rows: int) -> tuple[Field, ...]:
    """The struct `Table`. Lists have a volume of 0."""
    return (plan, rows, plan.shape[0] - 1, plan.shape[1]) if plan.ndim == 2 else (plan, rows, 0, 0)


def slots_for(rows: int) -> int:
    return divide_up(rows, SLOT_MULTIPLE) * SLOT_MULTIPLE


def line_length(slots: int) -> int:
    return 3 * slots + slots // WARP + _TAIL_LENGTH


def slot_sources(table: Tensor) -> Tensor:
    """`[volume + 1, slots]`. The last line holds the targets."""
    return table[:, : (table.shape[1] - _TAIL_LENGTH) * WARP // (3 * WARP + 1)]


def pair_counts(table: Tensor) -> Tensor:
    """`[volume]`."""
    return table[:-1, -_TAIL_LENGTH]


def new_lists(starts: Tensor, sources: Tensor) -> Tensor:
    return torch.cat([starts[-1:], starts, sources]).int()


def to_reference(plan: Tensor) -> Tensor:
    if is_table(plan):
        entries = slot_sources(plan)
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
    targets, slots = masks.argsort(stable=True), slots_for(rows)
    entries = torch.cat([neighbours[:, targets], targets[None].int()])
    entries = functional.pad(entries, (0, slots - rows), value=-1)
    filled = entries >= 0
    to_front = (~filled).argsort(stable=True)
    pair_targets = entries[-1].where(filled, -1).gather(1, to_front)
    bits = _pack_bits(filled.reshape(volume + 1, slots // WARP, WARP))
    tail = functional.pad(filled.sum(1, keepdim=True).int(), (0, _TAIL_LENGTH - 1))
    return torch.cat([entries, entries.gather(1, to_front), pair_targets, bits, tail], dim=1)


def _any_in_runs(flags: Tensor, length: int) -> Tensor:
    runs = divide_up(flags.shape[1], length)
    padded = functional.pad(flags, (0, runs * length - flags.shape[1]))
    return padded.reshape(len(flags), runs, length).any(2)


def _pack_bits(flags: Tensor) -> Tensor:
    return (flags.long() << torch.arange(flags.shape[-1], device=flags.device)).sum(-1).int()
