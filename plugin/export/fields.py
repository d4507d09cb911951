"""From a cloud's raw fields to its features, in operators that a graph can hold."""

import math

import torch
from torch import Tensor

from sparselight.datamodules.reading.coding import FeatureCoding
from sparselight.datamodules.reading.features import (
    depends_on_sensor,
    is_of_returns,
    is_same_field,
    value_without_sensor,
)
from sparselight.datamodules.reading.unseen import Texts
from sparselight.datamodules.scans.cells import CELL_POINTS
from sparselight.datamodules.scans.sensors import KNOTS, MIDDLE_RANK, is_ranked
from sparselight.ops.core.traced.keys import bounds, row_numbers, select, with_last_row

RETURN_FIELDS = ("return_number", "number_of_returns")


class Fields:
    """What a graph does with its input `fields`.

    Args:
        coding: the model's features and their statistics.
        any_sensor: the data's setting of that name.
        seen: the texts that training saw, for each feature that is text.
        dim: the number of axes of the points.

    Attributes:
        names: of the input's columns. Features that are worked out, or that are one of the points'
            axes, have none of their own.
        codes: for each feature that is text, the number that stands for each of its texts.
        seen_codes: the numbers of those that training saw.
    """

    def __init__(self, coding: FeatureCoding, any_sensor: bool, seen: Texts, dim: int) -> None:
        self._coding, self._any_sensor, self._axes = coding, any_sensor, list("xyz"[:dim])
        self.names: list[str] = []
        for feature in coding.names:
            for name in RETURN_FIELDS if _is_derived(feature) else [feature]:
                if _place(name, self._axes + self.names) is None:
                    self.names.append(name)
        self.codes, self.seen_codes = {}, {}
        for name, texts in coding.categories.items():
            # A text that training saw may have no channel. It still needs a number.
            self.codes[name] = _codes([*texts, *(t for t in seen[name] if t and t not in texts)])
            self.seen_codes[name] = [c for t, c in self.codes[name].items() if t in seen[name]]

    def values(self, points: Tensor, fields: Tensor | None) -> Tensor:
        """`[points, features]`, as `raw_features` gives them."""
        columns = [*points.unbind(1)[: len(self._axes)], *([] if fields is None else fields.T)]

        def field(name: str) -> Tensor:
            sources = RETURN_FIELDS if _is_derived(name) else [name]
            given = [columns[_place(source, self._axes + self.names) or 0] for source in sources]
            values = given[0]
            if _is_derived(name):
                is_last = is_same_field(name, "last_return")
                values = (given[0] == given[1] if is_last else given[1] > 1).double()
            if self._any_sensor and is_of_returns(name) and name not in self.codes:
                return values.where(is_finite(torch.stack(given, 1)), value_without_sensor(name))
            return values

        if not self._coding.names:
            return points[:, :0]
        return torch.stack(list(map(field, self._coding.names)), dim=1)

    def are_usable(self, values: Tensor) -> Tensor:
        """For each row of `values`, whether it has every feature that `any_sensor` cannot fill."""
        names = self._coding.names
        may_lack = [self._any_sensor and depends_on_sensor(name) for name in names]
        return is_finite(values.where(values.new_tensor(may_lack) == 0, 0))

    def is_seen(self, values: Tensor) -> Tensor:
        """For each row of `values`, whether training saw all of its categories."""
        is_seen = row_numbers(values) >= 0
        for name, codes in self.seen_codes.items():
            column = values[:, self._coding.names.index(name)]
            is_seen = is_seen & (column[:, None] == column.new_tensor(codes)).any(1)
        return is_seen

    def features(self, values: Tensor) -> Tensor:
        """The float32 channels for usable `values`, as `FeatureCoding.apply` gives them."""
        coding, channels = self._coding, []
        probe = _probe(values) if self._any_sensor else None
        for place, name in enumerate(coding.names):
            column = values[:, place]
            if name in self.codes:
                codes = [self.codes[name][text] for text in coding.categories[name]]
                channels.append(column[:, None] == column.new_tensor(codes))
                continue
            if probe is not None:
                column = _sensor_free(name, column, probe[:, place])
            mean, std = (column.new_tensor(float(s[place])) for s in (coding.mean, coding.std))
            channels.append(((column - mean) / std)[:, None])
        return torch.cat([part.float() for part in channels or [values]], dim=1)


def is_finite(rows: Tensor) -> Tensor:
    if rows.shape[1] == 0:  # of no columns, ONNX Runtime 1.22 finds `all` false
        return rows.new_ones(rows.shape[0], dtype=torch.bool)
    return (rows.abs() < math.inf).all(1)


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
    probe = select(probe, is_finite(probe[:, None]))
    count = probe.new_full((), probe.shape[0]).clamp(min=1)
    places = torch.arange(KNOTS - 1) * ((count - 1) / (KNOTS - 1))[None]
    places = torch.cat([places, count[None] - 1]).long()
    knots = with_last_row(probe.sort().values, 0).index_select(0, places)
    ends = (probe[:, None] < knots).double() + (probe[:, None] <= knots).double()
    ranks = _interpolated(values, knots, ends.sum(0) / (2 * count))
    return ranks.where(is_finite(values[:, None]) & (knots[0] < knots[-1]), MIDDLE_RANK)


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
