"""From inputs to the samples of a batch, and from a batch's rows back to each input's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparselight.datamodules import DataError, Sample
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.kinds.inputs import Input
from sparselight.datamodules.reading.unseen import unseen_outputs


def in_lots(inputs: Iterable[Input], size: int) -> Iterator[list[Input]]:
    """Group inputs until they have `size` samples, so that small files share a batch."""
    lot, samples = [], 0
    for given in inputs:
        if not given.samples:
            raise DataError("an input holds no samples")
        lot.append(given)
        samples += len(given.samples)
        if samples >= size:
            yield lot
            lot, samples = [], 0
    if lot:
        yield lot


def without_targets(item: Any, per_point: bool) -> Any:
    """Drop a sample's targets. An ignored label for each point makes the batch keep their sites."""
    label: Any = np.full(_point_count(item), -1) if per_point else -1
    if isinstance(item, Sample):
        return replace(item, label=label, targets=None)
    return item[0], label


def split_by_input(outputs: Array, inputs: Sequence[Input], per_point: bool) -> list[Array]:
    """Cut the rows of several inputs apart."""
    counts = [
        sum(map(_point_count, own.samples)) if per_point else len(own.samples) for own in inputs
    ]
    check_point_count(len(outputs), sum(counts))
    return np.split(outputs, np.cumsum(counts)[:-1])


def check_point_count(found: int, given: int) -> None:
    if found != given:
        raise DataError("a transform that always applies must keep every point of a scan")


def in_cloud_order(array: Array, given: Input, per_point: bool) -> Array:
    """Put the rows for points at those points' places in their cloud, and blank the unseen."""
    if len(unseen := unseen_outputs(given.samples, per_point)):
        array = array.copy()
        array[unseen] = blank_rows(array, 1)
    if not per_point or given.cloud is None or given.rows is None:
        return array
    places = np.concatenate(given.rows)
    whole = blank_rows(array, len(given.cloud.points))
    whole[places[places >= 0]] = array[places >= 0]
    return whole


def blank_rows(like: Array, count: int) -> Array:
    """Make the rows of points that have no prediction."""
    blank = np.nan if like.dtype.kind == "f" else 0 if like.dtype.kind in "bu" else -1
    return np.full((count, *like.shape[1:]), blank, like.dtype)


def _point_count(item: Any) -> int:
    return len(item.points if isinstance(item, Sample) else item[0].coords)
