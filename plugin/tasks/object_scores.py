"""Scoring the objects of whole scans from their tiles, and choosing how to group them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed

from sparselight.datamodules.core.grouped import sum_by_row
from sparselight.datamodules.core.samples import Array

from ..prediction.objects.decoders import ObjectDecoder
from ..prediction.objects.finder import ClusterFinder
from ..prediction.objects.grouping import Clusters, Grouping
from ..prediction.objects.matching import NONE, UNLABELLED, Matching, true_objects
from ..prediction.objects.merging import merged, nearest_larger
from .grouping_choices import best_choice
from .own_metrics import TakesAllRows

# The rows of `_Counts`, which has a column for each class.
_RIGHT, _WRONG, _MISSED, _MATCHED_IOU, _BEST_IOU = range(5)
_Counts = Array


class _Part(NamedTuple):
    """A tile's points, with those that are alike in one row.

    Attributes:
        cells, weights: of the rows that vote, which come first, as `ClusterFinder` takes them.
        keys: `[rows, 3]`, the true class, the true object, and the predicted class.
        counts: the points of each row.
    """

    cells: Array
    weights: Array
    keys: Array
    counts: Array


class ObjectScores(TakesAllRows):
    """Collects votes, and at the end groups and matches each scan as a whole.

    Args:
        decoder: the task's.
        has_stuff: whether the classes without objects count towards the panoptic quality.
        choices: groupings to choose among, as `GroupingChoices.among` gives them. Their cells are
            multiples of `cell`. By default only the decoder's.
        on_chosen: is told the choice.
    """

    def __init__(
        self,
        decoder: ObjectDecoder,
        has_stuff: bool,
        choices: Array | None = None,
        cell: Sequence[float] | None = None,
        on_chosen: Callable[[Grouping], object] = lambda grouping: None,
    ) -> None:
        super().__init__()
        self._decoder, self._has_stuff, self._on_chosen = decoder, has_stuff, on_chosen
        self._choices = np.array([[[decoder.settings]]]) if choices is None else choices
        self._counted = Grouping(cell or decoder.settings.cell)
        self._parts: list[tuple[tuple[int, float], _Part]] = []  # with their source and scan

    def update(
        self, arrays: Mapping[str, Array], places: Array, labels: Array, sources: Array | int = 0
    ) -> None:
        """Add a batch's decoded outputs, with its `ScanPlaces` and its true classes.

        `sources` has the number of each point's source in a mix.
        """
        for source in np.unique(sources).tolist():
            scans = np.where(sources == source, places[:, 0], np.nan)
            for scan in np.unique(scans[~np.isnan(scans)]):
                rows = np.flatnonzero(scans == scan)
                own = {key: array[rows] for key, array in arrays.items()}
                self._parts.append(((source, scan), self._part(own, places[rows], labels[rows])))

    def compute(self) -> dict[str, Tensor]:
        return self.scores_over(list(self._counts_by_source))

    def scores_over(self, sources: Sequence[int]) -> dict[str, Tensor]:
        """Score the scans of some sources, after the last `update`."""
        counts = np.zeros((5, len(self._decoder.names)))
        for source in sources:
            counts += self._counts_by_source.get(source, 0)
        scores = self._scores(counts)
        return {name: torch.tensor(score, device=self.device) for name, score in scores.items()}

    @cached_property
    def _counts_by_source(self) -> dict[int, _Counts]:
        """Count the matches under the grouping that is best for all sources together."""
        by_scan = defaultdict(list)
        for scan, part in _of_all_ranks(self._parts):
            by_scan[scan].append(part)
        shape = (*self._choices.shape, 5, len(self._decoder.names))
        by_source = defaultdict[int, Array](lambda: np.zeros(shape))
        for source, scan in sorted(by_scan):
            by_source[source] += np.reshape(list(self._counts_in(by_scan[source, scan])), shape)
        counts = sum(by_source.values(), np.zeros(shape))
        of_things = np.moveaxis(counts[..., self._decoder.thing_numbers].sum(axis=-1), -1, 0)
        best = best_choice(_quality(of_things))
        if of_things[_RIGHT].any():  # or nothing tells them apart
            self._on_chosen(self._choices[best])
        return {source: own[best] for source, own in by_source.items()}

    def _part(self, arrays: Mapping[str, Array], places: Array, labels: Array) -> _Part:
        true = true_objects(labels, places[:, 1], self._decoder.thing_numbers)
        keys = np.column_stack([np.where(true == UNLABELLED, -1, labels), true, arrays["labels"]])
        rows, votes, weights = self._decoder.votes(places[:, 2:], arrays)
        voting, weights = sum_by_row(
            np.hstack([keys[rows], self._counted.cells_of(votes)]), weights
        )
        others = np.delete(keys, rows, axis=0)
        others, counts = sum_by_row(others, np.ones((len(others), 1)))
        keys = np.concatenate([voting[:, :3], others]).astype(np.int64)
        return _Part(voting[:, 3:], weights, keys, np.append(weights[:, 0], counts))

    def _counts_in(self, parts: Sequence[_Part]) -> Iterator[_Counts]:
        """Count one scan's matches under each of the choices."""
        keys, points = (np.concatenate([part[n] for part in parts]) for n in (2, 3))
        classes, true, predicted = keys.T
        stuff = self._stuff_counts(classes, predicted, points)
        things = self._decoder.thing_numbers
        for of_cell in self._choices:
            widest = of_cell[-1, 0]
            clusters, cluster_of_row = self._clusters_in(parts, widest)
            nearest = nearest_larger(clusters, widest)
            rows = np.column_stack([classes, true, cluster_of_row])
            rows, sums = sum_by_row(rows, points[:, None])
            for of_merge in of_cell:
                groups = merged(clusters, *nearest, of_merge[0].merge)
                found = np.append(groups.of_cluster + 1, NONE)[rows[:, 2]]
                sizes = np.append(0, groups.counts)[found]
                found_classes = np.append(0, things[groups.things])[found]
                for grouping in of_merge:
                    kept = np.where(sizes >= grouping.min_points, found, NONE)
                    matching = Matching(rows[:, 1], kept, sums[:, 0], rows[:, 0], found_classes)
                    yield stuff + self._counts_of(matching)

    def _clusters_in(self, parts: Sequence[_Part], grouping: Grouping) -> tuple[Clusters, Array]:
        """Cluster a scan's votes, and give each row's cluster, or -1 if it casts no vote."""
        finder, times = ClusterFinder(), np.rint(np.divide(grouping.cell, self._counted.cell))
        for part in parts:
            finder.add(part.cells // times, part.weights)
        clusters, of_rows = finder.finish(), []
        for number, part in enumerate(parts):
            of_rows += [finder.clusters_in(number), np.full(len(part.keys) - len(part.cells), -1)]
        return clusters, np.concatenate(of_rows)

    def _stuff_counts(self, classes: Array, predicted: Array, points: Array) -> _Counts:
        """Match the classes without objects. All of a scan's points of one are one segment."""
        true, found = (
            np.where(np.isin(own, self._decoder.thing_numbers), NONE, 1)
            for own in (classes, predicted)
        )
        true[classes < 0] = UNLABELLED
        return self._counts_of(Matching(true, found, points, classes, predicted))

    def _counts_of(self, matching: Matching) -> _Counts:
        width, is_found = len(self._decoder.names), matching.is_found
        parts = (is_found, ~is_found, matching.ious * is_found, matching.ious)
        right, missed, *ious = (np.bincount(matching.true[:, 0], own, width) for own in parts)
        wrong = np.bincount(matching.found[:, 0], matching.is_wrong, width)
        return np.array([right, wrong, missed, *ious])

    def _scores(self, counts: _Counts) -> dict[str, float]:
        things, names = self._decoder.thing_numbers, self._decoder.names
        right, wrong, missed, _, best_ious = counts[:, things].sum(axis=1)
        has_truth = counts[_RIGHT] + counts[_MISSED] > 0
        present = [n for n in np.flatnonzero(has_truth).tolist() if self._has_stuff or n in things]
        qualities = {names[n]: _quality(counts[:, n]) for n in present}
        # Without a true object there is no score, which is not the same as the worst one.
        true = right + missed or np.nan
        scores = {
            "f1": 2 * right / (true + right + wrong),
            "precision": right / (right + wrong) if right + wrong else 0 * true,
            "recall": right / true,
            "mean_coverage": best_ious / true,
            "panoptic_quality": np.mean(list(qualities.values()) or np.nan),
        }
        if self._has_stuff:
            scores |= {f"panoptic_quality/{name}": own for name, own in qualities.items()}
        return {name: float(score) for name, score in scores.items()}


class SourceObjectScores(TakesAllRows):
    """One source's part of the `ObjectScores` of a mix, which collect the votes for it."""

    def __init__(self, of_all: ObjectScores, source: int) -> None:
        super().__init__()
        self._scores_over, self._source = of_all.scores_over, source

    def update(self) -> None:
        raise NotImplementedError("update the scores of the whole mix")

    def compute(self) -> dict[str, Tensor]:
        return self._scores_over([self._source])


def _quality(counts: _Counts) -> Any:
    """Compute panoptic quality from counts along the first axis."""
    return counts[_MATCHED_IOU] / np.maximum(
        counts[_RIGHT] + (counts[_WRONG] + counts[_MISSED]) / 2, 1e-9
    )


def _of_all_ranks(parts: list[Any]) -> list[Any]:
    if not (distributed.is_available() and distributed.is_initialized()):
        return parts
    gathered: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(gathered, parts)
    return [part for own in gathered for part in own]
