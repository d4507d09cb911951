"""From points' votes to the numbers of their objects."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparselight.datamodules import DataError, TargetBatch
from sparselight.datamodules.core.grouped import number_rows, sums_by_number
from sparselight.datamodules.core.objects import PLACE
from sparselight.datamodules.core.samples import Array

from .decoders import ObjectDecoder
from .finder import ClusterFinder
from .merging import merged, nearest_larger


class Found(NamedTuple):
    """The `[objects]` numbers, classes and confidences of some scans' objects, in rising order."""

    numbers: Array
    classes: Array
    confidences: Array


_NOTHING = Found(*np.zeros((3, 0), np.int64))


class Numbering:
    """Numbers the objects of one scan, or of files that adjoin.

    `add` gives each point a ticket. After `finish`, a ticket tells its point's object.
    """

    def __init__(self, decoder: ObjectDecoder) -> None:
        self._decoder, self._grouping = decoder, decoder.settings
        self._finder = ClusterFinder()
        self._edges = [0]  # each part's first ticket
        self._objects = self._classes = np.zeros(1, np.int64)

    def add(self, points: Array, arrays: Mapping[str, Array]) -> Array:
        """Take some points' decoded outputs, and give their tickets; -1 if they cast no vote."""
        rows, votes, weights = self._decoder.votes(points, arrays)
        cells = self._grouping.cells_of(votes)
        firsts, places = number_rows(cells)
        self._finder.add(cells[firsts], sums_by_number(places, weights, len(firsts)))
        tickets = np.full(len(points), -1)
        tickets[rows] = self._edges[-1] + places
        self._edges.append(self._edges[-1] + len(firsts))
        return tickets

    def finish(self, first: int = 1, step: int = 1) -> Found:
        """Group all votes, and number the objects from `first` in this `step`."""
        if len(self._edges) == 1:  # no tile was added
            return _NOTHING
        clusters, grouping = self._finder.finish(), self._grouping
        groups = merged(clusters, *nearest_larger(clusters, grouping), grouping.merge)
        kept = np.flatnonzero(groups.counts >= grouping.min_points)
        classes = self._decoder.thing_numbers[groups.things[kept]]
        found = Found(first + step * np.arange(len(kept)), classes, groups.confidences[kept])
        of_groups = np.zeros((2, len(groups.counts) + 1), np.int64)
        of_groups[:, kept] = found.numbers, classes
        # By cluster. The last entries serve the ticket -1.
        self._objects, self._classes = of_groups[:, np.append(groups.of_cluster, -1)]
        return found

    def redeem(self, tickets: Array, labels: Array) -> tuple[Array, Array]:
        """Give each point's object, or 0, and its label, which in an object is that object's."""
        clusters, rows = np.full(len(tickets), -1), np.flatnonzero(tickets >= 0)
        parts = np.searchsorted(self._edges, tickets[rows], "right") - 1
        for part in np.flatnonzero(np.bincount(parts)).tolist():
            own = rows[parts == part]
            clusters[own] = self._finder.clusters_in(part)[tickets[own] - self._edges[part]]
        numbers = self._objects[clusters]
        return numbers, np.where(numbers > 0, self._classes[clusters], labels).astype(labels.dtype)


def number_scans(
    decoder: ObjectDecoder,
    arrays: Mapping[str, Array],
    scans: Iterable[Sequence[tuple[Array, Array]]],
) -> tuple[dict[str, Array], Found]:
    """Give each point's `instances` and `labels`, and the objects, which are numbered from 1.

    Args:
        arrays: the decoded outputs, with a row for each point.
        scans: for each, the rows and the positions of the points of each of its tiles.
    """
    labels, parts, first = arrays["labels"].copy(), [_NOTHING], 1
    instances = np.zeros(len(labels), np.int64)
    for tiles in scans:
        numbering = Numbering(decoder)
        tickets = [
            numbering.add(points, {key: array[rows] for key, array in arrays.items()})
            for rows, points in tiles
        ]
        parts.append(numbering.finish(first))
        first += len(parts[-1].numbers)
        for (rows, _), own in zip(tiles, tickets, strict=True):
            instances[rows], labels[rows] = numbering.redeem(own, labels[rows])
    found = Found(*map(np.concatenate, zip(*parts, strict=True)))
    return {"instances": instances, "labels": labels}, found


def instances_of_batch(
    decoder: ObjectDecoder, arrays: Mapping[str, Array], batch: Any
) -> dict[str, Array]:
    """Give a batch's `instances` and `labels`. No two of its samples share a number."""
    if (target := TargetBatch.of(batch).targets.get(PLACE)) is None:
        raise DataError(
            "objects are found from the points' positions, which this batch lacks; make the data "
            "with instance=FIELD, or give the scans to sparselight.Predictor"
        )
    places = target.values.cpu().numpy()
    scans = dict.fromkeys(places[~np.isnan(places[:, 0]), 0].tolist())
    of_scans = (np.flatnonzero(places[:, 0] == scan) for scan in scans)
    return number_scans(decoder, arrays, ([(rows, places[rows, 2:])] for rows in of_scans))[0]
