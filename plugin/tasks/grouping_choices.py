"""The groupings among which validation chooses."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparselight.datamodules.core.samples import Array
from sparselight.ops.common.geometry import whole_number

from ..prediction.objects.grouping import Grouping
from ..utils.spelling import unknown

_STEPS_IN_SPREAD = 24
_CELL_STEPS, _USUAL_STEPS = (3, 4, 6, 8, 11), 6
_MERGES = (2.5, 3.0, 3.25, 3.5, 4.0)
_MIN_POINTS = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)
_USUAL_SHARE = 1 / 30  # of the mean object's points, below which a group is no object
_WIDEST_MERGE = 10


class GroupingChoices:
    """Lists groupings for objects of some size. `fixed` has the settings that the user gave."""

    def __init__(self, fixed: Mapping[str, Any]) -> None:
        if not isinstance(fixed, Mapping):
            raise ValueError(f"grouping is a mapping such as {{min_points: 20}}, got {fixed!r}")
        self.fixed = {key: value for key, value in fixed.items() if value is not None}
        for key in self.fixed.keys() - Grouping.__annotations__.keys():
            raise ValueError(f"grouping: {unknown('setting', key, Grouping.__annotations__)}")
        merge = self.fixed.get("merge", 0)
        if not (isinstance(merge, int | float) and 0 <= merge <= _WIDEST_MERGE):
            raise ValueError(f"grouping.merge must be from 0 to {_WIDEST_MERGE}, got {merge!r}")
        whole_number("grouping.min_points", self.fixed.get("min_points", 1))
        sides = np.ravel(self.fixed.get("cell", 1)).tolist()
        if not all(isinstance(side, int | float) and 0 < side < math.inf for side in sides):
            raise ValueError(f"grouping.cell must be lengths above 0, got {self.fixed['cell']!r}")

    def usual(self, spread: Sequence[float], mean_points: float) -> Grouping:
        """Give the one to start with, for points about `spread` from their centres on each axis."""
        cell = [side * _USUAL_STEPS for side in self.finest(spread)]
        return self.fixed_in(Grouping(cell, min_points=math.ceil(_USUAL_SHARE * mean_points)))

    def among(self, spread: Sequence[float]) -> Array:
        """Give an array of them, with an axis each for `cell`, `merge` and `min_points`."""
        cells = [[side * steps for side in self.finest(spread)] for steps in _CELL_STEPS]
        axes: Any = zip(Grouping.__annotations__, (cells, _MERGES, _MIN_POINTS), strict=True)
        axes = [values[:1] if name in self.fixed else values for name, values in axes]
        choices = [self.fixed_in(Grouping(*own)) for own in itertools.product(*axes)]
        return np.array(choices).reshape(list(map(len, axes)))

    def finest(self, spread: Sequence[float]) -> list[float]:
        """Give a cell of which all of theirs are multiples."""
        usual = Grouping([float(f"{side / _STEPS_IN_SPREAD:.2g}") for side in spread])
        return list(self.fixed_in(usual).cell)

    def fixed_in(self, grouping: Grouping) -> Grouping:
        """Put the user's settings in place of a grouping's own."""
        cell = np.ravel(self.fixed.get("cell", grouping.cell))
        if len(cell) not in (1, axes := len(grouping.cell)):
            raise ValueError(f"grouping.cell needs one length or {axes}, got {cell.tolist()}")
        sides = [float(f"{side:.10g}") for side in np.resize(cell, axes)]
        return replace(replace(grouping, **self.fixed), cell=sides)


def best_choice(scores: Array) -> tuple[int, ...]:
    """Find the place in an array of scores that is best together with its neighbours.

    With few objects, a lone high score is luck. Of equal places, the middle one is taken.

    >>> best_choice(np.array([[0.0, 0.9, 0.0, 0.7, 0.8, 0.7]]))
    (0, 4)
    """
    for _ in range(scores.ndim):
        padded = np.concatenate([scores[:1], scores, scores[-1:]])
        scores = np.moveaxis(padded[:-2] + 2 * scores + padded[2:], 0, -1) / 4
    tied = np.argwhere(scores >= scores.max() - 1e-9)
    return tuple(tied[np.abs(tied - tied.mean(axis=0)).sum(axis=1).argmin()].tolist())
