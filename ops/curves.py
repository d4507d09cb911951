"""Sorting each sample's sites along a space-filling curve, so that near sites are mostly adjacent.

A curve starts at the lowest corner of its own sample and has a fixed number of levels. An order
therefore depends neither on the rest of the batch nor on where the sample lies. Nothing here reads
a value, so a GPU does not wait, and `torch.export` can record it.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from .common.box import MAX_COORDINATE
from .common.tracers import is_exporting, refuse_recording
from .core.sites import Sites
from .core.traced.keys import inverse_of, take, with_last_row
from .core.traced.sites import TracedSites

CURVES = ("z", "z_swapped", "hilbert", "hilbert_swapped")
_KEY_BITS = 62
_MAX_LEVELS = 12  # a curve fills a cube of side 2 ** levels


class Order(NamedTuple):
    """A permutation of a tensor's rows that sorts them by sample, and then along a curve."""

    rows: Tensor  # the row at each place
    places: Tensor  # the place of each row


def order_of(sites: Sites, curve: str) -> Order:
    """The order of the sites along one of `CURVES`. It is cached with them."""
    order: Order = sites.cached(("curve", curve), lambda: _sort(sites, curve))
    return order


def positions_of(sites: Sites) -> Tensor:
    """`[N, D]` positions, each counted from the lowest corner of its sample. They are cached."""

    def measure() -> Tensor:
        samples, positions = sites.coords[:, :1], sites.coords[:, 1:]
        beyond = positions.new_full((sites.grid.batch_size + 1, sites.dim), 2 * MAX_COORDINATE)
        corners = beyond.scatter_reduce(0, samples.expand(-1, sites.dim), positions, "amin")
        return positions - take(corners, samples[:, 0])

    positions: Tensor = sites.cached("positions in sample", measure)
    return positions


def _sort(sites: Sites, curve: str) -> Order:
    if type(sites) is not TracedSites:
        refuse_recording()
    positions, dim = positions_of(sites), sites.dim
    if curve.endswith("_swapped") and dim > 1:
        positions = torch.cat([positions[:, 1:2], positions[:, :1], positions[:, 2:]], 1)
    levels = min(_MAX_LEVELS, _KEY_BITS // dim)
    digits = _z_digits(positions, levels)
    if curve.startswith("hilbert"):
        digits = _hilbert_digits(digits, dim)
    rows = _as_number(digits, dim).sort()[1]
    cubes = _cube_keys(sites.coords[:, 0], positions // 2**levels)
    rows = rows.index_select(0, cubes.index_select(0, rows).sort(stable=True)[1])
    return Order(rows, inverse_of(rows))


def _z_digits(positions: Tensor, levels: int) -> Tensor:
    """`[N, levels]`: which child of its cube holds each site, from the largest cube down."""
    bits = (positions[:, None] & _powers(positions, 1, levels)[:, None]) != 0
    return _as_number(bits.long(), 1)


def _hilbert_digits(z_digits: Tensor, dim: int) -> Tensor:
    """Number each child by when the Hilbert curve visits it."""
    tables = _hilbert_tables if is_exporting() else _kept_hilbert_tables
    visits, turns = tables(dim, z_digits.device)
    state: Tensor | int = 0
    entries = []
    for digit in z_digits.unbind(1):
        entries.append(digit ^ state)
        state = turns.index_select(0, entries[-1]) ^ state
    return take(visits[:, None], torch.stack(entries, 1))[..., 0]


def _hilbert_tables(dim: int, device: torch.device) -> Tensor:
    """The curve as a state machine, after Hamilton's "Compact Hilbert Indices" (2006).

    Within a cube, the curve is a Gray code whose axes are rotated and reflected. A state is
    `rotation << dim | reflection`, and both tables are indexed by `state ^ child`.

    Returns:
        When the child is visited, and the bits of the state that flip on entering it.
    """
    children = 1 << dim

    def gray(number: int) -> int:
        return number ^ number >> 1

    def rotated(bits: int, by: int) -> int:
        return (bits << by | bits >> dim - by) % children

    visits, turns = [0] * dim * children, [0] * dim * children
    for rotation in range(dim):
        for visit in range(children):
            # The corner where the curve enters this child, and the axis along which it crosses it.
            odd = visit - 1 | 1 if visit else 0
            corner, axis = gray(odd & ~1), (odd ^ odd + 1).bit_length() - 1
            following = (rotation + axis + 1) % dim
            entry = rotation << dim | rotated(gray(visit), rotation)
            visits[entry] = visit
            turns[entry] = (rotation ^ following) << dim | rotated(corner, rotation)
    return torch.tensor([visits, turns], device=device)


_kept_hilbert_tables = cache(_hilbert_tables)  # each copy to a GPU would wait for it


def _cube_keys(samples: Tensor, cubes: Tensor) -> Tensor:
    """Sort by sample. In a sample that is wider than one curve, take its cubes row by row."""
    keys, extents = samples, with_last_row(cubes, 0).amax(0) + 1
    for column, extent in zip(cubes.unbind(1), extents.unbind(), strict=True):
        keys = keys * extent + column
    return keys


def _as_number(digits: Tensor, bits: int) -> Tensor:
    """Read the last axis as digits of this many bits, the most significant first."""
    # ONNX Runtime rounds a sum of integers as if they were floats, but not a running sum.
    return (digits * _powers(digits, bits, digits.shape[-1])).cumsum(-1)[..., -1]


def _powers(like: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` powers of `2 ** bits`, the greatest first."""
    return 2 ** torch.arange(bits * (count - 1), -1, -bits, device=like.device)
