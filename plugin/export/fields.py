"""From a cloud's raw fields to its features, in operators that a graph can hold."""

import math

import torch
from torch import Tensor

from sparselight.datamodules.features import (
    FeatureCoding,
    is_of_returns,
    is_same_field,
    value_without_sensor,
)
from sparselight.datamodules.scans.cells import CELL_POINTS
from sparselight.datamodules.scans.sensors import KNOTS, is_ranked
from sparselight.ops.traced.keys import bounds, row_numbers, select, with_last_row

RETURN_FIELDS = ("return_number", "number_of_returns")


class Fields:
    """What a graph does with its input `fields`.

    Args:
        coding: the model's features and their statistics.
        any_sensor: the data's setting of that name.
        dim: the number of axes of the points.

    Attributes:
        names: of the input's columns. Features that are worked out, or that are one of the points'
            axes, have none of their own.
        codes: for each feature that is text, the number that stands for each of its texts.
    """

    def __init__(self, coding: FeatureCoding, any_sensor: bool, dim: int) -> None:
        self._coding, self._any_sensor, self._axes = coding, any_sensor, list("xyz"[:dim])
        self.names: list[str] = []
        for feature in coding.names:
            for name in RETURN_FIELDS if _is_derived(feature) else [feature]:
                if _place(name, self._axes + self.names) is None:
                    self.names.append(name)
        self.codes = {name: _codes(list(texts)) for name, texts in coding.categories.items()}

    def values(self, points: Tensor, fields: Tensor | None) -> Tensor:
        """`[points, features]`, as `raw_features` gives them."""
        columns = [*points.unbind(1)[: len(self._axes)], *([] if fields is None else fields.T)]

        def field(name: str) -> Tensor:
            if not _is_derived(name):
                return columns[_place(name, self._axes + self.names) or 0]
            number, returns = map(field, RETURN_FIELDS)
            is_last = is_same_field(name, "last_return")
            return (number == returns if is_last else returns > 1).double()

        if not self._coding.names:
            return points[:, :0]
        return torch.stack(list(map(field, self._coding.names)), dim=1)

    def features(self, values: Tensor) -> Tensor:
        """The float32 channels for finite `values`, as `FeatureCoding.apply` gives them."""
        coding, channels = self._coding, []
        probe = _probe(values) if self._any_sensor else None
        for place, name in enumerate(coding.names):
            column = values[:, place]
            if name in self.codes:
                channels.append(column[:, None] == column.new_tensor([*self.codes[name].values()]))
                continue
            if probe is not None:
                column = _sensor_free(name, column, probe[:, place])
            mean, std = (column.new_tensor(float(s[place])) for s in (coding.mean, coding.std))
            channels.append(((column - mean) / std)[:, None])
        return torch.cat([part.float() for part in channels or [values]], dim=1)


def _is_derived(name: str) -> bool:
    return is_same_field(name, "several_returns") or is_same_field(name, "last_return")


def _place(name: str, names: list[str]) -> int | None:
    return next((place for place, other in enumerate(names) if is_same_field(name, other)), None)


def _codes(texts: list[str]) -> dict[str, int]:
    """Whole numbers, such as a survey's codes, stand for themselves. Other texts are counted."""
    if all(text.removeprefix("-").isdecimal() and str(int(text)) == text for text in texts):
        return {text: int(text) for text in texts}
    return {text: place for place, text in enumerate(texts)}


def _probe(values: Tensor) -> Tensor:
    """The rows of `Scan.probe`."""
    rows = row_numbers(values)
    count = rows.new_full((), rows.shape[0])
    step = (count // CELL_POINTS + 1).where(count > CELL_POINTS, 1)
    return select(values, rows % step == 0)


def _sensor_free(name: str, values: Tensor, probe: Tensor) -> Tensor:
    """As `sensor_free_curve`."""
    if is_of_returns(name):
        low, high = bounds(probe, math.inf)
        return values.where(low != high, value_without_sensor(name))
    if not is_ranked(name):
        return values
    count = probe.new_full((), probe.shape[0]).clamp(min=1)
    places = torch.arange(KNOTS - 1) * ((count - 1) / (KNOTS - 1))[None]
    places = torch.cat([places, count[None] - 1]).long()
    knots = with_last_row(probe.sort().values, 0).index_select(0, places)
    ends = (probe[:, None] < knots).double() + (probe[:, None] <= knots).double()
    return _interpolated(values, knots, ends.sum(0) / (2 * count))


def _interpolated(values: Tensor, knots: Tensor, ranks: Tensor) -> Tensor:
    """As `np.interp`. Knots may repeat, and their number is a power of two."""
    left = torch.zeros_like(values, dtype=torch.int64)
    for bit in reversed(range((KNOTS - 1).bit_length())):
        further = left + 2**bit
        left = further.where(knots.index_select(0, further) <= values, left)
    right = (left + 1).clamp(max=KNOTS - 1)
    start, stop = knots.index_select(0, left), knots.index_select(0, right)
    share = ((values - start) / (stop - start)).where(values > start, 0).where(stop > start, 0)
    first = ranks.index_select(0, left)
    return first + share * (ranks.index_select(0, right) - first)
