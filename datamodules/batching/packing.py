"""Grouping samples into batches that hold at most so many sites."""

import bisect
import heapq

import numpy as np

from ..core.samples import Array

Groups = list[list[int]]

_PROBES = 3
_ATTEMPTS = 20


class Packer:
    """Gives fresh random groups each time, and always equally many, as a schedule needs.

    A sample with more than `max_sites` makes a group by itself. `counts_by_size` is for a run that
    resumes from a checkpoint which was made with at least `_count_by_size` groups. With fewer, its
    schedule would end before the run does.
    """

    def __init__(self, sites: Array, max_sites: int, counts_by_size: bool = False) -> None:
        self.sites, self.max_sites = sites.tolist(), max_sites
        probes = [self._best_fit(np.random.default_rng(seed)) for seed in range(_PROBES)]
        self._known = max(probes, key=len)
        self.count = max(len(self._known), self._count_by_size() if counts_by_size else 0)

    def draw(self, generator: np.random.Generator) -> Groups:
        attempts = (self._best_fit(generator) for _ in range(_ATTEMPTS))
        groups = next((found for found in attempts if len(found) <= self.count), self._known)
        longest_first = [(-len(group), group) for group in groups]
        heapq.heapify(longest_first)
        while len(longest_first) < self.count:
            _, group = heapq.heappop(longest_first)
            for half in (group[::2], group[1::2]):
                heapq.heappush(longest_first, (-len(half), half))
        return [longest_first[place][1] for place in generator.permutation(self.count)]

    def _best_fit(self, generator: np.random.Generator) -> Groups:
        """In a random order, put each sample into the fullest group that has room for it."""
        groups: Groups = []
        rooms: list[tuple[int, int]] = []  # (free sites, group), sorted
        for row in generator.permutation(len(self.sites)).tolist():
            place = bisect.bisect_left(rooms, (self.sites[row], 0))
            if place < len(rooms):
                room, group = rooms.pop(place)
            else:
                room, group = self.max_sites, len(groups)
                groups.append([])
            groups[group].append(row)
            bisect.insort(rooms, (room - self.sites[row], group))
        return groups

    def _count_by_size(self) -> int:
        """Count the groups if each takes the largest sample left, and then the smallest ones."""
        sizes = sorted(self.sites)
        count = smallest = 0
        while smallest < len(sizes):
            room = self.max_sites - sizes.pop()
            while smallest < len(sizes) and sizes[smallest] <= room:
                room -= sizes[smallest]
                smallest += 1
            count += 1
        return count
