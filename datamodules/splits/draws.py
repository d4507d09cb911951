"""Drawing whole groups of samples for a split, with every class on both sides where that can be."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from .splitting import fold_draw, stratified_draw


@dataclass(frozen=True)
class Pool:
    """Samples to draw from.

    Attributes:
        rows: their numbers among all samples.
        labels: of all samples, which a draw keeps in proportion.
        groups: of all samples. A group is drawn whole.
        contents: for all samples that have a class at each point, the classes that occur.
    """

    rows: Array
    labels: Array
    groups: Array
    contents: Sequence[Collection[Hashable]] | None = None

    @property
    def has_groups(self) -> bool:
        return len(self._strata) < len(self.rows)

    def draw(self, fraction: float, seed: int) -> Array:
        """The rows of about this share of the samples."""
        strata, sizes = self._strata, np.bincount(self._members)
        drawn = stratified_draw(strata, fraction, seed, sizes)[1]
        if len(drawn) == 0 and round(fraction * len(self.rows)) and self.has_groups:
            # The groups are too few for the share to round to one.
            drawn = stratified_draw(strata, 0.5, seed, sizes)[1][:1]
        if len(drawn):
            drawn = _covering(drawn.tolist(), self._classes, seed)
        return self._rows_of(drawn)

    def fold(self, folds: int, fold: int, seed: int) -> Array:
        """The rows of one fold."""
        if len(self._strata) < folds <= len(self.rows):
            raise DataError(
                f"the {len(self.rows):,} training samples are {len(self._strata)} group(s) that "
                f"belong together, which cannot fill {folds} folds; see data.together"
            )
        return self._rows_of(fold_draw(self._strata, folds, fold, seed)[1])

    @cached_property
    def _members(self) -> Array:
        """Each row's group, numbered from 0."""
        return np.unique(self.groups[self.rows], return_inverse=True)[1]

    @cached_property
    def _strata(self) -> Array:
        """Each group's label. Those with several labels are a stratum of their own."""
        labels = self.labels[self.rows].astype(np.int64)
        strata = np.zeros(self._members.max(initial=-1) + 1, np.int64)
        strata[self._members] = labels
        strata[self._members[strata[self._members] != labels]] = labels.max(initial=0) + 1
        return strata

    @property
    def _classes(self) -> list[set[Hashable]]:
        """The classes in each group."""
        classes: list[set[Hashable]] = [set() for _ in self._strata]
        for row, group in zip(self.rows.tolist(), self._members.tolist(), strict=True):
            classes[group].update(self.contents[row] if self.contents else [int(self.labels[row])])
        return [own - {-1} for own in classes]

    def _rows_of(self, groups: Sequence[int] | Array) -> Array:
        rows: Array = self.rows[np.isin(self._members, groups)]
        return rows


def _covering(drawn: list[int], classes: Sequence[set[Hashable]], seed: int) -> Array:
    """Exchange groups until training has every class, and the drawn ones as many as can be.

    A class that only one group has stays in training. The draw at most doubles.
    """
    order = np.random.default_rng(seed).permutation(len(classes)).tolist()
    totals = Counter(name for own in classes for name in own)
    counts, taken = Counter[Hashable](), set[int]()

    def take(group: int) -> bool:
        """Take it, unless training would lose a class."""
        if group in taken or any(counts[name] + 1 == totals[name] for name in classes[group]):
            return False
        taken.add(group)
        counts.update(classes[group])
        return True

    for group in drawn:
        take(group)
    for group in sorted(order, key=lambda group: -len(classes[group] - counts.keys())):
        if len(taken) < 2 * len(drawn) and classes[group] - counts.keys():
            take(group)
    for group in order:
        if len(taken) < len(drawn):
            take(group)
    for group in drawn:
        is_spare = group in taken and all(counts[name] > 1 for name in classes[group])
        if len(taken) > len(drawn) and is_spare:
            taken.remove(group)
            counts.subtract(classes[group])
    return np.array(sorted(taken), np.int64)
