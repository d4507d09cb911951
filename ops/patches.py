"""Cutting a sequence into patches, and packing those into rectangular batches for attention."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .common.box import MAX_SITES
from .common.torch_internals import let_size_vary, promise_within
from .common.tracers import refuse_recording
from .core.sites import Sites
from .core.traced.keys import inverse_of, row_numbers, true_rows, with_last_row
from .core.traced.sites import TracedSites


class Spans(NamedTuple):
    """Patches as stretches of a sequence. They may overlap, but each place belongs to just one."""

    starts: Tensor  # the first place of each patch
    lengths: Tensor  # of each patch, at least 1
    owners: Tensor  # for each place, the patch that gives its output


class Group(NamedTuple):
    """Patches that are padded to one length. Each has that many *slots*."""

    places: Tensor  # `[patches, length]`: what each slot reads. Padding repeats the last place
    is_real: Tensor | None  # the same shape, false for padding. None if there is none


class Patches(NamedTuple):
    groups: list[Group]
    slots: Tensor  # for each place, where its output is among the slots of all groups
    lengths: Tensor  # for each place, the length of its patch


def patches_of(sites: Sites, patch_size: int) -> Patches:
    """The patches of any order that sorts the sites by sample. They are cached with the sites."""
    key = ("patches", patch_size, sites.is_planned)
    patches: Patches = sites.cached(key, lambda: _cut(sites, patch_size))
    return patches


def _cut(sites: Sites, patch_size: int) -> Patches:
    if type(sites) is TracedSites:
        return _pack_as_one(_spans_within_samples(sites, patch_size), patch_size)
    refuse_recording()
    spans = _spans_within_samples(sites, patch_size)
    if not sites.is_planned:
        return pack(spans)
    patches = _pack_as_one(spans, patch_size)
    for tensor in filter(torch.is_tensor, (*patches.groups[0], patches.slots)):
        for axis in range(tensor.dim()):
            let_size_vary(tensor, axis)
    return patches


def pack(spans: Spans) -> Patches:
    """Group patches whose lengths are within a factor of two, so that under half is padding."""
    sorted_lengths, by_length = spans.lengths.sort(stable=True)
    lengths = sorted_lengths.tolist()
    counts = Counter((length - 1).bit_length() for length in lengths)
    groups, first_slots, first, slots = [], [by_length[:0]], 0, 0
    for count in counts.values():
        members = by_length[first : first + count]
        shortest, longest = lengths[first], lengths[first + count - 1]
        group = _group(spans.starts[members], spans.lengths[members], longest)
        groups.append(group if shortest < longest else Group(group.places, None))
        first_slots.append(slots + row_numbers(members) * longest)
        first, slots = first + count, slots + count * longest
    return _patches(spans, groups, torch.cat(first_slots)[inverse_of(by_length)])


def _pack_as_one(spans: Spans, patch_size: int) -> Patches:
    """Pad all patches to the longest, for a graph that must serve any sites.

    Graphs treat the sizes 0 and 1 apart, so there are at least two patches of two slots.
    """
    count, two = spans.starts.shape[0], spans.lengths.new_full((1,), 2)
    longest: Any = torch.cat([spans.lengths, two]).amax(0).item()
    total: Any = two.new_full((), count).clamp(min=2).item()
    promise_within(longest, 2, max(patch_size, 2))
    promise_within(total, 2, MAX_SITES)
    members = torch.arange(total, device=two.device).clamp(max=count)
    starts = with_last_row(spans.starts, 0).index_select(0, members)
    lengths = with_last_row(spans.lengths, 1).index_select(0, members)
    return _patches(spans, [_group(starts, lengths, longest)], row_numbers(spans.starts) * longest)


def _spans_within_samples(sites: Sites, patch_size: int) -> Spans:
    """A sample's last patch reaches back to be full. A smaller sample is one short patch."""
    samples = sites.coords[:, 0].sort()[0]
    counts = samples.new_zeros(sites.grid.batch_size + 1)
    counts = counts.scatter_add(0, samples, torch.ones_like(samples))
    count, end = counts.index_select(0, samples), counts.cumsum(0).index_select(0, samples)
    is_first = (row_numbers(samples) - (end - count)) % patch_size == 0
    firsts = true_rows(is_first)
    lengths = count.index_select(0, firsts).clamp(max=patch_size)
    starts = firsts.minimum(end.index_select(0, firsts) - lengths)
    return Spans(starts, lengths, is_first.long().cumsum(0) - 1)


def _group(starts: Tensor, lengths: Tensor, longest: int) -> Group:
    steps = torch.arange(longest, device=starts.device)
    return Group(starts[:, None] + steps.minimum(lengths[:, None] - 1), steps < lengths[:, None])


def _patches(spans: Spans, groups: list[Group], first_slots: Tensor) -> Patches:
    slots = row_numbers(spans.owners) + (first_slots - spans.starts).index_select(0, spans.owners)
    return Patches(groups, slots, spans.lengths.index_select(0, spans.owners))
